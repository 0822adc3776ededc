// float32 vector helpers and elementary functions, compiled once for each instruction set. Unless a comment says
// otherwise, a function is within 3 ulp over the whole range and treats NaN, infinities, signed zeros and subnormals as
// the C library does. A lane's result never depends on its neighbours. The polynomials are minimax fits.
#if defined(SORUS_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_SIMD_MATH_INL_H
#undef SORUS_SIMD_MATH_INL_H
#else
#define SORUS_SIMD_MATH_INL_H
#endif

#include <cmath>
#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
using BitsTag = hn::RebindToUnsigned<Tag>;
using Bits = hn::Vec<BitsTag>;

inline constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Vec splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Bits splat_bits(uint32_t value) { return hn::Set(BitsTag(), value); }
HWY_INLINE Bits to_bits(Vec x) { return hn::BitCast(BitsTag(), x); }
HWY_INLINE Vec from_bits(Bits bits) { return hn::BitCast(Tag(), bits); }

HWY_INLINE Vec load(const float* source) { return hn::LoadU(Tag(), source); }
HWY_INLINE void store(Vec x, float* target) { hn::StoreU(x, Tag(), target); }

/// The first `count` lanes, from 0 to `kLanes`. The others are `fill`, and their memory is not touched.
HWY_INLINE Vec load(const float* source, int64_t count, float fill = 0.0F) {
#if HWY_TARGET <= HWY_AVX2
  const auto mask = hn::FirstN(Tag(), static_cast<size_t>(count));
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, Tag(), source), splat(fill));
#else
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : fill;
  return load(lanes);
#endif
}

HWY_INLINE void store(Vec x, float* target, int64_t count) {
#if HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(x, hn::FirstN(Tag(), static_cast<size_t>(count)), Tag(), target);
#else
  float lanes[kLanes];
  store(x, lanes);
  for (int64_t i = 0; i < kLanes && i < count; ++i) target[i] = lanes[i];
#endif
}

HWY_INLINE float sum_lanes(Vec x) { return hn::GetLane(hn::SumOfLanes(Tag(), x)); }
/// Whether a NaN wins in these two depends on the instruction set.
HWY_INLINE float max_lanes(Vec x) { return hn::GetLane(hn::MaxOfLanes(Tag(), x)); }
HWY_INLINE float min_lanes(Vec x) { return hn::GetLane(hn::MinOfLanes(Tag(), x)); }

/// `x` brought up or down to `limit`. A NaN in `x` stays; on x86, `Max` and `Min` give their second operand then.
HWY_INLINE Vec at_least(Vec x, Vec limit) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Max(limit, x) : hn::IfThenElse(x < limit, limit, x);
}
HWY_INLINE Vec at_most(Vec x, Vec limit) {
  return HWY_TARGET <= HWY_AVX2 ? hn::Min(limit, x) : hn::IfThenElse(x > limit, limit, x);
}

/// Applies a scalar function to each lane.
HWY_INLINE Vec each_lane(Vec x, float (*function)(float)) {
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = function(lane);
  return load(lanes);
}

