// A 1x1 convolution of channels-last images is a matrix product of pixels by channels, and so are its gradients. The
// kernels of products do better than those of convolutions with weights that change from call to call.
#include <algorithm>

#include "graph/convolution_choice.h"
#include "graph/passes.h"
#include "graph/rewriting.h"
#include "primitives/matmul.h"

namespace sorus::graph {
namespace {

bool is_matrix(const Operand& images) { return images.layout.is_contiguous(MemoryFormat::ChannelsLast); }

Operand as_pixels(Operand images) {
  const int64_t channels = images.layout.sizes[1];
  images.layout = Layout::contiguous(images.layout.dtype, {images.layout.numel() / channels, channels});
  return images;
}

Operand without_taps(Operand weight) {
  const Layout& layout = weight.layout;
  weight.layout = {layout.dtype, {layout.sizes[0], layout.sizes[1]}, {layout.strides[0], layout.strides[1]}};
  return weight;
}

}  // namespace

void multiply_pointwise_convolutions(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_convolution)) return;
  const Accesses accesses(graph);
  for (Node& node : graph.nodes) {
    const std::optional<ConvolutionChoice> choice = choose_convolution(graph, accesses, node);
    if (!choice || choice->packing || !is_matrix(node.inputs[0])) continue;
    if (!is_matrix(node.is(prim::convolution_weight) ? node.inputs[1] : node.outputs[0])) continue;
    if (node.is(prim::convolution_weight)) {
      node.inputs = {transposed(as_pixels(node.inputs[1])), as_pixels(node.inputs[0]), {}};
      node.outputs[0] = without_taps(node.outputs[0]);
    } else {
      const Operand weight = without_taps(node.inputs[1]);
      node.inputs[0] = as_pixels(node.inputs[0]);
      node.inputs[1] = node.is(prim::convolution) ? transposed(weight) : weight;
      node.outputs[0] = as_pixels(node.outputs[0]);
    }
    node.primitive = &prim::matmul;
    node.attributes =
        prim::MatmulAttributes{false, node.attributes.as<prim::ConvolutionAttributes>().saves_memory != 0};
  }
}

}  // namespace sorus::graph
