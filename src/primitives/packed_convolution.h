// Float32 convolution into channels-last images, with a weight that has been rearranged for it. Plans use these, and
// the kernel of a plain call may pack its weight in the same way.
#pragma once

#include "primitives/convolution.h"

namespace sorus::prim {

enum class Packing : int64_t {
  /// Neighbouring output channels lie together, tap by tap.
  Panels,
  /// For groups of one input and one output.
  Depthwise,
  /// Winograd's method for one group of 3x3 kernels, with a stride and a dilation of one. It computes squares of 2x2 or
  /// 4x4 pixels with 16 or 36 products in place of 36 or 144, and its weights grow from 9 values to as many.
  /// A NaN or an infinity in the input may turn into NaN every pixel of the squares that it reaches.
  Winograd2,
  Winograd4,
};

/// The side of the squares of pixels that are computed together.
constexpr int64_t square_side(Packing packing) {
  return packing == Packing::Winograd4 ? 4 : packing == Packing::Winograd2 ? 2 : 1;
}

/// The widest vector. All packings but `Panels` need at least so many channels, and a channels-last input.
inline constexpr int64_t kPackedChannels = 16;

struct PackingAttributes {
  Packing packing;
  int64_t transposed;  ///< Whether it serves `convolution_transpose`.
  int64_t groups;
};

/// The input is a weight. The output has one dimension, whose order is the back end's own.
extern const Primitive pack_convolution;

struct PackedConvolutionAttributes {
  ConvolutionAttributes convolution;
  PackingAttributes weight;
  std::array<int64_t, 4> weight_sizes;
};

/// Inputs: the input, the packed weight and an optional contiguous bias. It may have an `Epilogue`.
extern const Primitive packed_convolution;

/// The call of `convolution` or its transpose that a call of `packed_convolution` stands for, without the epilogue.
Signature unpacked(const Signature& signature);

/// `convolution_weight` of two channels-last images, where `Packing::Winograd4` would suit the convolution.
extern const Primitive winograd_weight;

/// Whether windows have few gaps and reach into the input, which `Packing::Panels` wants: it copies all within them.
bool has_compact_windows(const ConvolutionAttributes& attributes, IntList weight_sizes);

/// Whether the channels of each pixel lie together.
inline bool has_dense_pixels(const Layout& images) { return images.strides[1] == 1; }

}  // namespace sorus::prim
