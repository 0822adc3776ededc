// The inner loops of layer, RMS and group norm. Below, `normal` is `(x - mean) * inverse_deviation`. Weights, biases
// and the sums of their gradients may be null. An output may be the first input.
#pragma once

#include <cstdint>

namespace sorus::cpu {

struct RowMoments {
  float mean;
  float inverse_deviation;
};

/// The sums, or the means, of `weight * grad` and of `weight * grad * normal`.
struct GradientMoments {
  float plain;
  float with_normal;
};

struct NormalizationLoops {
  /// In two passes. Without `centers`, the mean is zero.
  RowMoments (*moments)(const float* x, int64_t length, bool centers, float eps);
  /// `normal * weights + biases`.
  void (*normalize)(const float* x, int64_t length, RowMoments moments, const float* weights, const float* biases,
                    float* y);
  /// The same with one weight and one bias.
  void (*normalize_channel)(const float* x, int64_t length, RowMoments moments, float weight, float bias, float* y);

  /// Also adds `grad * normal` to `grad_weights`, and `grad` to `grad_biases`.
  GradientMoments (*gradient_sums)(const float* grad, const float* x, int64_t length, RowMoments moments,
                                   const float* weights, float* grad_weights, float* grad_biases);
  /// An element's weight is `weight` times its entry in `weights`.
  void (*input_gradient)(const float* grad, const float* x, int64_t length, RowMoments moments, const float* weights,
                         float weight, GradientMoments means, float* grad_x);
};

NormalizationLoops normalization_loops();

}  // namespace sorus::cpu
