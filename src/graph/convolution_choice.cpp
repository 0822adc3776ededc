#include "graph/convolution_choice.h"

#include "primitives/convolution_costs.h"

namespace sorus::graph {
namespace {

using prim::Packing;

prim::ConvolutionCosts costs_of(const Node& node) {
  const auto attributes = node.attributes.as<prim::ConvolutionAttributes>();
  const Layout &first = node.inputs[0].layout, &second = node.inputs[1].layout, &result = node.outputs[0].layout;
  if (node.is(prim::convolution_weight)) return {attributes, first, result, second, false};
  return {attributes, first, second, result, node.is(prim::convolution_transpose)};
}

bool is_candidate(const Graph& graph, const Accesses& accesses, const Node& node) {
  if (!is_convolution(node)) return false;
  const Operand& output = node.outputs[0];
  return output.layout.dtype == DType::Float32 && graph.device_of(node) == kCpu && !accesses.is_steady(output.buffer) &&
         output.layout.numel() > 0 && node.inputs[0].layout.numel() > 0 && node.inputs[1].layout.numel() > 0;
}

}  // namespace

std::optional<ConvolutionChoice> choose_convolution(const Graph& graph, const Accesses& accesses, const Node& node,
                                                    bool channels_last) {
  if (!is_candidate(graph, accesses, node)) return std::nullopt;
  const bool of_weight = node.is(prim::convolution_weight);
  const bool changes = of_weight || !accesses.is_steady(node.inputs[1].buffer);
  const prim::ConvolutionCosts costs = costs_of(node);
  const double plain = of_weight ? costs.direct() : costs.plain();
  if (changes && channels_last && costs.suits_product()) return {{std::nullopt, plain - costs.product()}};
  std::optional<ConvolutionChoice> best;
  for (const Packing packing : {Packing::Panels, Packing::Depthwise, Packing::Winograd2, Packing::Winograd4}) {
    if (of_weight && (packing == Packing::Panels || packing == Packing::Winograd2)) continue;
    if ((!channels_last && packing != Packing::Panels) || !costs.suits(packing)) continue;
    const double gain = plain - costs.packed(packing, changes);
    if (gain > (best ? best->gain : 0)) best = {packing, gain};
  }
  return best;
}

}  // namespace sorus::graph
