// Powers and logarithms of float32 vectors to any base. They work in float64 lanes: an error in the logarithm grows
// with the exponent, and results such as 3^2 and log10(1000) should be exact.
#if defined(SORUS_SIMD_POW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_SIMD_POW_INL_H
#undef SORUS_SIMD_POW_INL_H
#else
#define SORUS_SIMD_POW_INL_H
#endif

#include <numbers>

#include "backends/cpu/simd_math-inl.h"
#include "backends/cpu/simd_math64-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::simd {

#if HWY_TARGET < HWY_EMU128 && HWY_HAVE_FLOAT64
namespace internal {

using HalfTag = hn::Half<Tag>;
using WideTag = simd64::Tag;
using Wide = simd64::Vec;

HWY_INLINE Wide wide(double value) { return hn::Set(WideTag(), value); }
HWY_INLINE Wide lower(Vec x) { return hn::PromoteTo(WideTag(), hn::LowerHalf(HalfTag(), x)); }
HWY_INLINE Wide upper(Vec x) { return hn::PromoteTo(WideTag(), hn::UpperHalf(HalfTag(), x)); }
HWY_INLINE Vec narrow(Wide high, Wide low) {
  return hn::Combine(Tag(), hn::DemoteTo(HalfTag(), high), hn::DemoteTo(HalfTag(), low));
}

/// For a widened float32, which is never subnormal.
HWY_INLINE Wide wide_log2(Wide x) {
  const auto [n, m] = simd64::split_binary(x);
  // log(m) = 2 * atanh(s).
  const Wide s = (m - wide(1)) / (m + wide(1));
  Wide series = wide(1.0 / 13);
#pragma GCC unroll 6
  for (int order = 11; order > 0; order -= 2) series = hn::MulAdd(series, s * s, wide(1.0 / order));
  return simd64::with_limits_of_log(x, hn::MulAdd(series, s * wide(2 * std::numbers::log2e), n));
}

/// Far outside float32's range it is only large or small enough.
HWY_INLINE Wide wide_exp2(Wide x) {
  x = hn::IfThenElse(hn::Abs(x) > wide(200), hn::CopySign(wide(200), x), x);
  const Wide rounded = x + wide(0x1.8p52 + 1023);
  const Wide r = (x - (rounded - wide(0x1.8p52 + 1023))) * wide(std::numbers::ln2);
  double coefficient = 1.0 / 362880;
  Wide series = wide(coefficient);
#pragma GCC unroll 9
  for (int order = 9; order > 0; --order) series = hn::MulAdd(series, r, wide(coefficient *= order));
  return series * simd64::power_of_two(simd64::to_bits(rounded));
}

}  // namespace internal

HWY_INLINE Vec pow(Vec base, Vec exponent) {
  using namespace internal;
  const Vec size = hn::Abs(base);
  const Vec magnitude =
      narrow(wide_exp2(upper(exponent) * wide_log2(upper(size))), wide_exp2(lower(exponent) * wide_log2(lower(size))));
  const Vec half = exponent * splat(0.5F);
  const auto is_whole = hn::Trunc(exponent) == exponent;
  const Vec result = hn::IfThenElse(hn::Or(size == splat(1.0F), exponent == splat(0.0F)), splat(1.0F), magnitude);
  const Vec of_whole = hn::IfThenElse(hn::Trunc(half) == half, result, hn::CopySign(result, base));
  const auto has_no_root = hn::And(base < splat(0.0F), size < splat(INFINITY));
  return hn::IfThenElse(is_whole, of_whole, hn::IfThenElse(has_no_root, splat(NAN), result));
}

/// `factor` times the logarithm to base two.
HWY_INLINE Vec scaled_log2(Vec x, double factor) {
  using namespace internal;
  return narrow(wide_log2(upper(x)) * wide(factor), wide_log2(lower(x)) * wide(factor));
}
#else
HWY_INLINE Vec pow(Vec base, Vec exponent) {
  float bases[kLanes], exponents[kLanes];
  store(base, bases);
  store(exponent, exponents);
  for (int64_t i = 0; i < kLanes; ++i) bases[i] = std::pow(bases[i], exponents[i]);
  return load(bases);
}

HWY_INLINE Vec scaled_log2(Vec x, double factor) {
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = static_cast<float>(std::log2(double{lane}) * factor);
  return load(lanes);
}
#endif

HWY_INLINE Vec exp2(Vec x) { return pow(splat(2.0F), x); }
HWY_INLINE Vec log2(Vec x) { return scaled_log2(x, 1); }
HWY_INLINE Vec log10(Vec x) { return scaled_log2(x, std::numbers::ln2 / std::numbers::ln10); }

}  // namespace sorus::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
