// Which kernel suits a convolution whose images are channels-last. Times are in multiply-adds at the peak rate.
#pragma once

#include <optional>

#include "graph/accesses.h"
#include "primitives/packed_convolution.h"

namespace sorus::graph {

/// The time to move one element of an image between the two layouts.
inline constexpr double kConversionTime = 16;

/// Whether the node is a plain convolution or one of its gradients.
inline bool is_convolution(const Node& node) {
  return node.is(prim::convolution) || node.is(prim::convolution_transpose) || node.is(prim::convolution_weight);
}

struct ConvolutionChoice {
  std::optional<prim::Packing> packing;  ///< None for a matrix product.
  double gain;                           ///< The time that it saves over the plain kernel on contiguous images.
};

/// Nothing unless the node is a convolution that would gain. Where its source is not
/// `channels_last`, only `Packing::Panels` is considered.
std::optional<ConvolutionChoice> choose_convolution(const Graph& graph, const Accesses& accesses, const Node& node,
                                                    bool channels_last = true);

}  // namespace sorus::graph
