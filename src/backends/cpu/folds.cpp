// The loops for float64 and int64.
#include "backends/cpu/folds.h"

#include <algorithm>
#include <cstring>

namespace sorus::cpu {
namespace {

using prim::Fold;

template <Fold kFold, class T>
T fold_element(T total, T value, T center) {
  if constexpr (kFold == Fold::SquareSum) value = fold_pair<Fold::Prod>(value - center, value - center);
  return fold_pair<kFold>(total, value);
}

template <Fold kFold, class T>
void each_row(const FoldBlock<T>& block, T* totals) {
  constexpr T kIdentity = fold_identity<kFold, T>();
  for (int64_t row = 0; row < block.rows; ++row) {
    const T* values = block.data + row * block.row_stride;
    const T center = block.centers ? block.centers[row] : T{0};
    T parts[4] = {kIdentity, kIdentity, kIdentity, kIdentity};
    int64_t i = 0;
    for (; i + 4 <= block.columns; i += 4) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) parts[k] = fold_element<kFold>(parts[k], values[i + k], center);
    }
    T total = fold_pair<kFold>(fold_pair<kFold>(parts[0], parts[1]), fold_pair<kFold>(parts[2], parts[3]));
    for (; i < block.columns; ++i) total = fold_element<kFold>(total, values[i], center);
    totals[row] = fold_pair<kFold>(totals[row], total);
  }
}

/// Fixed counts let the compiler keep the totals in registers, and use the baseline's vectors.
template <Fold kFold, int kColumns, class T>
void fold_patch(const FoldBlock<T>& block, int64_t first_row, int64_t end_row, int64_t column, T* totals) {
  T parts[kColumns], centers[kColumns] = {};
  std::memcpy(parts, totals + column, sizeof(parts));
  if (kFold == Fold::SquareSum && block.centers) std::memcpy(centers, block.centers + column, sizeof(centers));
  for (int64_t row = first_row; row < end_row; ++row) {
    const T* values = block.data + row * block.row_stride + column;
#pragma GCC unroll 8
    for (int k = 0; k < kColumns; ++k) parts[k] = fold_element<kFold>(parts[k], values[k], centers[k]);
  }
  std::memcpy(totals + column, parts, sizeof(parts));
}

template <Fold kFold, class T>
void each_column(const FoldBlock<T>& block, T* totals) {
  for (int64_t row = 0; row < block.rows; row += 4) {
    const int64_t end_row = std::min(block.rows, row + 4);
    int64_t i = 0;
    for (; i + 8 <= block.columns; i += 8) fold_patch<kFold, 8>(block, row, end_row, i, totals);
    for (; i < block.columns; ++i) fold_patch<kFold, 1>(block, row, end_row, i, totals);
  }
}

}  // namespace

template <class T>
FoldLoops<T> fold_loops(Fold fold) {
  return visit_fold(fold, []<Fold kFold>() {
    return FoldLoops<T>{fold_identity<kFold, T>(), each_row<kFold, T>, each_column<kFold, T>};
  });
}

template FoldLoops<double> fold_loops(Fold fold);
template FoldLoops<int64_t> fold_loops(Fold fold);

}  // namespace sorus::cpu
