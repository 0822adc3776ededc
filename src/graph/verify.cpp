#include "core/check.h"
#include "graph/graph.h"

namespace sorus::graph {
namespace {

bool same_elements(const Layout& a, const Layout& b) {
  if (a.present != b.present || !a.present) return a.present == b.present;
  if (a.dtype != b.dtype || a.sizes != b.sizes) return false;
  for (int64_t dim = 0; dim < a.dim() && a.numel() > 0; ++dim) {
    if (a.sizes[dim] > 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return true;
}

void check_operand(const Graph& graph, const Operand& operand) {
  SORUS_CHECK(operand.present() == operand.layout.present, "an absent operand has a layout, or the reverse");
  if (!operand.present()) return;
  SORUS_CHECK(operand.buffer >= 0 && operand.buffer < std::ssize(graph.buffers), "there is no buffer {}",
              operand.buffer);
  SORUS_CHECK(
      operand.layout.numel() == 0 || (operand.offset >= 0 && operand.offset % element_size(operand.layout.dtype) == 0 &&
                                      operand.end() <= graph.buffers[operand.buffer].bytes),
      "an operand lies outside buffer {}, or is misaligned", operand.buffer);
}

/// Ranges that meet prove an overlap only where both operands are dense.
void check_overlap(const Node& node, const Operand& input, const Operand& output) {
  if (!may_overlap(input, output) || !input.layout.is_dense() || !output.layout.is_dense()) return;
  SORUS_CHECK(node.has(kElementwise) && input.offset == output.offset && input.end() == output.end(),
              "an input overlaps an output in buffer {}", output.buffer);
}

void check_node(const Graph& graph, const Node& node, bool in_prologue) {
  SORUS_CHECK(node.primitive != nullptr, "a removed node was not swept");
  for (const Operand& input : node.inputs) {
    check_operand(graph, input);
    if (!in_prologue || !input.present()) continue;
    const Buffer& buffer = graph.buffers[input.buffer];
    SORUS_CHECK(buffer.is_stable || buffer.role == Role::Constant || buffer.role == Role::Derived,
                "the prologue reads buffer {}, which may differ in every call", input.buffer);
  }
  for (const Operand& output : node.outputs) {
    check_operand(graph, output);
    if (!output.present()) continue;
    const Role role = graph.buffers[output.buffer].role;
    SORUS_CHECK(role != Role::Constant && (role == Role::Derived) == in_prologue && !output.layout.is_expanded(),
                "buffer {} must not be written in this way", output.buffer);
    for (const Operand& input : node.inputs) check_overlap(node, input, output);
  }
  Signature signature = node.signature();
  node.primitive->infer(signature);
  SORUS_CHECK(signature.outputs.size() == node.outputs.size(), "the number of outputs is wrong");
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    SORUS_CHECK(same_elements(signature.outputs[index], node.outputs[index].layout),
                "output {} does not have the layout that its primitive infers", index);
  }
}

}  // namespace

void verify(const Graph& graph, const char* pass) {
  for (const std::vector<Node>* nodes : {&graph.prologue, &graph.nodes}) {
    for (size_t index = 0; index < nodes->size(); ++index) {
      try {
        check_node(graph, (*nodes)[index], nodes == &graph.prologue);
      } catch (const Error& error) {
        fail("compile: after the pass '{}', node {} is invalid: {}\n{}", {pass, index, error.what(), to_string(graph)});
      }
    }
  }
}

}  // namespace sorus::graph
