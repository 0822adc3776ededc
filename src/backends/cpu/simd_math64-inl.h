// The float64 counterpart of simd_math-inl.h, with the same promises. It exists only for instruction sets with real
// vectors, which all have a fused multiply-add. The polynomials are Taylor series.
#if defined(SORUS_SIMD_MATH64_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_SIMD_MATH64_INL_H
#undef SORUS_SIMD_MATH64_INL_H
#else
#define SORUS_SIMD_MATH64_INL_H
#endif

#include <cmath>
#include <cstdint>
#include <numbers>

#include "backends/cpu/special_functions.h"
#include "hwy/highway.h"

#if HWY_TARGET < HWY_EMU128 && HWY_HAVE_FLOAT64
HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::simd64 {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<double>;
using Vec = hn::Vec<Tag>;
using BitsTag = hn::RebindToUnsigned<Tag>;
using Bits = hn::Vec<BitsTag>;

inline constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Vec splat(double value) { return hn::Set(Tag(), value); }
HWY_INLINE Bits splat_bits(uint64_t value) { return hn::Set(BitsTag(), value); }
HWY_INLINE Bits to_bits(Vec x) { return hn::BitCast(BitsTag(), x); }
HWY_INLINE Vec from_bits(Bits bits) { return hn::BitCast(Tag(), bits); }

HWY_INLINE Vec load(const double* source) { return hn::LoadU(Tag(), source); }
HWY_INLINE void store(Vec x, double* target) { hn::StoreU(x, Tag(), target); }

/// The first `count` lanes. The others are `fill`, and their memory is not touched.
HWY_INLINE Vec load(const double* source, int64_t count, double fill) {
  double lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : fill;
  return load(lanes);
}

HWY_INLINE void store(Vec x, double* target, int64_t count) {
  double lanes[kLanes];
  store(x, lanes);
  for (int64_t i = 0; i < kLanes && i < count; ++i) target[i] = lanes[i];
}

/// A NaN in `x` stays.
HWY_INLINE Vec at_least(Vec x, Vec limit) { return hn::IfThenElse(x < limit, limit, x); }
HWY_INLINE Vec at_most(Vec x, Vec limit) { return hn::IfThenElse(x > limit, limit, x); }

HWY_INLINE Vec each_lane(Vec x, double (*function)(double)) {
  double lanes[kLanes];
  store(x, lanes);
  for (double& lane : lanes) lane = function(lane);
  return load(lanes);
}

/// The low twelve bits of `exponent` are the power plus 1023.
HWY_INLINE Vec power_of_two(Bits exponent) { return from_bits(hn::ShiftLeft<52>(exponent)); }

/// 2^n * m, with m between the square roots of a half and of two.
struct Binary {
  Vec n, m;
};

/// For a positive, normal number.
HWY_INLINE Binary split_binary(Vec x) {
  const Bits sqrt_half = to_bits(splat(1 / std::numbers::sqrt2));
  const Bits shifted = to_bits(x) + to_bits(splat(1)) - sqrt_half;
  return {hn::Or(from_bits(hn::ShiftRight<52>(shifted)), splat(0x1p52)) - splat(0x1p52 + 1023),
          from_bits((shifted & splat_bits((uint64_t{1} << 52) - 1)) + sqrt_half)};
}

/// `logarithm` where `x` is positive and finite, and elsewhere what every logarithm of `x` is.
HWY_INLINE Vec with_limits_of_log(Vec x, Vec logarithm) {
  return hn::IfThenElse(x > splat(0), hn::IfThenElse(x < splat(INFINITY), logarithm, x),
                        hn::IfThenElse(x == splat(0), splat(-INFINITY), splat(NAN)));
}

namespace internal {

inline constexpr double kLn2Low = 0x1.abc9e3b39803fp-56;  ///< What rounding took from ln 2.
/// Adding this rounds to an integer, which is then in the low bits of the sum.
inline constexpr double kRounder = 0x1.8p52;

constexpr double factorial(int n) { return n > 1 ? n * factorial(n - 1) : 1; }

/// 1 / kFirst! + x / (kFirst + kStep)! + ..., up to the term with kLast!.
template <int kFirst, int kStep, int kLast>
HWY_INLINE Vec factorial_series([[maybe_unused]] Vec x) {
  constexpr double kCoefficient = 1 / factorial(kFirst);
  if constexpr (kFirst == kLast) {
    return splat(kCoefficient);
  } else {
    return hn::MulAdd(factorial_series<kFirst + kStep, kStep, kLast>(x), x, splat(kCoefficient));
  }
}

/// exp(x) = 2^n * (1 + excess).
struct SplitExp {
  Bits exponent;  ///< Its low bits are n + 1023.
  Vec excess;
};

HWY_INLINE SplitExp split_exp(Vec x) {
  const Vec rounded = hn::MulAdd(x, splat(std::numbers::log2e), splat(kRounder + 1023));
  const Vec n = rounded - splat(kRounder + 1023);
  const Vec r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(std::numbers::ln2), x));
  return {to_bits(rounded), hn::MulAdd(r * r, factorial_series<2, 1, 13>(r), r)};
}

