// The gradient of a slice is that slice padded with zeros. Adding it to a sum need only touch the slice, so that the
// gradient of a tensor that is read one row at a time costs one pass over it, and not one for each row.
//
// Adding zero is not quite nothing: it turns -0 to +0. So the pass follows where in each sum a -0 may still be.
#include <cmath>
#include <unordered_map>

#include "core/self_overlap.h"
#include "graph/passes.h"
#include "graph/places.h"
#include "graph/rewriting.h"

namespace sorus::graph {
namespace {

/// An addition on the model of `add`. An absent `b` is zero.
Node add_like(const Node& add, const Operand& a, const Operand& b, const Operand& sum) {
  Node node = add;
  node.inputs = {broadcast_to(a, sum.layout.sizes), b};
  node.outputs = {sum};
  if (!b.present()) node.scalars = {{.value = 0}};
  return node;
}

class Adder {
 public:
  explicit Adder(Graph& graph) : graph_(graph), accesses_(graph) {}

  void run() {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      if (plain_formula(node) != prim::Formula::add || !node.scalars.empty()) continue;
      const BufferId sum = node.outputs[0].buffer;
      const bool is_new = graph_.buffers[sum].role != Role::Outside && graph_.replaces(node, 0) &&
                          accesses_.writers(sum).size() == 1 && !accesses_.is_read_between(sum, kNoNode, id + 1);
      if (is_new && node.inputs[0].buffer != node.inputs[1].buffer && !rewrite(id, 1)) rewrite(id, 0);
    }
    insertions_.apply(graph_);
  }

 private:
  /// If only node `reader` reads the operand, and it is zeros with one slice copied in: that copy.
  NodeId padding_copy(const Operand& operand, NodeId reader) const {
    const ListView<NodeId> writers = accesses_.writers(operand.buffer);
    if (graph_.buffers[operand.buffer].role != Role::Private || writers.size() != 2 || writers[1] > reader ||
        accesses_.readers(operand.buffer).size() != 1) {
      return kNoNode;
    }
    const Node& fill = graph_.nodes[writers[0]];
    const Node& copy = graph_.nodes[writers[1]];
    const std::optional value = fill_value(fill);
    const bool pads = value && value->to_double() == 0 && !std::signbit(value->to_double()) &&
                      graph_.replaces(fill, 0) && is_plain_copy(graph_, copy) &&
                      copy.stream == graph_.nodes[reader].stream && !may_overlap_itself(copy.outputs[0].layout);
    return pads ? writers[1] : kNoNode;
  }

  /// Rewrites the addition if its input `side` is padded.
  bool rewrite(NodeId id, size_t side) {
    const Node& add = graph_.nodes[id];
    const Operand& sum = add.outputs[0];
    const Operand& padded = add.inputs[side];
    const NodeId copy = padding_copy(padded, id);
    if (copy == kNoNode || padded.layout.sizes != sum.layout.sizes) return false;
    const Operand& values = graph_.nodes[copy].inputs[0];
    const Operand other = broadcast_to(add.inputs[1 - side], sum.layout.sizes);
    const std::optional slice = Relocation(padded, sum)(graph_.nodes[copy].outputs[0]);
    const std::optional other_slice = Relocation(padded, other)(graph_.nodes[copy].outputs[0]);
    if (!slice || !other_slice || accesses_.is_written_between(values.buffer, copy, id)) return false;

    const bool is_clean = start_clean_sum(id, other, *slice);
    if (!is_clean) insertions_.add_before(id, add_like(add, other, {}, sum));
    insertions_.add_before(id, add_like(add, is_clean ? *slice : *other_slice, values, *slice));
    signed_zeros_[sum.buffer] = is_clean ? Operand{} : *slice;
    graph_.nodes[id].primitive = nullptr;
    return true;
  }

  /// Makes the sum `other + 0` by a copy, which a later pass removes. That is possible if `other` can have -0 only in a
  /// known part, away from `slice`.
  bool start_clean_sum(NodeId id, const Operand& other, const Operand& slice) {
    const Node& add = graph_.nodes[id];
    const Operand& sum = add.outputs[0];
    const NodeId copy = padding_copy(other, id);
    const auto known = signed_zeros_.find(other.buffer);
    if (copy == kNoNode && known == signed_zeros_.end()) return false;
    const Operand& part = copy != kNoNode ? graph_.nodes[copy].outputs[0] : known->second;
    const std::optional in_sum = part.present() ? Relocation(other, sum)(part) : Operand{};
    if (!in_sum || may_share_elements(*in_sum, slice)) return false;

    insertions_.add_before(id, copy_like(add, other, sum));
    if (copy != kNoNode) {
      graph_.nodes[copy] = add_like(add, graph_.nodes[copy].inputs[0], {}, part);
    } else if (part.present()) {
      insertions_.add_before(id, add_like(add, *in_sum, {}, *in_sum));
    }
    return true;
  }

  Graph& graph_;
  const Accesses accesses_;
  /// For each rewritten sum, the part that may hold -0, which is absent if there is none.
  std::unordered_map<BufferId, Operand> signed_zeros_;
  Insertions insertions_;
};

}  // namespace

void add_padded_in_place(Graph& graph) { Adder(graph).run(); }

}  // namespace sorus::graph
