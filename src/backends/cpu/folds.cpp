// The loops for float64 and int64.
#include "backends/cpu/folds.h"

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

template <Fold kFold, class T>
void each_column(const FoldBlock<T>& block, T* totals) {
  const int64_t columns = block.columns;
  for (int64_t row = 0; row < block.rows; ++row) {
    const T* values = block.data + row * block.row_stride;
    for (int64_t i = 0; i < columns; ++i) {
      totals[i] = fold_element<kFold>(totals[i], values[i], block.centers ? block.centers[i] : T{0});
    }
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
