// The one form in which the kernels see convolution and its transpose. Along each axis,
//
//   target[position * target_step + phase] = sum over the taps of the phase:
//                                            weight[tap.index] * source[position * source_step + tap.offset]
//
// A convolution has one phase. Its transpose has one for each unit of the stride, so no zeros are multiplied. The
// gradient of the weight has the convolution's form, but reads the target and writes the weight.
#pragma once

#include <algorithm>
#include <vector>

#include "primitives/primitive.h"
#include "runtime/kernel.h"

namespace sorus::cpu::conv {

struct Tap {
  int64_t index;
  int64_t offset;
};

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Piece `index` when `count` things are cut into pieces of `size`.
inline Range piece(int64_t index, int64_t size, int64_t count) {
  return {index * size, std::min(count, (index + 1) * size)};
}

struct Box {
  Range images, rows, columns;

  int64_t positions() const { return images.size() * rows.size() * columns.size(); }
};

struct Axis {
  int64_t source_size, target_size;
  int64_t source_step, target_step;
  int64_t kernel_size;
  std::vector<std::vector<Tap>> phases;  ///< Each is sorted by offset.

  int64_t positions(int64_t phase = 0) const { return ceil_div(target_size - phase, target_step); }
  /// Those i below `count` for which `start + i * source_step` lies in the source.
  Range inside(int64_t start, int64_t count) const {
    const int64_t begin = std::min(count, start < 0 ? ceil_div(-start, source_step) : 0);
    return {begin, std::clamp(ceil_div(source_size - start, source_step), begin, count)};
  }
};

struct ImageStrides {
  int64_t image, channel, row, column;
};

struct WeightStrides {
  int64_t group, output, input, row, column;
};

struct Correlation {
  enum class Kind : uint8_t { Forward, Transpose, Weight };

  Correlation(const Signature& signature, Kind kind);

  int64_t taps() const { return rows.kernel_size * columns.kernel_size; }
  int64_t positions() const { return rows.positions() * columns.positions(); }
  double flops() const;
  /// How many threads the work is worth.
  int workers() const;
  int workers_for(int64_t tasks) const { return static_cast<int>(std::min<int64_t>(workers(), tasks)); }
  bool is_depthwise() const { return inputs == 1 && outputs == 1; }

  int64_t batch, groups;
  int64_t inputs, outputs;  ///< The channels of one group in the source and in the target.
  Axis rows, columns;
  ImageStrides source, target;
  WeightStrides weight;
};

// The float32 kernels. Their operands are not empty, and each gives null for a correlation that it does not serve.
KernelPtr prepare_tiled(const Correlation& correlation);
KernelPtr prepare_tiled_weight(const Correlation& correlation);
KernelPtr prepare_depthwise(const Correlation& correlation);
KernelPtr prepare_depthwise_weight(const Correlation& correlation);
KernelPtr prepare_planar_depthwise(const Correlation& correlation);

// The same for float64.
KernelPtr prepare_gathered(const Correlation& c);
KernelPtr prepare_gathered_weight(const Correlation& c);

}  // namespace sorus::cpu::conv