/// Horner's rule; the coefficients start with the constant term.
template <class... Higher>
HWY_INLINE Vec polynomial([[maybe_unused]] Vec x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

namespace internal {

// ln 2 in two parts. The first is short, so that its product with an exponent is exact even without a fused operation.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this rounds to an integer, which is then in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F;

/// exp(x) = 2^n * (1 + excess).
struct SplitExp {
  Vec n;
  Bits exponent;  ///< Its low nine bits are n + 127.
  Vec excess;
};

HWY_INLINE SplitExp split_exp(Vec x) {
  const Vec rounded = hn::MulAdd(x, splat(1.44269504F), splat(kRounder + 127));
  const Vec n = rounded - splat(kRounder + 127);
  const Vec r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Vec tail = polynomial(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
  return {n, to_bits(rounded), hn::MulAdd(r * r, tail, r)};
}

HWY_INLINE Vec power_of_two(Bits exponent) { return from_bits(hn::ShiftLeft<23>(exponent)); }

/// sin(x - turns * pi), negated if the lowest bit of `parity` is set. Far lanes go to the C library's `exact`.
HWY_INLINE Vec reduced_sin(Vec x, Vec turns, Bits parity, float (*exact)(float)) {
  if (!HWY_NATIVE_FMA) return each_lane(x, exact);
  Vec r = hn::NegMulAdd(turns, splat(0x1.921fb6p+1F), x);
  r = hn::NegMulAdd(turns, splat(-0x1.777a5cp-24F), r);
  r = hn::NegMulAdd(turns, splat(-0x1.ee59dap-49F), r);
  const Vec square = r * r;
  const Vec tail = polynomial(square, -0.166666582F, 0.00833303016F, -0.000198068417F, 2.59946637e-06F);
  const Vec near = hn::Xor(hn::MulAdd(square * r, tail, r), from_bits(hn::ShiftLeft<31>(parity)));
  const auto is_far = hn::Abs(x) > splat(0x1p17F);
  if (HWY_LIKELY(hn::AllFalse(Tag(), is_far))) return near;
  return hn::IfThenElse(is_far, each_lane(x, exact), near);
}

}  // namespace internal

HWY_INLINE Vec exp(Vec x) {
  const auto parts = internal::split_exp(at_most(at_least(x, splat(-104.0F)), splat(89.0F)));
  const Vec mantissa = parts.excess + splat(1.0F);
#if HWY_TARGET <= HWY_AVX3
  return Vec{_mm512_maskz_scalef_ps(0xFFFF, mantissa.raw, parts.n.raw)};
#else
  // 2^n may be no normal number, so it is applied in two halves.
  const Bits sum = parts.exponent + splat_bits(127);
  const Bits half = hn::ShiftRight<1>(sum);
  return mantissa * internal::power_of_two(half) * internal::power_of_two(sum - half);
#endif
}

/// A cheaper `exp` for arguments up to 88, as in softmax. Results below 1e-38 are zero.
HWY_INLINE Vec exp_nonpositive(Vec x) {
  const auto parts = internal::split_exp(at_least(x, splat(-88.0F)));
  const Vec scale = internal::power_of_two(parts.exponent);
  return hn::MulAdd(parts.excess, scale, scale);
}

HWY_INLINE Vec expm1(Vec x) {
  const auto parts = internal::split_exp(at_most(at_least(x, splat(-20.0F)), splat(89.0F)));
  // At half the scale, because 2^128 is no float.
  const Vec scale = internal::power_of_two(parts.exponent - splat_bits(1));
  const Vec half = hn::MulAdd(parts.excess, scale, scale - splat(0.5F));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25F), x, half + half);
}

HWY_INLINE Vec log(Vec x) {
  constexpr uint32_t kSqrtHalf = 0x3F3504F3;
  const auto is_small = x < splat(0x1p-126F);
  // x = 2^n * (1 + f), with 1 + f between the square roots of a half and of two.
  const Bits shifted = to_bits(hn::IfThenElse(is_small, x * splat(0x1p23F), x)) - splat_bits(kSqrtHalf);
  const Vec n = hn::ConvertTo(Tag(), hn::ShiftRight<23>(hn::BitCast(hn::RebindToSigned<Tag>(), shifted))) -
                hn::IfThenElseZero(is_small, splat(23.0F));
  const Vec f = from_bits((shifted & splat_bits(0x7FFFFF)) + splat_bits(kSqrtHalf)) - splat(1.0F);
  const Vec tail = polynomial(f, -0.5F, 0.333333313F, -0.250008225F, 0.200012505F, -0.166233167F, 0.142012626F,
                              -0.131601483F, 0.12764892F, -0.0763854906F);
  const Vec low = hn::MulAdd(f * f, tail, n * splat(internal::kLn2Low)) + f;
  const Vec positive = hn::IfThenElse(x < splat(INFINITY), hn::MulAdd(n, splat(internal::kLn2High), low), x);
  return hn::IfThenElse(x > splat(0.0F), positive, hn::IfThenElse(x == splat(0.0F), splat(-INFINITY), splat(NAN)));
}

