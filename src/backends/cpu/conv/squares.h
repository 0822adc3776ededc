#pragma once

#include "backends/cpu/conv/correlation.h"

namespace sorus::cpu::conv {

/// Part of an image, or a copy of that part. A pixel stands for its first channel.
template <class T>
struct Pixels {
  T* first;
  Range rows, columns;
  int64_t row_stride, column_stride;

  /// Lists a square of pixels row by row, with `outside` for those beyond this part.
  template <int kSide>
  void list(int64_t top, int64_t left, T* outside, T** pixels) const {
    top -= rows.begin;
    left -= columns.begin;
    if (top >= 0 && left >= 0 && top + kSide <= rows.size() && left + kSide <= columns.size()) {
      T* const corner = first + (top * row_stride + left * column_stride);
#pragma GCC unroll 36
      for (int i = 0; i < kSide * kSide; ++i) pixels[i] = corner + (i / kSide * row_stride + i % kSide * column_stride);
      return;
    }
    for (int64_t row = top; row < top + kSide; ++row) {
      const auto width = static_cast<uint64_t>(row >= 0 && row < rows.size() ? columns.size() : 0);
      for (int64_t column = left; column < left + kSide; ++column) {
        *pixels++ =
            static_cast<uint64_t>(column) < width ? first + (row * row_stride + column * column_stride) : outside;
      }
    }
  }
};

/// Squares of one image that form a rectangle. The ranges are of the target's pixels, and may pass its edges.
struct Patch {
  int64_t image;
  Range rows, columns;
};

/// The target of a 3x3 correlation cut into squares for Winograd's method, numbered image by image and row by row.
class Squares {
 public:
  /// The window of the target's first pixel starts at (`top`, `left`) in the source.
  Squares(const Correlation& c, int64_t side, int64_t top, int64_t left)
      : side_(side),
        down_(ceil_div(c.rows.target_size, side)),
        across_(ceil_div(c.columns.target_size, side)),
        count_(c.batch * down_ * across_),
        source_{c.source, c.rows.source_size, c.columns.source_size, top, left, 2},
        target_{c.target, c.rows.target_size, c.columns.target_size, 0, 0, 0} {}

  int64_t count() const { return count_; }
  int64_t across() const { return across_; }
  int64_t side() const { return side_; }
  int64_t points() const { return (side_ + 2) * (side_ + 2); }
  /// The most pixels that a patch of so many squares reads, and that it writes.
  int64_t source_pixels(int64_t squares) const { return (side_ + 2) * (squares * side_ + 2); }
  int64_t target_pixels(int64_t squares) const { return squares * side_ * side_; }

  template <class Visit>
  void for_each_patch(Range squares, const Visit& visit) const {
    while (squares.size() > 0) {
      const int64_t row = squares.begin / across_ % down_, column = squares.begin % across_;
      const int64_t width = std::min(squares.size(), across_ - column);
      const int64_t height = width == across_ ? std::min(squares.size() / across_, down_ - row) : 1;
      visit(Patch{squares.begin / across_ / down_,
                  {row * side_, (row + height) * side_},
                  {column * side_, (column + width) * side_}});
      squares.begin += height * width;
    }
  }

  /// Calls `visit` with a list of the pixels that each square of the patch reads, or writes.
  template <class Visit>
  void for_each_source(const Patch& patch, const Pixels<const float>& source, const float* zeros,
                       const Visit& visit) const {
    for_each(source_, patch, source, zeros, visit);
  }
  template <class T, class Visit>
  void for_each_target(const Patch& patch, const Pixels<T>& target, T* outside, const Visit& visit) const {
    for_each(target_, patch, target, outside, visit);
  }

  /// What a patch reads of the source, or writes of the target. It may be empty.
  Pixels<const float> source_of(const Patch& patch, const float* images) const { return part(source_, patch, images); }
  template <class T>
  Pixels<T> target_of(const Patch& patch, T* images) const {
    return part(target_, patch, images);
  }

 private:
  struct Windows {
    ImageStrides strides;
    int64_t height, width;
    int64_t top, left, overlap;
  };

  template <class T>
  static Pixels<T> part(const Windows& windows, const Patch& patch, T* images) {
    const auto clipped = [&](Range range, int64_t shift, int64_t size) -> Range {
      return {std::clamp<int64_t>(range.begin + shift, 0, size),
              std::clamp<int64_t>(range.end + shift + windows.overlap, 0, size)};
    };
    const Range rows = clipped(patch.rows, windows.top, windows.height);
    const Range columns = clipped(patch.columns, windows.left, windows.width);
    const ImageStrides& strides = windows.strides;
    if (rows.size() == 0 || columns.size() == 0) return {images};
    return {images + (patch.image * strides.image + rows.begin * strides.row + columns.begin * strides.column), rows,
            columns, strides.row, strides.column};
  }

  template <class T, class Visit>
  void for_each(const Windows& windows, const Patch& patch, const Pixels<T>& part, T* outside,
                const Visit& visit) const {
    const int64_t size = side_ + windows.overlap;
    const auto list = size == 2   ? &Pixels<T>::template list<2>
                      : size == 4 ? &Pixels<T>::template list<4>
                                  : &Pixels<T>::template list<6>;
    T* pixels[6 * 6];
    for (int64_t row = patch.rows.begin; row < patch.rows.end; row += side_) {
      for (int64_t column = patch.columns.begin; column < patch.columns.end; column += side_) {
        (part.*list)(row + windows.top, column + windows.left, outside, pixels);
        visit(+pixels);
      }
    }
  }

  int64_t side_, down_, across_, count_;
  Windows source_, target_;
};

/// The floats from one point's values to the next's: an odd number of cache lines, which spreads them over the sets.
inline int64_t point_stride(int64_t values) { return round_up(values, 16) | 16; }

}  // namespace sorus::cpu::conv
