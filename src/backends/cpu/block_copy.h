#pragma once

#include <cstdint>

#include "backends/cpu/convert.h"

namespace sorus::cpu {

/// The elements between two neighbouring columns of a block, and between two rows.
struct BlockStrides {
  int64_t column = 0;
  int64_t row = 0;
};

inline constexpr int64_t kTransposeSide = 16;

/// Sets `target[row * target_stride + column]` to `source[column * source_stride + row]`. There are at least
/// `kTransposeSide` rows and columns.
using Transposer = void (*)(const void* source, int64_t source_stride, void* target, int64_t target_stride,
                            int64_t rows, int64_t columns);
/// For elements of `width` bytes; null if there is none.
Transposer vector_transposer(int64_t width);

/// Copies rectangles of elements between any two dtypes and any strides.
class BlockCopy {
 public:
  BlockCopy() = default;
  BlockCopy(DType from, DType to);

  void operator()(const char* source, BlockStrides from, char* target, BlockStrides to, int64_t rows,
                  int64_t columns) const;

 private:
  void copy_run(const char* source, int64_t source_stride, char* target, int64_t target_stride, int64_t count) const;

  int64_t source_width_ = 0;
  int64_t target_width_ = 0;
  Converter first_ = nullptr;
  Converter second_ = nullptr;  ///< Set if the pair has no direct converter.
  Transposer transposer_ = nullptr;
};

}  // namespace sorus::cpu
