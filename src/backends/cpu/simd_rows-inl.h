// Loops over a contiguous row of floats, whose body is written once for whole vectors and for the tail. A body is a
// generic lambda that takes a `piece`; mark it `HWY_ATTR`, and the function that holds it `HWY_FLATTEN`.
#if defined(SORUS_SIMD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_SIMD_ROWS_INL_H
#undef SORUS_SIMD_ROWS_INL_H
#else
#define SORUS_SIMD_ROWS_INL_H
#endif

#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::simd {

/// One vector's worth of a row. The pointers that it takes are to the starts of rows.
template <bool kWhole>
struct Piece {
  int64_t start;
  int64_t count = kLanes;

  /// Lanes past the end of the row are `fill`.
  HWY_INLINE Vec load(const float* row, float fill = 0.0F) const {
    return kWhole ? simd::load(row + start) : simd::load(row + start, count, fill);
  }
  HWY_INLINE void store(Vec x, float* row) const {
    return kWhole ? simd::store(x, row + start) : simd::store(x, row + start, count);
  }
  /// `x` with zeros past the end of the row.
  HWY_INLINE Vec clip(Vec x) const {
    return kWhole ? x : hn::IfThenElseZero(hn::FirstN(Tag(), static_cast<size_t>(count)), x);
  }
  /// Asks for this part of a row that will be read soon.
  HWY_INLINE void prefetch(const float* row) const {
    if (kLanes >= 8) __builtin_prefetch(row + start);
  }
};

template <class Body>
HWY_INLINE void for_each_piece(int64_t length, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(Piece<true>{i});
  if (kLanes > 1 && i < length) body(Piece<false>{i, length - i});
}

/// Folds elements `begin` to `end` with `step(total, piece)`, in four independent chains that `join` then merges.
template <class Step, class Join>
HWY_INLINE Vec fold_pieces(int64_t begin, int64_t end, Vec identity, const Step& step, const Join& join) {
  Vec a = identity;
  int64_t i = begin;
  if (i + 4 * kLanes <= end) {
    Vec b = identity, c = identity, d = identity;
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      a = step(a, Piece<true>{i});
      b = step(b, Piece<true>{i + kLanes});
      c = step(c, Piece<true>{i + 2 * kLanes});
      d = step(d, Piece<true>{i + 3 * kLanes});
    }
    a = join(join(a, b), join(c, d));
  }
  for (; i + kLanes <= end; i += kLanes) a = step(a, Piece<true>{i});
  return kLanes > 1 && i < end ? step(a, Piece<false>{i, end - i}) : a;
}

/// The sum of what `step(total, piece)` adds. Blocks are joined in float64, so a row may be of any length.
template <class Step>
HWY_INLINE float sum_pieces(int64_t length, const Step& step) {
  constexpr int64_t kBlock = 256 * kLanes;
  const auto add = [](Vec a, Vec b) HWY_ATTR { return a + b; };
  double total = 0;
  for (int64_t i = 0; i < length; i += kBlock) {
    total += sum_lanes(fold_pieces(i, HWY_MIN(length, i + kBlock), splat(0.0F), step, add));
  }
  return static_cast<float>(total);
}

}  // namespace sorus::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
