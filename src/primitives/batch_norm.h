// The input is (batch, channels, ...), not empty, dense with its channels second or last, and float32 or narrower.
// Gradients and results have its layout. Operands with a value for each channel are contiguous float32. Scalar 0 is
// epsilon.
#pragma once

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

}  // namespace sorus::prim
