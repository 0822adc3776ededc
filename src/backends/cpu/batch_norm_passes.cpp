#include "backends/cpu/batch_norm_passes.h"

#include <algorithm>
#include <cmath>

#include "primitives/batch_norm.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kElementsOfTask = 32768;
constexpr int64_t kShortestSegment = 16;
static_assert(kShortestSegment <= prim::kLeastPooledPlane, "a pooling takes one coefficient for each channel");
constexpr int64_t kColumnsOfTask = 256;
constexpr int64_t kBlocksWorthSampling = 8;

const float* shifted(const float* optional, int64_t offset) { return optional ? optional + offset : nullptr; }

float value_or(const float* optional, int64_t index, float otherwise) { return optional ? optional[index] : otherwise; }

}  // namespace

BatchNormPasses::BatchNormPasses(const Layout& input) : channels_(input.sizes[1]), count_(input.numel() / channels_) {
  length_ = input.is_contiguous() ? count_ / input.sizes[0] : 1;
  rows_ = count_ / length_;
  by_columns_ = length_ < kShortestSegment;
  repeats_ = by_columns_ ? length_ : 1;
  width_ = channels_ * length_;
  block_rows_ = std::min<int64_t>(kElementsOfTask / std::min(width_, kColumnsOfTask), 512);
  row_blocks_ = by_columns_ ? ceil_div(rows_, block_rows_) : 0;
}

std::optional<BatchNormPasses> BatchNormPasses::sample() const {
  if (row_blocks_ < kBlocksWorthSampling) return std::nullopt;
  BatchNormPasses first = *this;
  first.rows_ = block_rows_;
  first.row_blocks_ = 1;
  first.count_ = block_rows_ * length_;
  return first;
}

BatchNormPasses::State BatchNormPasses::state(const Launch& launch) const {
  auto* sums = static_cast<double*>(launch.workspace);
  auto* floats = reinterpret_cast<float*>(sums + 2 * channels_);
  const int64_t size = channels_ * repeats_;
  return {sums, sums + channels_, floats, floats + size, floats + 2 * size, floats + 3 * size, floats + 4 * size};
}

void BatchNormPasses::set(float* coefficients, int64_t channel, double value) const {
  std::fill_n(coefficients + channel * repeats_, repeats_, static_cast<float>(value));
}

void BatchNormPasses::for_channels(FunctionRef<void(int64_t begin, int64_t end)> body) const {
  parallel_for(channels_, by_columns_ ? channels_ : ceil_div(kElementsOfTask, count_), body);
}

void BatchNormPasses::sum(const State& state, int64_t begin, int64_t end, const float* x, const float* grad) const {
  if (!by_columns_) {
    const int64_t at = begin * length_;
    loops_.sum_segments({rows_, width_, end - begin, length_}, {x + at, shifted(grad, at), state.centre + begin},
                        state.plain + begin, state.weighted + begin);
    return;
  }
  for_blocks([&](const SegmentedRows& shape, int64_t row, int64_t column) {
    const int64_t at = row * width_ + column;
    float* sums = state.partial_sums + 2 * (row / block_rows_) * width_ + column;
    loops_.sum_columns(shape, {x + at, shifted(grad, at), state.centre + column}, sums, sums + width_);
  });
  parallel_for(channels_, ceil_div(kElementsOfTask / 4, row_blocks_ * length_), [&](int64_t first, int64_t last) {
    for (int64_t channel = first; channel < last; ++channel) {
      double plain = 0, weighted = 0;
      for (int64_t block = 0; block < row_blocks_; ++block) {
        const float* sums = state.partial_sums + 2 * block * width_ + channel * length_;
        for (int64_t i = 0; i < length_; ++i) {
          plain += sums[i];
          weighted += sums[width_ + i];
        }
      }
      state.plain[channel] = plain;
      state.weighted[channel] = weighted;
    }
  });
}

void BatchNormPasses::apply(const State& state, int64_t begin, int64_t end, const float* x, const float* grad,
                            float* out, FunctionRef<void(const SegmentedRows& shape, int64_t at)> finish) const {
  const auto apply_at = [&](const SegmentedRows& shape, int64_t at, int64_t first) {
    loops_.apply(shape, {x + at, shifted(grad, at), state.centre + first, state.slope + first, state.offset + first,
                         state.gain + first, out + at});
    finish(shape, at);
  };
  if (!by_columns_) {
    const int64_t band = ceil_div(kElementsOfTask, (end - begin) * length_);
    for (int64_t row = 0; row < rows_; row += band) {
      apply_at({std::min(band, rows_ - row), width_, end - begin, length_}, row * width_ + begin * length_, begin);
    }
    return;
  }
  for_blocks(
      [&](const SegmentedRows& shape, int64_t row, int64_t column) { apply_at(shape, row * width_ + column, column); });
}

void BatchNormPasses::for_blocks(
    FunctionRef<void(const SegmentedRows& shape, int64_t row, int64_t column)> body) const {
  const int64_t across = ceil_div(width_, kColumnsOfTask);
  const int64_t size = std::min(rows_, block_rows_) * std::min(width_, kColumnsOfTask);
  parallel_for(row_blocks_ * across, ceil_div(kElementsOfTask / 2, size), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / across * block_rows_, column = block % across * kColumnsOfTask;
      body({std::min(block_rows_, rows_ - row), width_, std::min(kColumnsOfTask, width_ - column), 1}, row, column);
    }
  });
}

bool BatchNormPasses::refine(const State& state, int64_t begin, int64_t end, const float* x, float* mean,
                             float* variance) const {
  for (int64_t i = begin; i < end; ++i) set(state.centre, i, mean[i]);
  sum(state, begin, end, x, nullptr);
  bool is_close = true;
  for (int64_t i = begin; i < end; ++i) {
    const double shift = state.plain[i] / count();
    if (std::isfinite(mean[i])) mean[i] = static_cast<float>(mean[i] + shift);
    variance[i] = static_cast<float>(std::max(state.weighted[i] / count() - shift * shift, 0.0));
    is_close = is_close && shift * shift <= variance[i] && std::isfinite(variance[i]);
  }
  return is_close;
}

void BatchNormPasses::find_coefficients(const Launch& launch, const State& state, int64_t begin, int64_t end) const {
  const float* x = launch.input<float>(0);
  float *mean = launch.output<float>(1), *variance = launch.output<float>(2);
  if (launch.inputs[3]) {
    std::copy(launch.input<float>(3) + begin, launch.input<float>(3) + end, mean + begin);
    std::copy(launch.input<float>(4) + begin, launch.input<float>(4) + end, variance + begin);
  } else {
    std::fill(mean + begin, mean + end, 0.0F);
    const std::optional<BatchNormPasses> first = sample();
    if (first) {
      first->refine(state, begin, end, x, mean, variance);
      std::replace_if(mean + begin, mean + end, [](float guess) { return !std::isfinite(guess); }, 0.0F);
    }
    if (!refine(state, begin, end, x, mean, variance) || !first) refine(state, begin, end, x, mean, variance);
  }
  for (int64_t i = begin; i < end; ++i) {
    set(state.centre, i, mean[i]);
    set(state.slope, i, ChannelScale(launch, variance, i).scale);
    set(state.offset, i, value_or(launch.input<float>(2), i, 0));
  }
}

ChannelScale::ChannelScale(const Launch& launch, const float* variance, int64_t channel)
    : inverse_deviation(1 / std::sqrt(variance[channel] + static_cast<float>(launch.scalars[0].to_double()))),
      scale(value_or(launch.input<float>(1), channel, 1) * inverse_deviation) {}

}  // namespace sorus::cpu
