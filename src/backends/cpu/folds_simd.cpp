// The loops for float32.
#include "backends/cpu/folds.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/folds_simd.cpp"
#include "hwy/foreach_target.h"
// The headers below are compiled once for each target.
#include "backends/cpu/simd_rows-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;  // NOLINT(google-build-using-namespace)
using prim::Fold;

template <Fold kFold>
HWY_INLINE Vec join(Vec a, Vec b) {
  if constexpr (kFold == Fold::Max || kFold == Fold::Min) {
    return hn::IfThenElse(hn::IsNaN(b), b, kFold == Fold::Max ? at_least(a, b) : at_most(a, b));
  } else {
    return kFold == Fold::Prod ? a * b : a + b;
  }
}

template <Fold kFold>
HWY_INLINE Vec term(Vec x) {
  return kFold == Fold::SquareSum ? x * x : x;
}

template <Fold kFold>
HWY_INLINE float join_lanes(Vec x) {
  if constexpr (kFold == Fold::Max || kFold == Fold::Min) {
    if (!hn::AllFalse(Tag(), hn::IsNaN(x))) return NAN;
    return kFold == Fold::Max ? max_lanes(x) : min_lanes(x);
  } else if constexpr (kFold == Fold::Prod) {
    float lanes[kLanes];
    store(x, lanes);
    float product = 1;
    for (const float lane : lanes) product *= lane;
    return product;
  } else {
    return sum_lanes(x);
  }
}

template <Fold kFold>
HWY_FLATTEN void each_row(const FoldBlock<float>& block, float* totals) {
  constexpr float kIdentity = fold_identity<kFold, float>();
  constexpr int64_t kStretch = 64 * kLanes;  // keeps the chains of additions short
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* values = block.data + row * block.row_stride;
    const auto step = [=](Vec total, auto piece)
                          HWY_ATTR { return join<kFold>(total, term<kFold>(piece.load(values, kIdentity))); };
    const auto merge = [](Vec a, Vec b) HWY_ATTR { return join<kFold>(a, b); };
    Vec lanes = splat(kIdentity);
    for (int64_t i = 0; i < block.columns; i += kStretch) {
      lanes = merge(lanes, fold_pieces(i, HWY_MIN(block.columns, i + kStretch), splat(kIdentity), step, merge));
    }
    totals[row] = fold_pair<kFold>(totals[row], join_lanes<kFold>(lanes));
  }
}

template <Fold kFold>
HWY_FLATTEN void each_column(const FoldBlock<float>& block, float* totals) {
  const int64_t stride = block.row_stride;
  int64_t row = 0;
  // Four rows at a time spare most of the traffic to the totals, and are few enough streams for the prefetcher.
  for (; row + 4 <= block.rows; row += 4) {
    const float* values = block.data + row * stride;
    for_each_piece(block.columns, [=](auto piece) HWY_ATTR {
      const auto at = [=](int64_t k) HWY_ATTR { return term<kFold>(piece.load(values + k * stride)); };
      const Vec four = join<kFold>(join<kFold>(at(0), at(1)), join<kFold>(at(2), at(3)));
      piece.store(join<kFold>(piece.load(totals), four), totals);
    });
  }
  for (; row < block.rows; ++row) {
    const float* values = block.data + row * stride;
    for_each_piece(block.columns, [=](auto piece) HWY_ATTR {
      piece.store(join<kFold>(piece.load(totals), term<kFold>(piece.load(values))), totals);
    });
  }
}

FoldLoops<float> vector_loops(Fold fold) {
  return visit_fold(fold, []<Fold kFold>() {
    return FoldLoops<float>{fold_identity<kFold, float>(), each_row<kFold>, each_column<kFold>};
  });
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(vector_loops);

template <>
FoldLoops<float> fold_loops(prim::Fold fold) {
  return HWY_DYNAMIC_DISPATCH(vector_loops)(fold);
}

}  // namespace sorus::cpu
#endif
