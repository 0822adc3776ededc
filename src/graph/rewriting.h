// Small steps that several passes share: recognising simple nodes, making them, and putting them in a graph.
#pragma once

#include <map>
#include <optional>

#include "graph/accesses.h"
#include "primitives/copy.h"
#include "primitives/pointwise.h"

namespace sorus::graph {

/// A copy from a tensor, which may broadcast it and convert it.
inline bool is_copy(const Node& node) { return node.is(prim::copy) && node.inputs[0].present(); }

/// A copy that converts nothing and stays on its device.
inline bool is_plain_copy(const Graph& graph, const Node& node) {
  return is_copy(node) && node.inputs[0].layout.dtype == node.outputs[0].layout.dtype &&
         graph.buffers[node.inputs[0].buffer].device == graph.device_of(node);
}

/// The value with which the node fills its output, if that is a constant.
inline std::optional<Scalar> fill_value(const Node& node) {
  if (!node.is(prim::copy) || node.inputs[0].present() || !node.scalars[0].is_constant()) return {};
  return node.scalars[0].value;
}

/// The formula of a pointwise node that converts none of its tensors.
std::optional<prim::Formula> plain_formula(const Node& node);

/// A copy that stands where `model` does: on its stream, and with its origin.
Node copy_like(const Node& model, const Operand& source, const Operand& target);

Operand transposed(Operand matrix);

/// Whether the node may fail or has effects, so that a plan cannot commit before it.
inline bool is_check(const Node& node) { return node.may_fail || node.has(kHasEffects); }

/// Whether the node's outputs are all plain values that it defines.
bool defines_outputs(const Graph& graph, const Accesses& accesses, NodeId id);

/// The one node that reads the plain value which `maker` defines; else `kNoNode`.
inline NodeId only_reader(const Accesses& accesses, const Operand& value, NodeId maker) {
  const ListView<NodeId> readers = accesses.readers(value.buffer);
  return accesses.definition(value.buffer) == maker && readers.size() == 1 ? readers[0] : kNoNode;
}

/// The `max_pool_backward` that undoes the `max_pool` node `pool`, and alone reads its indices; else `kNoNode`.
NodeId gradient_of_pooling(const Graph& graph, const Accesses& accesses, NodeId pool);

/// Calls `visit` with each input and then each output that is present.
template <class N, class Visitor>
void for_each_operand(N& node, const Visitor& visit) {
  for (auto* operands : {&node.inputs, &node.outputs}) {
    for (auto& operand : *operands) {
      if (operand.present()) visit(operand);
    }
  }
}

/// New nodes that wait until a pass has finished, so that the numbers of the others hold meanwhile.
class Insertions {
 public:
  /// Nodes for one position keep their order.
  void add_before(NodeId position, Node node) { nodes_.emplace(position, std::move(node)); }
  /// Also sweeps.
  void apply(Graph& graph);

 private:
  std::multimap<NodeId, Node> nodes_;
};

template <class T, class Value>
void set_attribute(Node& node, Value T::* member, std::type_identity_t<Value> value) {
  T attributes = node.attributes.as<T>();
  attributes.*member = value;
  node.attributes = attributes;
}

}  // namespace sorus::graph
