#include "graph/buffer_merger.h"

#include <algorithm>

#include "core/self_overlap.h"
#include "graph/places.h"
#include "graph/rewriting.h"

namespace sorus::graph {
namespace {

/// A search gives up after so many nodes, which keeps a pass linear.
constexpr int64_t kLongestSearch = 256;

}  // namespace

BufferMerger::BufferMerger(Graph& graph) : graph_(graph), users_(graph.buffers.size()), checks_before_(1) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for_each_operand(graph.nodes[id], [&](const Operand& operand) {
      std::vector<NodeId>& users = users_[operand.buffer];
      if (users.empty() || users.back() != id) users.push_back(id);
    });
    checks_before_.push_back(checks_before_.back() + (is_check(graph.nodes[id]) ? 1 : 0));
  }
}

/// Only `first` may read the old values, and nobody may write, until `last` has read the source.
bool BufferMerger::is_undisturbed(const Operand& target, NodeId first, NodeId copy, NodeId last) const {
  const std::vector<NodeId>& users = users_[target.buffer];
  const auto begin = std::ranges::lower_bound(users, first);
  const auto end = std::ranges::upper_bound(users, last);
  const auto meets = [&](const Operand& operand) { return may_share_elements(target, operand); };
  return end - begin <= kLongestSearch && std::none_of(begin, end, [&](NodeId id) {
           const Node& node = graph_.nodes[id];
           if (id == copy || node.primitive == nullptr) return false;
           return std::ranges::any_of(node.outputs, meets) ||
                  (id != first && id < copy && std::ranges::any_of(node.inputs, meets));
         });
}

bool BufferMerger::can_merge(const Operand& source, const Operand& target, NodeId copy, bool is_vacant) const {
  const Buffer& from = graph_.buffers[source.buffer];
  const Buffer& to = graph_.buffers[target.buffer];
  if (from.role != Role::Private || from.device != to.device || source.buffer == target.buffer ||
      source.layout.numel() != target.layout.numel() || !graph_.is_whole(source) || may_overlap_itself(target.layout)) {
    return false;
  }
  const std::vector<NodeId>& users = users_[source.buffer];
  const bool has_one_use = users.size() == 2 && users.back() == copy;
  if (to.role == Role::Outside) {
    // A write that a check must follow would need an undo copy.
    const int32_t checks = has_one_use ? checks_before_[copy] : checks_before_.back();
    if (checks != checks_before_[users.front()]) return false;
  }
  if (!is_undisturbed(target, is_vacant ? copy : users.front(), copy, users.back())) return false;

  const Relocation relocation(broadcast_to(source, target.layout.sizes), target);
  const auto is_source = [&](const Operand& operand) { return operand.buffer == source.buffer; };
  return std::ranges::all_of(users, [&](NodeId id) {
    const Node& node = graph_.nodes[id];
    if (id == copy || node.primitive == nullptr) return true;
    return node.stream == graph_.nodes[copy].stream && (id < copy || std::ranges::none_of(node.outputs, is_source)) &&
           relocation.suits(node, has_one_use);
  });
}

void BufferMerger::merge(const Operand& source, const Operand& target, NodeId copy) {
  const Relocation relocation(broadcast_to(source, target.layout.sizes), target);
  std::vector<NodeId>& users = users_[target.buffer];
  for (const NodeId id : std::exchange(users_[source.buffer], {})) {
    if (id == copy || graph_.nodes[id].primitive == nullptr) continue;
    relocation.apply(graph_.nodes[id]);
    const auto place = std::ranges::lower_bound(users, id);
    if (place == users.end() || *place != id) users.insert(place, id);
  }
}

}  // namespace sorus::graph
