#pragma once

#include <optional>

#include "backends/cpu/batch_norm_simd.h"
#include "core/function_ref.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// The input of a batch norm as rows that hold a segment for each channel, and the two passes over it.
///
/// With long segments a task takes a few channels through all passes while they are in its cache. With short ones, as
/// in channels-last, every element of a row is a column with coefficients of its own, and each pass is shared out.
class BatchNormPasses {
 public:
  /// What the passes keep for each channel. With short segments, the coefficients repeat for each element of one.
  struct State {
    double *plain, *weighted;
    float *centre, *slope, *offset, *gain;
    float* partial_sums;
  };

  explicit BatchNormPasses(const Layout& input);

  /// The elements of a channel.
  double count() const { return static_cast<double>(count_); }
  KernelNeeds needs() const { return {4 * (4 * channels_ + 4 * channels_ * repeats_ + 2 * row_blocks_ * width_)}; }
  State state(const Launch& launch) const;

  void set(float* coefficients, int64_t channel, double value) const;
  void for_channels(FunctionRef<void(int64_t begin, int64_t end)> body) const;
  void sum(const State& state, int64_t begin, int64_t end, const float* x, const float* grad) const;
  /// `finish` gets each part of the result while it is in the cache.
  void apply(const State& state, int64_t begin, int64_t end, const float* x, const float* grad, float* out,
             FunctionRef<void(const SegmentedRows& shape, int64_t at)> finish) const;

  /// For a launch with the operands of `prim::batch_norm`: writes the statistics, and sets the coefficients that give
  /// the result.
  void find_coefficients(const Launch& launch, const State& state, int64_t begin, int64_t end) const;

 private:
  /// The same passes over the first rows alone, if the input is too large to be in the cache for a second pass.
  std::optional<BatchNormPasses> sample() const;
  /// A pass about guesses at the means, which corrects them and gives the variances. Returns whether all guesses were
  /// within a deviation, so that the variances lost no more than a bit.
  bool refine(const State& state, int64_t begin, int64_t end, const float* x, float* mean, float* variance) const;
  void for_blocks(FunctionRef<void(const SegmentedRows& shape, int64_t row, int64_t column)> body) const;

  const BatchNormLoops& loops_ = batch_norm_loops();
  int64_t channels_, count_;
  int64_t rows_, length_, width_;
  bool by_columns_;
  int64_t repeats_, block_rows_, row_blocks_;
};

/// What a channel's centred values are multiplied by: to normalise them, and with the weight too.
struct ChannelScale {
  /// The launch has the optional weight as input 1, and epsilon as scalar 0.
  ChannelScale(const Launch& launch, const float* variance, int64_t channel);

  double inverse_deviation, scale;
};

}  // namespace sorus::cpu
