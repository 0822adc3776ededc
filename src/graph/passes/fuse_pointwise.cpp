// Joins pointwise nodes, copies and reductions into fused kernels, in one walk over the nodes.
//
// A group is open while no other node depends on it. It can then sink to the place of a new member, or merge with
// another open group, and no order is broken. Once closed it stays in its place, and takes only a node that can rise
// to it.
#include <algorithm>

#include "graph/passes.h"
#include "graph/passes/fuse_group.h"
#include "primitives/copy.h"
#include "primitives/fused.h"

namespace sorus::graph {
namespace {

using fusion::Access;
using fusion::Group;
using fusion::Member;

/// Over so many nodes, fusion may keep one more value alive, or a few small ones. Further, it may keep none.
constexpr NodeId kNear = 16;
constexpr int64_t kSmallBytes = 64 << 10;

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph),
        accesses_(graph),
        slot_of_(graph.nodes.size(), kNoSlot),
        last_reader_(graph.buffers.size(), kNoNode),
        allocated_(graph.nodes.size() + 1) {
    for (BufferId buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
      if (birth(buffer) != kNoNode) allocated_[birth(buffer) + 1] += graph.buffers[buffer].bytes;
    }
    for (size_t id = 0; id < graph.nodes.size(); ++id) allocated_[id + 1] += allocated_[id];
  }

