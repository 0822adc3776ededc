#include "graph/graph.h"

#include "core/tensor_impl.h"

namespace sorus::graph {

Signature Node::signature() const {
  Signature result{.attributes = attributes, .program = program};
  result.inputs.reserve(inputs.size());
  for (const Operand& input : inputs) result.inputs.push_back(input.layout);
  for (const Operand& output : outputs) result.outputs.push_back(output.layout);
  return result;
}

Operand Graph::add_buffer(const Layout& layout, Device device) {
  buffers.push_back({.bytes = storage_bytes("compile", layout), .device = device});
  return {static_cast<BufferId>(buffers.size() - 1), 0, layout};
}

void Graph::add_outputs(Node& node, Device device) {
  Signature signature = node.signature();
  node.primitive->infer(signature);
  for (const Layout& layout : signature.outputs) {
    node.outputs.push_back(layout.present ? add_buffer(layout, device) : Operand{});
  }
}

Device Graph::device_of(const Node& node) const {
  for (const std::vector<Operand>* operands : {&node.outputs, &node.inputs}) {
    for (const Operand& operand : *operands) {
      if (operand.present()) return buffers[operand.buffer].device;
    }
  }
  return kCpu;
}

bool Graph::is_whole(const Operand& operand) const {
  return operand.offset == 0 && operand.layout.is_dense() && operand.end() == buffers[operand.buffer].bytes;
}

bool Graph::replaces(const Node& node, size_t index) const {
  return !node.has(kUpdatesOutputs) && is_whole(node.outputs[index]);
}

void Graph::sweep() {
  std::erase_if(nodes, [](const Node& node) { return node.primitive == nullptr; });
}

bool may_overlap(const Operand& a, const Operand& b) {
  return a.present() && a.buffer == b.buffer && std::max(a.offset, b.offset) < std::min(a.end(), b.end());
}

}  // namespace sorus::graph
