#include "executor/kernels.h"

#include <algorithm>

#include "graph/rewriting.h"

namespace sorus::executor {

const Ref<Prepared>& Kernels::get(const graph::Graph& graph, const graph::Node& node) {
  const Device device = graph.device_of(node);
  std::string key;
  const auto add = [&](const auto& value) { key.append(reinterpret_cast<const char*>(&value), sizeof(value)); };
  add(node.primitive);
  add(node.program.get());  // which the entry keeps alive
  add(device);
  add(node.inputs.size());
  for (const int64_t word : node.attributes.words()) add(word);
  for (const std::vector<graph::Operand>* operands : {&node.inputs, &node.outputs}) {
    for (const graph::Operand& operand : *operands) {
      add(operand.present() ? operand.layout.dim() << 8 | static_cast<int64_t>(operand.layout.dtype) : -1);
      for (const int64_t size : operand.layout.sizes) add(size);
      for (const int64_t stride : operand.layout.strides) add(stride);
    }
  }
  Ref<Prepared>& prepared = known_[key];
  if (!prepared) prepared = prepare(*node.primitive, node.signature(), device);
  return prepared;
}

double flops_of(const graph::Node& node, const Prepared& prepared) {
  // A long loop states infinity.
  constexpr double kMostFlops = 1e13;
  if (prepared.kernel && prepared.kernel->needs().flops > 0)
    return std::min(prepared.kernel->needs().flops, kMostFlops);
  int64_t elements = 0;
  graph::for_each_operand(node, [&](const graph::Operand& operand) {
    elements = std::max(elements, std::min(operand.layout.numel(), operand.layout.span()));
  });
  return static_cast<double>(elements);
}

}  // namespace sorus::executor
