// Two-dimensional convolution and its two gradients. Each is linear in both of its operands, with the other two as its
// gradients. Images are (batch, channels, height, width) and weights (outputs, inputs of a group, height, width), with
// any strides and one dtype. Whatever a window reaches outside the input counts as zero.
#pragma once

#include "primitives/primitive.h"
#include "primitives/window.h"

namespace sorus::prim {

struct ConvolutionAttributes {
  Pair stride;
  Pair padding;  ///< Before the input. The padding after it follows from the sizes.
  Pair dilation;
  Pair size;  ///< The last two sizes of the result.
  int64_t groups;
  int64_t channels_last;  ///< Whether the result is.
  /// Keeps a plain call on the CPU from faster kernels that take more workspace, such as Winograd's.
  int64_t saves_memory = 0;
};

/// Inputs: the input, the weight and an optional contiguous bias.
extern const Primitive convolution;
/// The gradient of the input. Inputs: the gradient of the output, the weight and an optional contiguous bias.
extern const Primitive convolution_transpose;
/// The gradient of the weight. Inputs: the input and the gradient of the output.
extern const Primitive convolution_weight;

}  // namespace sorus::prim
