// Turns nodes that provably change no value into copies. `x + 0` is not among them for floats, since it turns -0 to +0.
#include <cmath>

#include "graph/passes.h"
#include "graph/places.h"
#include "graph/rewriting.h"
#include "primitives/concatenate.h"

namespace sorus::graph {
namespace {

using prim::Formula;

/// The tensor that a binary formula with a constant gives back unchanged.
std::optional<Operand> beside_neutral(const Node& node, Formula formula) {
  if (node.inputs.size() != 2 || node.scalars.size() != 1 || !node.scalars[0].is_constant()) return {};
  const bool is_right = node.inputs[0].present();
  const Operand& tensor = node.inputs[is_right ? 0 : 1];
  const double value = node.scalars[0].value.to_double();
  const auto is_zero = [&](bool negative) {
    return value == 0 && (!is_floating_point(tensor.layout.dtype) || std::signbit(value) == negative);
  };
  const bool is_neutral = (formula == Formula::mul && value == 1) || (formula == Formula::add && is_zero(true)) ||
                          (is_right && formula == Formula::div && value == 1) ||
                          (is_right && formula == Formula::sub && is_zero(false));
  return is_neutral ? std::optional(tensor) : std::nullopt;
}

/// Whether every value of `from` survives a cast to `to` and back.
bool holds(DType to, DType from) {
  constexpr int kDigits[] = {1, 8, 7, 15, 31, 63, 11, 8, 24, 53};
  if (is_floating_point(from) && to < DType::Float32) return false;
  return kDigits[static_cast<size_t>(to)] > kDigits[static_cast<size_t>(from)] &&
         (to != DType::UInt8 || from == DType::Bool);
}

bool undoes(const Graph& graph, const Node& outer, const Node& inner) {
  if (is_copy(outer) && is_copy(inner)) {
    const Operand& original = inner.inputs[0];
    return original.layout.dtype == outer.outputs[0].layout.dtype &&
           graph.buffers[original.buffer].device == graph.device_of(outer) &&
           holds(inner.outputs[0].layout.dtype, original.layout.dtype);
  }
  return plain_formula(outer) == Formula::neg && plain_formula(inner) == Formula::neg && inner.inputs[0].present();
}

/// What the node's input was before a step that the node undoes.
std::optional<Operand> before_round_trip(const Graph& graph, const Accesses& accesses, NodeId id) {
  const Node& outer = graph.nodes[id];
  const NodeId first = accesses.definition(outer.inputs[0].buffer);
  if (first == kNoNode) return {};
  const Node& inner = graph.nodes[first];
  if (!undoes(graph, outer, inner) || accesses.is_written_between(inner.inputs[0].buffer, first, id)) return {};
  const std::optional original = Relocation(inner.outputs[0], inner.inputs[0])(outer.inputs[0]);
  const Operand& output = outer.outputs[0];
  return original && (!may_overlap(*original, output) || have_same_places(*original, output)) ? original : std::nullopt;
}

/// An operand that already has the values of the node's output.
std::optional<Operand> equal_operand(const Graph& graph, const Accesses& accesses, NodeId id) {
  const Node& node = graph.nodes[id];
  const std::optional formula = plain_formula(node);
  if (node.inputs.size() != 1) return formula ? beside_neutral(node, *formula) : std::nullopt;
  if (!node.inputs[0].present()) return {};
  if (formula == Formula::identity || node.is(prim::concatenate)) return node.inputs[0];
  return before_round_trip(graph, accesses, id);
}

}  // namespace

void simplify_algebra(Graph& graph) {
  const Accesses accesses(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    const std::optional source = equal_operand(graph, accesses, id);
    if (source && graph.buffers[source->buffer].device == graph.device_of(node)) {
      node = copy_like(node, *source, node.outputs[0]);
    }
  }
}

}  // namespace sorus::graph
