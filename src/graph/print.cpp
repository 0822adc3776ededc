// A graph as text. Operands read `name+offset:dtype[sizes]{strides}`; a zero offset and row-major strides are left out.
#include "core/check.h"
#include "graph/graph.h"
#include "primitives/pointwise.h"

namespace sorus::graph {
namespace {

const char* prefix(Role role) {
  constexpr const char* kPrefixes[] = {"t", "in", "out", "const", "kept", "spill"};
  return kPrefixes[static_cast<size_t>(role)];
}

std::string describe(const Graph& graph, const Operand& operand) {
  if (!operand.present()) return "_";
  std::string text = format_message("{}{}", {prefix(graph.buffers[operand.buffer].role), operand.buffer});
  if (operand.offset != 0) text += format_message("+{}", {operand.offset});
  text += format_message(":{}{}", {operand.layout.dtype, operand.layout.sizes});
  if (operand.layout.is_contiguous()) return text;
  const std::string strides = sorus::to_string(operand.layout.strides);
  return text + "{" + strides.substr(1, strides.size() - 2) + "}";
}

std::string describe(const Graph& graph, const std::vector<Operand>& operands) {
  std::string text;
  for (const Operand& operand : operands) text += (text.empty() ? "" : ", ") + describe(graph, operand);
  return text;
}

std::string name_of(const Node& node) {
  if (node.is(prim::pointwise) || node.is(prim::checked_pointwise)) {
    return prim::info(node.attributes.as<prim::PointwiseAttributes>().formula).name;
  }
  return node.primitive->name + (node.program ? "<" + node.program->describe() + ">" : "");
}

std::string describe(const Graph& graph, const Node& node) {
  std::string text = describe(graph, node.outputs) + " = " + name_of(node) + "(" + describe(graph, node.inputs);
  const char* separator = "; ";
  for (const Number& number : node.scalars) {
    text += std::exchange(separator, ", ");
    text += number.is_constant() ? format_message("{}", {number.value}) : format_message("v{}", {number.variable});
  }
  text += ")";
  if (node.stream != 0) text += format_message(" on stream {}", {node.stream});
  if (node.is_recomputation) text += " again";
  if (node.origin.op != nullptr) text += format_message("  # {}", {node.origin.op});
  if (node.origin.line != nullptr) text += format_message(" at {}", {node.origin.line});
  return text;
}

}  // namespace

std::string name_and_line(const Node& node) {
  const std::string name = node.origin.op ? node.origin.op : node.primitive->name;
  return node.origin.line ? name + " at " + node.origin.line : name;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.prologue) text += "once: " + describe(graph, node) + "\n";
  for (const Node& node : graph.nodes) {
    if (node.primitive != nullptr) text += describe(graph, node) + "\n";
  }
  return text;
}

}  // namespace sorus::graph
