#include "backends/cpu/gemm_pairs.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/isa.h"

namespace sorus::cpu {
namespace {

/// `target` is oriented as the source is in memory, so that nothing is transposed.
void copy_pairs(const MatrixLayout& layout, const char* source, int64_t depth, int64_t width, Block<float> target) {
  if (layout.row_stride == 1) {
    for (int64_t column = 0; column < width; ++column) {
      float* pairs = target.at(column, 0).data;
      if (depth % 2 == 1) pairs[depth / 2] = 0;
      std::memcpy(pairs, source + layout.offset(0, column), depth * sizeof(uint16_t));
    }
    return;
  }
  const auto row_at = [&](int64_t row) {
    return row < depth ? reinterpret_cast<const uint16_t*>(source + layout.offset(row, 0)) : nullptr;
  };
  const auto interleave = pair_kernels().interleave;
  for (int64_t row = 0; row < depth; row += 2)
    interleave(row_at(row), row_at(row + 1), target.at(row / 2, 0).data, width);
}

}  // namespace

bool multiplies_in_pairs(const MatrixLayout& a, const MatrixLayout& b) {
  const auto suits = [](const MatrixLayout& matrix) {
    return matrix.dtype == DType::BFloat16 && (matrix.row_stride == 1 || matrix.column_stride == 1);
  };
  return suits(a) && suits(b) && uses_bfloat16_instruction() && pair_kernels().multiply != nullptr;
}

void read_pairs(const MatrixLayout& layout, const char* source, int64_t depth, int64_t width, Block<float> target,
                bool transposes) {
  const bool runs_along_depth = layout.row_stride == 1;
  if (runs_along_depth == transposes) return copy_pairs(layout, source, depth, width, target);
  constexpr int64_t kSide = 64;
  alignas(64) float square[kSide * kSide];
  for (int64_t column = 0; column < width; column += kSide) {
    for (int64_t row = 0; row < depth; row += 2 * kSide) {
      const int64_t columns = std::min(kSide, width - column), rows = std::min(2 * kSide, depth - row);
      copy_pairs(layout, source + layout.offset(row, column), rows, columns, {square, kSide});
      if (transposes) {
        gemm_kernels<float>().transpose(ceil_div(rows, 2), columns, {square, kSide}, target.at(column, row / 2));
      } else {
        gemm_kernels<float>().transpose(columns, ceil_div(rows, 2), {square, kSide}, target.at(row / 2, column));
      }
    }
  }
}

}  // namespace sorus::cpu
