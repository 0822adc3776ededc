#include "primitives/batch_norm.h"

#include <cmath>
#include <optional>

#include "backends/cpu/batch_norm_simd.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/widen.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kElementsOfTask = 32768;
constexpr int64_t kShortestSegment = 16;
constexpr int64_t kColumnsOfTask = 256;
constexpr int64_t kBlocksWorthSampling = 8;

/// The input as rows that hold a segment for each channel, and the two passes over it.
///
/// With long segments a task takes a few channels through all passes while they are in its cache. With short ones, as
/// in channels-last, every element of a row is a column with coefficients of its own, and each pass is shared out.
class Passes {
 public:
  /// What the passes keep for each channel. The coefficients have `repeats` equal values for each.
  struct State {
    double *plain, *weighted;
    float *centre, *slope, *offset, *gain;
    float* partial_sums;
  };

  explicit Passes(const Layout& input) : channels_(input.sizes[1]), count_(input.numel() / channels_) {
    length_ = input.is_contiguous() ? count_ / input.sizes[0] : 1;
    rows_ = count_ / length_;
    by_columns_ = length_ < kShortestSegment;
    repeats_ = by_columns_ ? length_ : 1;
    width_ = channels_ * length_;
    block_rows_ = std::min<int64_t>(kElementsOfTask / std::min(width_, kColumnsOfTask), 512);
    row_blocks_ = by_columns_ ? ceil_div(rows_, block_rows_) : 0;
  }

  /// The elements of a channel.
  double count() const { return static_cast<double>(count_); }

  /// The same passes over the first rows alone, if the input is too large to be in the cache for a second pass.
  std::optional<Passes> sample() const {
    if (row_blocks_ < kBlocksWorthSampling) return std::nullopt;
    Passes first = *this;
    first.rows_ = block_rows_;
    first.row_blocks_ = 1;
    first.count_ = block_rows_ * length_;
    return first;
  }

  KernelNeeds needs() const { return {4 * (4 * channels_ + 4 * channels_ * repeats_ + 2 * row_blocks_ * width_)}; }

  State state(const Launch& launch) const {
    auto* sums = static_cast<double*>(launch.workspace);
    auto* floats = reinterpret_cast<float*>(sums + 2 * channels_);
    const int64_t size = channels_ * repeats_;
    return {sums, sums + channels_, floats, floats + size, floats + 2 * size, floats + 3 * size, floats + 4 * size};
  }

  void set(float* coefficients, int64_t channel, double value) const {
    std::fill_n(coefficients + channel * repeats_, repeats_, static_cast<float>(value));
  }

  void for_channels(FunctionRef<void(int64_t begin, int64_t end)> body) const {
    parallel_for(channels_, by_columns_ ? channels_ : ceil_div(kElementsOfTask, count_), body);
  }

  void sum(const State& state, int64_t begin, int64_t end, const float* x, const float* grad) const {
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

  /// `finish` gets each part of the result while it is in the cache.
  void apply(const State& state, int64_t begin, int64_t end, const float* x, const float* grad, float* out,
             FunctionRef<void(const SegmentedRows& shape, int64_t at)> finish) const {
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
    for_blocks([&](const SegmentedRows& shape, int64_t row, int64_t column) {
      apply_at(shape, row * width_ + column, column);
    });
  }

 private:
  static const float* shifted(const float* optional, int64_t offset) { return optional ? optional + offset : nullptr; }

  void for_blocks(FunctionRef<void(const SegmentedRows& shape, int64_t row, int64_t column)> body) const {
    const int64_t across = ceil_div(width_, kColumnsOfTask);
    const int64_t size = std::min(rows_, block_rows_) * std::min(width_, kColumnsOfTask);
    parallel_for(row_blocks_ * across, ceil_div(kElementsOfTask / 2, size), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t row = block / across * block_rows_, column = block % across * kColumnsOfTask;
        body({std::min(block_rows_, rows_ - row), width_, std::min(kColumnsOfTask, width_ - column), 1}, row, column);
      }
    });
  }

  const BatchNormLoops& loops_ = batch_norm_loops();
  int64_t channels_, count_;
  int64_t rows_, length_, width_;
  bool by_columns_;
  int64_t repeats_, block_rows_, row_blocks_;
};

float value_or(const float* optional, int64_t index, float otherwise) { return optional ? optional[index] : otherwise; }

double inverse_deviation(float variance, const Launch& launch) {
  return 1 / std::sqrt(variance + static_cast<float>(launch.scalars[0].to_double()));
}

