#pragma once

#include "backends/cpu/conv/correlation.h"

namespace sorus::cpu::conv {

/// The target of a 3x3 correlation cut into squares for Winograd's method, numbered image by image and row by row.
class Squares {
 public:
  static constexpr int kMaxPoints = 36;

  struct Place {
    int64_t image, row, column;  ///< Of the first pixel.
  };

  /// The window of the target's first pixel starts at (`top`, `left`) in the source.
  Squares(const Correlation& c, int64_t side, int64_t top, int64_t left)
      : side_(side),
        down_(ceil_div(c.rows.target_size, side)),
        across_(ceil_div(c.columns.target_size, side)),
        count_(c.batch * down_ * across_),
        source_{c.source, c.rows.source_size, c.columns.source_size, top, left, side + 2},
        target_{c.target, c.rows.target_size, c.columns.target_size, 0, 0, side} {}

  int64_t count() const { return count_; }
  int64_t side() const { return side_; }
  int64_t points() const { return (side_ + 2) * (side_ + 2); }
  Place place(int64_t index) const {
    return {index / across_ / down_, index / across_ % down_ * side_, index % across_ * side_};
  }

  /// These list the pixels of a square, with `outside` for those beyond the image.
  void list_source(int64_t index, const float* images, const float* outside, const float** pixels) const {
    list(source_, place(index), images, outside, pixels);
  }
  template <class T>
  void list_target(int64_t index, T* images, T* outside, T** pixels) const {
    list(target_, place(index), images, outside, pixels);
  }

 private:
  struct Windows {
    ImageStrides strides;
    int64_t height, width;
    int64_t top, left, size;
  };

  template <class T>
  static void list(const Windows& windows, Place place, T* images, T* outside, T** pixels) {
    const int64_t top = place.row + windows.top, left = place.column + windows.left;
    const int64_t size = windows.size, step = windows.strides.column;
    for (int64_t row = top; row < top + size; ++row) {
      const auto width = static_cast<uint64_t>(row >= 0 && row < windows.height ? windows.width : 0);
      const int64_t line = place.image * windows.strides.image + row * windows.strides.row;
      for (int64_t column = left; column < left + size; ++column) {
        *pixels++ = static_cast<uint64_t>(column) < width ? images + (line + column * step) : outside;
      }
    }
  }

  int64_t side_, down_, across_, count_;
  Windows source_, target_;
};

/// The floats from one point's values to the next's: an odd number of cache lines, which spreads them over the sets.
inline int64_t point_stride(int64_t values) { return round_up(values, 16) | 16; }

}  // namespace sorus::cpu::conv
