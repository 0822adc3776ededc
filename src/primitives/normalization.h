// Normalisation within each sample. All operands are contiguous. The input is not empty, and is float32, float16 or
// bfloat16; weights, biases, their gradients and the statistics are float32.
//
// Forward takes the input, an optional weight and an optional bias, with epsilon as scalar 0. It gives the result, and
// the mean and reciprocal deviation of each row or group: [count, 2].
// Backward takes the result's gradient, the input, the optional weight and those statistics. It gives the gradients of
// the input, the weight and the bias; those that are not wanted are absent.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// The gradients that a backward primitive gives.
struct WantedGradients {
  bool input = false;
  bool weight = false;
  bool bias = false;
};

struct LayerNormAttributes {
  int64_t length;  ///< Of a row, a weight and a bias.
  bool centers;    ///< False for RMS norm, which takes the mean as zero.
  WantedGradients wanted = {};
  uint32_t padding = 0;
};

extern const Primitive layer_norm;
extern const Primitive layer_norm_backward;

struct GroupNormAttributes {
  int64_t groups;
  WantedGradients wanted = {};
  uint8_t padding[5] = {};
};

/// The input is [batch, channels, ...].
extern const Primitive group_norm;
/// The gradients of weight and bias are those of each sample: [batch, channels].
extern const Primitive group_norm_backward;

}  // namespace sorus::prim