/// A pass about guesses at the means, which corrects them and gives the variances. Returns whether all guesses were
/// within a deviation, so that the variances lost no more than a bit.
bool refine(const Passes& passes, const Passes::State& state, int64_t begin, int64_t end, const float* x, float* mean,
            float* variance) {
  for (int64_t i = begin; i < end; ++i) passes.set(state.centre, i, mean[i]);
  passes.sum(state, begin, end, x, nullptr);
  bool is_close = true;
  for (int64_t i = begin; i < end; ++i) {
    const double shift = state.plain[i] / passes.count();
    if (std::isfinite(mean[i])) mean[i] = static_cast<float>(mean[i] + shift);
    variance[i] = static_cast<float>(std::max(state.weighted[i] / passes.count() - shift * shift, 0.0));
    is_close = is_close && shift * shift <= variance[i] && std::isfinite(variance[i]);
  }
  return is_close;
}

KernelPtr prepare_forward(const Signature& signature) {
  const Passes passes(signature.inputs[0]);
  return make_kernel(passes.needs(), [passes, sample = passes.sample(),
                                      epilogue = EpilogueLoop(signature)](const Launch& launch) {
    const Passes::State state = passes.state(launch);
    const float* x = launch.input<float>(0);
    float *mean = launch.output<float>(1), *variance = launch.output<float>(2);
    passes.for_channels([&](int64_t begin, int64_t end) {
      if (launch.inputs[3]) {
        std::copy(launch.input<float>(3) + begin, launch.input<float>(3) + end, mean + begin);
        std::copy(launch.input<float>(4) + begin, launch.input<float>(4) + end, variance + begin);
      } else {
        std::fill(mean + begin, mean + end, 0.0F);
        if (sample) {
          refine(*sample, state, begin, end, x, mean, variance);
          std::replace_if(mean + begin, mean + end, [](float guess) { return !std::isfinite(guess); }, 0.0F);
        }
        if (!refine(passes, state, begin, end, x, mean, variance) || !sample) {
          refine(passes, state, begin, end, x, mean, variance);
        }
      }
      for (int64_t i = begin; i < end; ++i) {
        passes.set(state.centre, i, mean[i]);
        passes.set(state.slope, i, value_or(launch.input<float>(1), i, 1) * inverse_deviation(variance[i], launch));
        passes.set(state.offset, i, value_or(launch.input<float>(2), i, 0));
      }
      passes.apply(state, begin, end, x, nullptr, launch.output<float>(0), [&](const SegmentedRows& shape, int64_t at) {
        epilogue.apply(launch, at, shape.segments * shape.length, shape.rows, shape.stride);
      });
    });
  });
}

KernelPtr prepare_backward(const Signature& signature) {
  const Passes passes(signature.inputs[0]);
  const auto wanted = signature.attributes.as<prim::BatchNormBackwardAttributes>();
  return make_kernel(passes.needs(), [passes, wanted](const Launch& launch) {
    const Passes::State state = passes.state(launch);
    const float *x = launch.input<float>(0), *grad = launch.input<float>(4);
    passes.for_channels([&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) passes.set(state.centre, i, launch.input<float>(2)[i]);
      if (wanted.from_batch || wanted.parameter_grads) passes.sum(state, begin, end, x, grad);
      for (int64_t i = begin; i < end; ++i) {
        const double inverse = inverse_deviation(launch.input<float>(3)[i], launch);
        const double scale = value_or(launch.input<float>(1), i, 1) * inverse;
        if (wanted.parameter_grads) {
          launch.output<float>(1)[i] = static_cast<float>(state.weighted[i] * inverse);
          launch.output<float>(2)[i] = static_cast<float>(state.plain[i]);
        }
        if (wanted.from_batch) {
          passes.set(state.slope, i, -scale * inverse * inverse * state.weighted[i] / passes.count());
          passes.set(state.offset, i, -scale * state.plain[i] / passes.count());
          passes.set(state.gain, i, scale);
        } else {  // the gradient is only scaled, and takes the input's place
          passes.set(state.centre, i, 0);
          passes.set(state.slope, i, scale);
          passes.set(state.offset, i, 0);
        }
      }
      if (!wanted.input_grad) return;
      passes.apply(state, begin, end, wanted.from_batch ? x : grad, wanted.from_batch ? grad : nullptr,
                   launch.output<float>(0), [](const SegmentedRows&, int64_t) {});
    });
  });
}

const Registration kBatchNorm(prim::batch_norm, widened<prepare_forward>);
const Registration kBatchNormBackward(prim::batch_norm_backward, widened<prepare_backward>);

}  // namespace
}  // namespace sorus::cpu