  void run() {
    const std::vector<std::vector<NodeId>> earlier = dependencies(graph_);
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (std::optional<Group> group = Group::of(graph_, id)) place(id, std::move(*group), earlier[id]);
      for (const NodeId other : earlier[id]) {
        if (slot_of_[other] != kNoSlot && slot_of_[other] != slot_of_[id]) slots_[slot_of_[other]].is_open = false;
      }
    }
    for (SlotId slot = 0; slot < std::ssize(slots_); ++slot) replace(slot);
    graph_.sweep();
  }

 private:
  using SlotId = int32_t;
  using Candidates = SmallVector<SlotId, 4>;
  static constexpr SlotId kNoSlot = -1;

  struct Slot {
    std::optional<Group> group;  ///< Unset once another has taken its members.
    NodeId position;             ///< The member in whose place the group runs.
    int64_t allocated;           ///< By its members.
    bool is_open = true;
  };

  /// The node before which the buffer takes no memory, if there is one.
  NodeId birth(BufferId buffer) const {
    const Role role = graph_.buffers[buffer].role;
    const ListView<NodeId> writers = accesses_.writers(buffer);
    return (role == Role::Private || role == Role::Result) && !writers.empty() ? writers.front() : kNoNode;
  }
  bool is_freed_before(BufferId buffer, NodeId id) const {
    const ListView<NodeId> readers = accesses_.readers(buffer);
    return graph_.buffers[buffer].role == Role::Private && (readers.empty() || readers.back() < id);
  }
  NodeId position(NodeId id) const { return slot_of_[id] == kNoSlot ? id : slots_[slot_of_[id]].position; }

  /// The groups that the node must follow, latest first, then those that read the same elements.
  Candidates find_candidates(const Group& single, ListView<NodeId> earlier) {
    const Member& member = single.members()[0];
    Candidates candidates;
    const auto add = [&](SlotId slot) {
      if (slot != kNoSlot && std::ranges::count(candidates, slot) == 0) candidates.push_back(slot);
    };
    for (size_t index = earlier.size(); index-- > 0 && candidates.size() < kNear;) add(slot_of_[earlier[index]]);
    for (const Access& read : member.reads) {
      if (read.buffer == kAbsent || read.is_broadcast()) continue;
      const NodeId sibling = std::exchange(last_reader_[read.buffer], member.node);
      if (sibling == kNoNode || slot_of_[sibling] == kNoSlot || member.node - position(sibling) > kNear) continue;
      if (slots_[slot_of_[sibling]].group->touches(read)) add(slot_of_[sibling]);
    }
    return candidates;
  }

  /// How many more bytes are alive just before node `id` if the group waits for it.
  int64_t bytes_held(SlotId slot, NodeId id) const {
    SmallVector<BufferId, 16> held;
    int64_t bytes = 0;
    for (const Member& member : slots_[slot].group->members()) {
      const BufferId written = member.write.buffer;
      if (birth(written) == member.node && !is_freed_before(written, id)) bytes -= graph_.buffers[written].bytes;
      for (const Access& read : member.reads) {
        if (read.buffer == kAbsent || birth(read.buffer) == kNoNode || !is_freed_before(read.buffer, id)) continue;
        if (slot_of_[birth(read.buffer)] == slot || std::ranges::count(held, read.buffer) != 0) continue;
        held.push_back(read.buffer);
        bytes += graph_.buffers[read.buffer].bytes;
      }
    }
    return bytes;
  }

  /// What a group holds raises the peak by no more than others allocate meanwhile. `spared` is allocated by the groups
  /// that are about to merge.
  bool can_sink(SlotId slot, NodeId id, int64_t spared) const {
    const Slot& candidate = slots_[slot];
    const int64_t meanwhile = allocated_[id] - allocated_[candidate.group->members().front().node] - spared;
    const int64_t allowed =
        id - candidate.position > kNear ? 0 : std::max(kSmallBytes, candidate.group->numel() * int64_t{sizeof(float)});
    return candidate.is_open && (meanwhile <= allowed || bytes_held(slot, id) <= allowed);
  }

  /// A node that later ones may fuse with is better left to them. A write to an outside buffer stays behind the checks.
  bool should_rise(const Group& single, NodeId target, ListView<NodeId> earlier) const {
    const Member& member = single.members()[0];
    if (graph_.buffers[member.write.buffer].role == Role::Outside) return false;
    if (std::ranges::any_of(earlier, [&](NodeId other) { return position(other) > target; })) return false;
    if (single.reduces()) return true;
    const auto may_fuse = [&](NodeId reader) {
      const Node& node = graph_.nodes[reader];
      return node.is(prim::pointwise) || node.is(prim::copy) || node.is(prim::reduce);
    };
    const ListView<NodeId> readers = accesses_.readers(member.write.buffer);
    const NodeId* next = std::ranges::upper_bound(readers, member.node);
    return member.node - target <= kNear && (next == readers.end() || *next - member.node > kNear || !may_fuse(*next));
  }

  bool absorb(SlotId slot, const Group& group, int64_t allocated) {
    if (!slots_[slot].group->absorb(graph_, group)) return false;
    for (const Member& member : group.members()) slot_of_[member.node] = slot;
    slots_[slot].allocated += allocated;
    return true;
  }

  void place(NodeId id, Group single, ListView<NodeId> earlier) {
    const Candidates candidates = find_candidates(single, earlier);
    const int64_t allocated = allocated_[id + 1] - allocated_[id];
    int64_t spared = 0;
    for (const SlotId slot : candidates) spared += slots_[slot].is_open ? slots_[slot].allocated : 0;
    for (const SlotId slot : candidates) {
      if (!can_sink(slot, id, spared)) continue;
      if (slot_of_[id] == kNoSlot) {
        if (absorb(slot, single, allocated)) slots_[slot].position = id;
      } else if (absorb(slot_of_[id], *slots_[slot].group, slots_[slot].allocated)) {
        slots_[slot].group.reset();
      }
    }
    if (slot_of_[id] != kNoSlot) return;
    for (const SlotId slot : candidates) {
      if (!slots_[slot].is_open && should_rise(single, slots_[slot].position, earlier) &&
          absorb(slot, single, allocated))
        return;
    }
    slot_of_[id] = static_cast<SlotId>(slots_.size());
    slots_.push_back({std::move(single), id, allocated});
  }

  void replace(SlotId slot) {
    const std::optional<Group>& group = slots_[slot].group;
    if (!group || group->members().size() == 1) return;
    Node fused = group->fuse(graph_, [&](const Member& member) {
      if (graph_.buffers[member.write.buffer].role != Role::Private) return true;
      const ListView<NodeId> readers = accesses_.readers(member.write.buffer);
      return std::any_of(std::ranges::upper_bound(readers, member.node), readers.end(),
                         [&](NodeId reader) { return slot_of_[reader] != slot; });
    });
    for (const Member& member : group->members()) graph_.nodes[member.node].primitive = nullptr;
    graph_.nodes[slots_[slot].position] = std::move(fused);
  }

  Graph& graph_;
  const Accesses accesses_;
  std::vector<Slot> slots_;
  std::vector<SlotId> slot_of_;
  /// For each buffer, the last fusable node so far that reads it without a broadcast.
  std::vector<NodeId> last_reader_;
  /// The bytes that the nodes before each one allocate.
  std::vector<int64_t> allocated_;
};

}  // namespace

void fuse_pointwise(Graph& graph) { Fuser(graph).run(); }

}  // namespace sorus::graph
