#pragma once

#include <algorithm>
#include <array>

#include "core/layout.h"

namespace sorus::prim {

/// A value for the height and one for the width.
using Pair = std::array<int64_t, 2>;

/// The elements of an axis that one window covers: `count` of them from `first`, a dilation apart.
struct Window {
  int64_t first, count;
};

/// Windows along one axis. If `kernel` is zero they are adaptive: they cover the axis evenly, and may overlap by one.
struct Windows {
  int64_t count;
  int64_t kernel = 0;
  int64_t stride = 0;
  int64_t padding = 0;
  int64_t dilation = 1;

  bool adaptive() const { return kernel == 0; }

  /// The part of window `index` that lies in an axis of `size` elements.
  Window at(int64_t index, int64_t size) const {
    if (adaptive()) {
      const auto first = static_cast<int64_t>(__int128_t{index} * size / count);
      return {first, static_cast<int64_t>((__int128_t{index + 1} * size + count - 1) / count) - first};
    }
    const int64_t start = index * stride - padding;
    const int64_t skipped = start < 0 ? ceil_div(-start, dilation) : 0;
    const int64_t reached = std::min(kernel, ceil_div(size - start, dilation));
    return {start + skipped * dilation, std::max<int64_t>(reached - skipped, 0)};
  }
};

}  // namespace sorus::prim
