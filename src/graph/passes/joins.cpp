// Lets the producers of a concatenation's inputs write into their slices. It runs after fusion, which needs those
// inputs to be plain values.
#include <algorithm>
#include <unordered_map>

#include "graph/buffer_merger.h"
#include "graph/passes.h"
#include "graph/places.h"
#include "graph/rewriting.h"
#include "primitives/concatenate.h"

namespace sorus::graph {
namespace {

/// A launch costs about as much as copying this.
constexpr int64_t kLaunchBytes = 4096;

/// Neighbouring inputs and the slice that they fill: one whose producers write there, or several to be copied.
struct Part {
  size_t begin;
  size_t end;
  Operand slice;
  bool is_merged;
};

std::vector<Part> split(const Node& node, NodeId id, const BufferMerger& merger) {
  const int64_t dim = node.attributes.as<prim::ConcatenateAttributes>().dim;
  std::unordered_map<BufferId, int> uses;
  for (const Operand& input : node.inputs) ++uses[input.buffer];
  std::vector<Part> parts;
  Operand slice = node.outputs[0];
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const Operand& input = node.inputs[index];
    const int64_t length = input.layout.sizes[dim];
    if (length == 0) continue;
    slice.layout.sizes[dim] = length;
    const bool is_merged = uses[input.buffer] == 1 && merger.can_merge(input, slice, id, true);
    if (is_merged || parts.empty() || parts.back().is_merged) {
      parts.push_back({index, index + 1, slice, is_merged});
    } else {
      parts.back().end = index + 1;
      parts.back().slice.layout.sizes[dim] += length;
    }
    slice.offset += length * slice.layout.strides[dim] * element_size(slice.layout.dtype);
  }
  return parts;
}

bool pays(const std::vector<Part>& parts) {
  int64_t saved = 0;
  int64_t launches = 0;
  for (const Part& part : parts) {
    saved += part.is_merged ? part.slice.layout.numel() * element_size(part.slice.layout.dtype) : 0;
    launches += part.is_merged ? 0 : 1;
  }
  return saved > 0 && saved >= (launches - 1) * kLaunchBytes;
}

Node copy_of_part(const Node& node, const Part& part) {
  Node copy = copy_like(node, node.inputs[part.begin], part.slice);
  for (size_t index = part.begin + 1; index < part.end; ++index) copy.inputs.push_back(node.inputs[index]);
  if (copy.inputs.size() > 1) {
    copy.primitive = node.primitive;
    copy.attributes = node.attributes;
  }
  return copy;
}

}  // namespace

void join_in_place(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is(prim::concatenate); })) return;
  BufferMerger merger(graph);
  // An output that nobody has touched before is still vacant once it has itself become a slice of a later join.
  std::vector<NodeId> candidates;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (!node.is(prim::concatenate) || node.inputs.size() > Relocation::kMostInputs) continue;
    const BufferId output = node.outputs[0].buffer;
    if (graph.buffers[output].role != Role::Outside && merger.starts_at(output, id)) candidates.push_back(id);
  }
  // Each node stays until the end, so that a later merge still moves the inputs that remain to be copied.
  std::vector<std::pair<NodeId, std::vector<Part>>> joins;
  for (const NodeId id : candidates) {
    const Node& node = graph.nodes[id];
    std::vector<Part> parts = split(node, id, merger);
    if (!pays(parts)) continue;
    for (const Part& part : parts) {
      if (part.is_merged) merger.merge(node.inputs[part.begin], part.slice, id);
    }
    joins.emplace_back(id, std::move(parts));
  }

  Insertions insertions;
  for (const auto& [id, parts] : joins) {
    Node& node = graph.nodes[id];
    for (const Part& part : parts) {
      if (!part.is_merged) insertions.add_before(id, copy_of_part(node, part));
    }
    node.primitive = nullptr;
  }
  insertions.apply(graph);
}

}  // namespace sorus::graph
