// The input is (batch, channels, ...), not empty, dense with its channels second or last, and float32 or narrower.
// Gradients and results have its layout. Operands with a value for each channel are contiguous float32. Scalar 0 is
// epsilon.
#pragma once

#include "primitives/max_pool.h"
#include "primitives/primitive.h"

namespace sorus::prim {

/// Inputs: the input, then the optional weight, bias, mean and variance. Without the last two it takes the batch's.
/// Outputs: the result, and the mean and the biased variance that it used. It may have an `Epilogue` that keeps
/// nothing.
extern const Primitive batch_norm;

struct BatchNormBackwardAttributes {
  bool from_batch;  ///< Whether the mean and the variance depend on the input.
  bool input_grad;
  bool parameter_grads;
};

/// Inputs: the input, the optional weight, the mean, the variance and the result's gradient.
/// Outputs, where asked for: the gradients of the input, the weight and the bias.
extern const Primitive batch_norm_backward;

/// The elements of a plane. The lower limit is for channels that come second: smaller planes are faster pooled apart.
inline constexpr int64_t kLeastPooledPlane = 32, kMostPooledPlane = 1 << 30;

struct PooledBatchNormAttributes {
  /// The planes that the input's dimensions after the second are taken as.
  Pair size;
  MaxPoolAttributes pooling;

  /// Without a dilation, each window holds an element.
  bool is_allowed() const {
    const int64_t plane = size[0] * size[1];
    return (pooling.channels_last != 0 || plane >= kLeastPooledPlane) && plane <= kMostPooledPlane &&
           pooling.rows.dilation == 1 && pooling.columns.dilation == 1;
  }
};

/// `batch_norm` of float32 whose result goes through `max_pool` and is never stored. Output 0, and the epilogue's
/// value, is the maxima. With indices, output 3 has them as int32, and output 4 has the input's elements at those.
///
/// The last serve as the input of a `batch_norm_backward` that gives the parameters' gradients from that of the maxima.
extern const Primitive pooled_batch_norm;

/// The gradient of the input, for statistics from the batch. Inputs: the input, the optional weight, the mean, the
/// variance, the gradients of the weight and the bias, the gradient of the maxima, and their indices.
extern const Primitive pooled_batch_norm_backward;

}  // namespace sorus::prim