HWY_INLINE Vec log1p(Vec x) {
  const Vec sum = x + splat(1.0F);
  // The first-order term puts back what the sum rounded away. It is NaN where the sum is zero or infinite.
  const Vec lost = (x - (sum - splat(1.0F))) / sum;
  return hn::CopySign(log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost), x);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec magnitude = at_most(hn::Abs(x), splat(10.0F));
  const auto parts = internal::split_exp(magnitude + magnitude);
  const Vec scale = internal::power_of_two(parts.exponent);
  const Vec grown = hn::MulAdd(parts.excess, scale, scale - splat(1.0F));
  return hn::CopySign(grown / (grown + splat(2.0F)), x);
}

/// 1 + exp(-x), which overflows a little early: at x = -88.4.
HWY_INLINE Vec inverse_sigmoid(Vec x) {
  const auto parts = internal::split_exp(at_most(at_least(hn::Neg(x), splat(-20.0F)), splat(89.0F)));
  return hn::MulAdd(parts.excess + splat(1.0F), internal::power_of_two(parts.exponent), splat(1.0F));
}

/// Results below 1e-38 may be zero.
HWY_INLINE Vec sigmoid(Vec x) { return splat(1.0F) / inverse_sigmoid(x); }

HWY_INLINE Vec erf(Vec x) {
  const Vec a = at_most(hn::Abs(x), splat(4.0F));
  const Vec excess =
      polynomial(a * a, 0.128379151F, -0.376125067F, 0.112819612F, -0.0267720912F, 0.00500147277F, -0.00060342683F);
  const Vec log_erfc =
      polynomial(a, -0.00170026033F, -1.12082398F, -0.649877667F, -0.091698207F, 0.0157699902F, -0.00127541146F);
  const Vec result =
      hn::IfThenElse(a < splat(0.875F), hn::MulAdd(excess, a, a), splat(1.0F) - exp_nonpositive(log_erfc));
  return hn::CopySign(result, x);
}

/// The standard normal distribution function, to an absolute error of 1e-7.
HWY_INLINE Vec normal_cdf(Vec x) {
  const Vec a = hn::Abs(x);
  const auto parts =
      internal::split_exp(a * polynomial(a, -0.797890842F, -0.318244457F, -0.0365645103F, 0.00516040204F,
                                         -0.000299318053F, -4.51269443e-05F, 1.00369289e-05F, -5.75429226e-07F));
  const Vec scale = internal::power_of_two(parts.exponent - splat_bits(1));
  const Vec tail = hn::IfThenZeroElse(a > splat(6.0F), hn::MulAdd(parts.excess, scale, scale));
  return hn::IfThenElse(x < splat(0.0F), tail, splat(1.0F) - tail);
}

HWY_INLINE Vec sin(Vec x) {
  const Vec rounded = hn::MulAdd(x, splat(0.318309886F), splat(internal::kRounder));
  const Vec result = internal::reduced_sin(x, rounded - splat(internal::kRounder), to_bits(rounded),
                                           [](float v) { return std::sin(v); });
  return hn::IfThenElse(x == splat(0.0F), x, result);
}

HWY_INLINE Vec cos(Vec x) {
  const Vec rounded = hn::MulAdd(x, splat(0.318309886F), splat(0.5F)) + splat(internal::kRounder);
  const Vec turns = rounded - splat(internal::kRounder) - splat(0.5F);
  return internal::reduced_sin(x, turns, to_bits(rounded), [](float v) { return std::cos(v); });
}

}  // namespace sorus::cpu::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
