// Whole operands of products in packed form, which all threads fill together and then all read.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm_pack.h"

namespace sorus::cpu {

/// A right operand, as `prim::pack_matrix` gives it too: blocks along the depth, each in panels as `multiply` reads
/// them. The columns that only round up the width are zeros, which only observers read.
struct PackedMatrix {
  PackedMatrix(int64_t depth, int64_t columns, int64_t block_depth);

  /// In elements, for the first row of a block and the first column of a panel.
  int64_t offset(int64_t row, int64_t column) const {
    return row * width + column * std::min(block_depth, depth - row);
  }
  int64_t size() const { return depth * width; }
  template <class T>
  void fill(const MatrixAccess<T>& access, const char* source, T* target) const;

  int64_t depth;
  int64_t columns;
  int64_t width;
  int64_t block_depth;
};

/// A left operand, with contiguous rows.
struct PackedRows {
  int64_t stride() const { return padded_stride(depth); }
  int64_t size() const { return rows * stride(); }
  template <class T>
  void fill(const MatrixAccess<T>& access, const char* source, T* target) const;

  int64_t rows;
  int64_t depth;
};

}  // namespace sorus::cpu