/// sin(x + quarters * pi / 2). Far lanes go to the C library's `exact`.
HWY_INLINE Vec shifted_sin(Vec x, uint64_t quarters, double (*exact)(double)) {
  const Vec rounded = hn::MulAdd(x, splat(2 * std::numbers::inv_pi), splat(kRounder));
  const Vec n = rounded - splat(kRounder);
  Vec r = hn::NegMulAdd(n, splat(0x1.921fb54442d18p+0), x);
  r = hn::NegMulAdd(n, splat(0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat(-0x1.f1976b7ed8fbcp-110), r);
  const Vec square = hn::Neg(r * r);
  const Vec sine = hn::MulAdd(square * r, factorial_series<3, 2, 17>(square), r);
  const Vec cosine = factorial_series<0, 2, 16>(square);
  const Bits quadrant = to_bits(rounded) + splat_bits(quarters);
  const Vec near = hn::Xor(hn::IfThenElse(hn::RebindMask(Tag(), hn::TestBit(quadrant, splat_bits(1))), cosine, sine),
                           from_bits(hn::ShiftLeft<62>(quadrant & splat_bits(2))));
  const auto is_far = hn::Abs(x) > splat(0x1p30);
  if (HWY_LIKELY(hn::AllFalse(Tag(), is_far))) return near;
  return hn::IfThenElse(is_far, each_lane(x, exact), near);
}

}  // namespace internal

HWY_INLINE Vec exp(Vec x) {
  const auto parts = internal::split_exp(at_most(at_least(x, splat(-746)), splat(710)));
  // 2^n may be no normal number, so it is applied in two halves.
  const Bits sum = parts.exponent + splat_bits(1023);
  const Bits half = hn::ShiftRight<1>(sum);
  return (parts.excess + splat(1)) * power_of_two(half) * power_of_two(sum - half);
}

HWY_INLINE Vec expm1(Vec x) {
  const auto parts = internal::split_exp(at_most(at_least(x, splat(-40)), splat(710)));
  // At half the scale, because 2^1024 is no double.
  const Vec scale = power_of_two(parts.exponent - splat_bits(1));
  const Vec half = hn::MulAdd(parts.excess, scale, scale - splat(0.5));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-54), x, half + half);
}

HWY_INLINE Vec log(Vec x) {
  const auto is_small = x < splat(0x1p-1022);
  const Binary parts = split_binary(hn::IfThenElse(is_small, x * splat(0x1p52), x));
  const Vec n = parts.n - hn::IfThenElseZero(is_small, splat(52));
  // log(1 + f) = 2 * atanh(s), whose first term 2 * s equals f - s * f. That keeps the rounding of s out of it.
  const Vec f = parts.m - splat(1);
  const Vec s = f / (f + splat(2));
  Vec series = splat(2.0 / 21);
#pragma GCC unroll 9
  for (int order = 19; order > 1; order -= 2) series = hn::MulAdd(series, s * s, splat(2.0 / order));
  const Vec low = hn::MulAdd(s, hn::MulSub(series, s * s, f), n * splat(internal::kLn2Low)) + f;
  return with_limits_of_log(x, hn::MulAdd(n, splat(std::numbers::ln2), low));
}

HWY_INLINE Vec log1p(Vec x) {
  const Vec sum = x + splat(1);
  // The first-order term puts back what the sum rounded away. It is NaN where the sum is zero or infinite.
  const Vec lost = (x - (sum - splat(1))) / sum;
  return hn::CopySign(log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost), x);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec grown = expm1(at_most(hn::Abs(x), splat(20)) * splat(2));
  return hn::CopySign(grown / (grown + splat(2)), x);
}

HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Vec sin(Vec x) {
  return hn::IfThenElse(x == splat(0), x, internal::shifted_sin(x, 0, [](double v) { return std::sin(v); }));
}

HWY_INLINE Vec cos(Vec x) {
  return internal::shifted_sin(x, 1, [](double v) { return std::cos(v); });
}

// These are left to the C library, which is exact where users expect it to be, as in log10(1000).
HWY_INLINE Vec exp2(Vec x) {
  return each_lane(x, [](double v) { return std::exp2(v); });
}
HWY_INLINE Vec log2(Vec x) {
  return each_lane(x, [](double v) { return std::log2(v); });
}
HWY_INLINE Vec log10(Vec x) {
  return each_lane(x, [](double v) { return std::log10(v); });
}
HWY_INLINE Vec erf(Vec x) {
  return each_lane(x, [](double v) { return std::erf(v); });
}
HWY_INLINE Vec normal_cdf(Vec x) { return each_lane(x, cpu::normal_cdf); }

HWY_INLINE Vec pow(Vec base, Vec exponent) {
  double bases[kLanes], exponents[kLanes];
  store(base, bases);
  store(exponent, exponents);
  for (int64_t i = 0; i < kLanes; ++i) bases[i] = std::pow(bases[i], exponents[i]);
  return load(bases);
}

}  // namespace sorus::cpu::HWY_NAMESPACE::simd64
HWY_AFTER_NAMESPACE();
#endif

#endif
