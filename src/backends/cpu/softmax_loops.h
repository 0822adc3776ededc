// The inner loops of softmax and cross-entropy. An output may be the first input.
#pragma once

#include <cstdint>

namespace sorus::cpu {

/// A row's log-sum-exp is the sum of the two. Kept apart, they lose nothing when the logits are large.
struct LogSumExp {
  float max;
  float log_sum;
};

struct SoftmaxLoops {
  static constexpr int64_t kMaxColumns = 128;

  using Forward = void (*)(const float* x, int64_t length, float* y);
  using Backward = void (*)(const float* grad, const float* y, int64_t length, float* grad_x);
  Forward softmax, log_softmax;
  Backward softmax_backward, log_softmax_backward;
  /// Either one down each of `columns` neighbouring columns.
  void (*down_columns)(const float* x, int64_t rows, int64_t row_stride, int64_t columns, bool log, float* y);

  LogSumExp (*log_sum_exp)(const float* x, int64_t length);
  /// The sum of `weights * log_softmax(x)`. Null weights are ones, here and below.
  float (*weighted_log_sum)(const float* x, const float* weights, int64_t length, LogSumExp total);
  /// `scale * softmax(x) - offset * weights`.
  void (*scaled_softmax)(const float* x, const float* weights, int64_t length, LogSumExp total, float scale,
                         float offset, float* y);
};

SoftmaxLoops softmax_loops();

}  // namespace sorus::cpu
