// The sliding windows of convolution and pooling.
#pragma once

#include "onnx/operator.h"

namespace sorus::onnx {

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

/// A node's attributes, with one value for each spatial dimension.
struct Windows {
  /// With the pads as the node gives them. `kernel` is what a weight says; without it, `kernel_shape` must be there.
  Windows(const NodeInfo& node, int64_t dims, IntList kernel = {});
  /// With the pads that `auto_pad` means for sliding over `x`, which has a batch and channels in front.
  static Windows over(const NodeInfo& node, const Tensor& x, IntList kernel = {});

  size_t dims() const { return kernel.size(); }
  /// The elements from a window's first to its last.
  int64_t span(size_t dim) const { return (kernel[dim] - 1) * dilations[dim] + 1; }
  /// Divides `total` between `before` and `after`.
  void share_padding(size_t dim, int64_t total);
  /// The windows of a padded tensor along one dimension, as a new last dimension.
  Tensor unfolded(const Tensor& x, size_t dim) const;

  AutoPad auto_pad;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
};

/// A list of `count` numbers between `least` and `kLargestExtent`, each `least` if the attribute is missing.
Shape extents_attribute(const NodeInfo& node, std::string_view name, int64_t count, int64_t least);

/// Pads the last dimensions of `x`. A negative number crops.
Tensor pad_spatial(const Tensor& x, IntList before, IntList after, Scalar value = 0);

/// What the node computes if it is a Conv.
Tensor convolve(const NodeInfo& node, const Tensor& x, const Tensor& weight, const Tensor& bias);
/// What the node computes if it is an AveragePool.
Tensor averaged(const NodeInfo& node, const Tensor& x);

}  // namespace sorus::onnx
