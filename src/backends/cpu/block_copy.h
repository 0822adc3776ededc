#pragma once

#include <cstdint>
#include <utility>

#include "backends/cpu/convert.h"

namespace sorus::cpu {

/// The elements between two neighbouring columns of a block, and between two rows.
struct BlockStrides {
  int64_t column = 0;
  int64_t row = 0;
};

/// The loops that move elements of one width, whatever their dtype.
struct Movers {
  Converter run;
  void (*block)(const char* source, BlockStrides from, char* target, BlockStrides to, int64_t rows, int64_t columns);
};
Movers movers(int64_t width);

/// Makes the longer side the columns if they are so few that a step for each row would cost more than its elements.
inline void avoid_short_rows(BlockStrides& from, BlockStrides& to, int64_t& rows, int64_t& columns, int64_t shortest) {
  if (columns >= shortest || rows <= columns) return;
  std::swap(rows, columns);
  std::swap(from.row, from.column);
  std::swap(to.row, to.column);
}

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
  Converter second_ = nullptr;                    ///< Set if the pair has no direct converter.
  decltype(Movers::block) move_block_ = nullptr;  ///< Set if the dtypes are equal.
};

}  // namespace sorus::cpu
