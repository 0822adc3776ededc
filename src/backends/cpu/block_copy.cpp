#include "backends/cpu/block_copy.h"

#include <algorithm>

#include "core/element.h"

namespace sorus::cpu {

BlockCopy::BlockCopy(DType from, DType to) : source_width_(element_size(from)), target_width_(element_size(to)) {
  if (from == to) move_block_ = movers(source_width_).block;
  if (from == to || from == compute_dtype(from) || to == compute_dtype(to)) {
    first_ = converter(from, to);
  } else {
    first_ = converter(from, compute_dtype(from));
    second_ = converter(compute_dtype(from), to);
  }
}

void BlockCopy::copy_run(const char* source, int64_t source_stride, char* target, int64_t target_stride,
                         int64_t count) const {
  if (second_ == nullptr) return first_(source, source_stride, target, target_stride, count);
  constexpr int64_t kTile = 256;
  alignas(64) char wide[kTile * sizeof(int64_t)];
  for (int64_t done = 0; done < count; done += kTile) {
    const int64_t part = std::min(kTile, count - done);
    first_(source + done * source_stride * source_width_, source_stride, wide, 1, part);
    second_(wide, 1, target + done * target_stride * target_width_, target_stride, part);
  }
}

void BlockCopy::operator()(const char* source, BlockStrides from, char* target, BlockStrides to, int64_t rows,
                           int64_t columns) const {
  if (rows == 1 || (from.row == columns * from.column && to.row == columns * to.column)) {
    return copy_run(source, from.column, target, to.column, rows * columns);
  }
  // The loops are fastest along the target's memory.
  if (to.row == 1 && to.column > 1)
    return (*this)(source, {from.row, from.column}, target, {to.row, to.column}, columns, rows);
  if (move_block_ != nullptr) return move_block_(source, from, target, to, rows, columns);
  avoid_short_rows(from, to, rows, columns, 8);
  for (int64_t row = 0; row < rows; ++row) {
    copy_run(source + row * from.row * source_width_, from.column, target + row * to.row * target_width_, to.column,
             columns);
  }
}

}  // namespace sorus::cpu
