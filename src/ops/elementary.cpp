// Rounding, powers, logarithms and trigonometry.
#include <cmath>
#include <numbers>

#include "core/check.h"
#include "ops/pointwise_op.h"
#include "sorus/ops/copy.h"

namespace sorus {

using namespace pointwise;

namespace {

constexpr PointwiseOp kFloor = {Formula::floor, "FloorBackward", {kZero}};
constexpr PointwiseOp kCeil = {Formula::ceil, "CeilBackward", {kZero}};
constexpr PointwiseOp kTrunc = {Formula::trunc, "TruncBackward", {kZero}};
constexpr PointwiseOp kRound = {Formula::round, "RoundBackward", {kZero}};
constexpr PointwiseOp kRoundDecimals = {Formula::round_decimals, "RoundBackward", {kZero}};
constexpr PointwiseOp kFrac = {Formula::frac, "FracBackward", {kOne}};
constexpr PointwiseOp kSign = {Formula::sign, "SignBackward", {kZero}};
constexpr PointwiseOp kAngle = {Formula::angle, "AngleBackward", {kZero}};
constexpr PointwiseOp kFrexpExponent = {Formula::frexp_exponent};
constexpr PointwiseOp kCopysign = {Formula::copysign,
                                   "CopysignBackward",
                                   {{kA | kResult, [](At p) { return p.grad * (sign(p.x) * sign(p.result)); }}, kZero}};
constexpr PointwiseOp kNextafter = {
    Formula::nextafter, "NextafterBackward", {{kA | kB, [](At p) { return where(ne(p.a, p.b), p.grad, 0); }}, kZero}};

constexpr PointwiseOp kSqrt = {
    Formula::sqrt, "SqrtBackward", {{kResult, [](At p) { return p.grad / (2 * p.result); }}}};
constexpr PointwiseOp kRsqrt = {
    Formula::rsqrt, "RsqrtBackward", {{kResult, [](At p) { return -0.5 * p.grad * pow(p.result, 3); }}}};
constexpr PointwiseOp kExp = {Formula::exp, "ExpBackward", {{kResult, [](At p) { return p.grad * p.result; }}}};
constexpr PointwiseOp kExp2 = {
    Formula::exp2, "Exp2Backward", {{kResult, [](At p) { return p.grad * p.result * kLn2; }}}};
constexpr PointwiseOp kExpm1 = {
    Formula::expm1, "Expm1Backward", {{kResult, [](At p) { return p.grad * (p.result + 1); }}}};
constexpr PointwiseOp kLog = {Formula::log, "LogBackward", {{kA, [](At p) { return p.grad / p.x; }}}};
constexpr PointwiseOp kLog2 = {Formula::log2, "Log2Backward", {{kA, [](At p) { return p.grad / (p.x * kLn2); }}}};
constexpr PointwiseOp kLog10 = {
    Formula::log10, "Log10Backward", {{kA, [](At p) { return p.grad / (p.x * std::numbers::ln10); }}}};
constexpr PointwiseOp kLog1p = {Formula::log1p, "Log1pBackward", {{kA, [](At p) { return p.grad / (p.x + 1); }}}};
constexpr PointwiseOp kLogaddexp = {Formula::logaddexp,
                                    "LogaddexpBackward",
                                    {{kA | kB, [](At p) { return p.grad * sigmoid(p.a - p.b); }},
                                     {kA | kB, [](At p) { return p.grad * sigmoid(p.b - p.a); }}}};
constexpr PointwiseOp kLogaddexp2 = {Formula::logaddexp2,
                                     "Logaddexp2Backward",
                                     {{kA | kB, [](At p) { return p.grad * sigmoid((p.a - p.b) * kLn2); }},
                                      {kA | kB, [](At p) { return p.grad * sigmoid((p.b - p.a) * kLn2); }}}};
constexpr PointwiseOp kLdexp = {
    Formula::ldexp,
    "LdexpBackward",
    {{kB, [](At p) { return ldexp(p.grad, p.b.tensor()); }}, {kResult, [](At p) { return p.grad * p.result * kLn2; }}}};
constexpr PointwiseOp kHypot = {Formula::hypot,
                                "HypotBackward",
                                {{kA | kResult, [](At p) { return p.grad * (p.a / p.result); }},
                                 {kB | kResult, [](At p) { return p.grad * (p.b / p.result); }}}};

/// The gradient over the squared distance from the origin, and zero there.
Tensor over_squared_radius(At p) {
  const Tensor squared = p.a * p.a + p.b * p.b;
  return p.grad * where(eq(squared, 0), 0, reciprocal(squared));
}

constexpr PointwiseOp kSin = {Formula::sin, "SinBackward", {{kA, [](At p) { return p.grad * cos(p.x); }}}};
constexpr PointwiseOp kCos = {Formula::cos, "CosBackward", {{kA, [](At p) { return p.grad * -sin(p.x); }}}};
constexpr PointwiseOp kTan = {
    Formula::tan, "TanBackward", {{kResult, [](At p) { return p.grad * (1 + square(p.result)); }}}};
constexpr PointwiseOp kAsin = {
    Formula::asin, "AsinBackward", {{kA, [](At p) { return p.grad * rsqrt(1 - square(p.x)); }}}};
constexpr PointwiseOp kAcos = {
    Formula::acos, "AcosBackward", {{kA, [](At p) { return p.grad * -rsqrt(1 - square(p.x)); }}}};
constexpr PointwiseOp kAtan = {Formula::atan, "AtanBackward", {{kA, [](At p) { return p.grad / (1 + square(p.x)); }}}};
constexpr PointwiseOp kAtan2 = {Formula::atan2,
                                "Atan2Backward",
                                {{kA | kB, [](At p) { return over_squared_radius(p) * p.b; }},
                                 {kA | kB, [](At p) { return -over_squared_radius(p) * p.a; }}}};
constexpr PointwiseOp kSinh = {Formula::sinh, "SinhBackward", {{kA, [](At p) { return p.grad * cosh(p.x); }}}};
constexpr PointwiseOp kCosh = {Formula::cosh, "CoshBackward", {{kA, [](At p) { return p.grad * sinh(p.x); }}}};
constexpr PointwiseOp kAsinh = {
    Formula::asinh, "AsinhBackward", {{kA, [](At p) { return p.grad * rsqrt(square(p.x) + 1); }}}};
constexpr PointwiseOp kAcosh = {
    Formula::acosh, "AcoshBackward", {{kA, [](At p) { return p.grad * rsqrt(square(p.x) - 1); }}}};
constexpr PointwiseOp kAtanh = {
    Formula::atanh, "AtanhBackward", {{kA, [](At p) { return p.grad / (1 - square(p.x)); }}}};

Tensor sinc_gradient(At p) {
  // At zero the quotient is replaced by the first term of its series, which also has the right derivative.
  const Tensor is_zero = eq(p.x, 0);
  const Tensor x = where(is_zero, 1, p.x);
  return p.grad * where(is_zero, p.x * (-kPi * kPi / 3), (cos(kPi * x) - sinc(x)) / x);
}

constexpr PointwiseOp kSinc = {Formula::sinc, "SincBackward", {{kA, sinc_gradient}}};

template <bool kWrites>
Tensor round_to(const Tensor& input, int64_t decimals) {
  if (decimals == 0) return apply(kRound, {input}, kWrites);
  const double power = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return apply(kRoundDecimals, {input, parameter(decimals > 0 ? power : 1), parameter(decimals > 0 ? 1 : power)},
               kWrites);
}

}  // namespace

Tensor floor(const Tensor& input) { return apply(kFloor, {input}); }
Tensor ceil(const Tensor& input) { return apply(kCeil, {input}); }
Tensor trunc(const Tensor& input) { return apply(kTrunc, {input}); }
Tensor round(const Tensor& input, int64_t decimals) { return round_to<false>(input, decimals); }
Tensor frac(const Tensor& input) { return apply(kFrac, {input}); }
Tensor sign(const Tensor& input) { return apply(kSign, {input}); }
Tensor copysign(const Tensor& input, const Operand& other) { return apply(kCopysign, {input, other}); }

Tensor nextafter(const Tensor& input, const Tensor& other) {
  const DType dtype = result_type(input, other);
  const int digits = dtype == DType::Float64 ? 53 : dtype == DType::Float32 ? 24 : dtype == DType::Float16 ? 11 : 8;
  const int max_exponent = dtype == DType::Float64 ? 1023 : dtype == DType::Float16 ? 15 : 127;
  return apply(kNextafter, {to(input, dtype), to(other, dtype), parameter(digits), parameter(max_exponent)});
}

Tensor sqrt(const Tensor& input) { return apply(kSqrt, {input}); }
Tensor rsqrt(const Tensor& input) { return apply(kRsqrt, {input}); }
Tensor exp(const Tensor& input) { return apply(kExp, {input}); }
Tensor exp2(const Tensor& input) { return apply(kExp2, {input}); }
Tensor expm1(const Tensor& input) { return apply(kExpm1, {input}); }
Tensor log(const Tensor& input) { return apply(kLog, {input}); }
Tensor log2(const Tensor& input) { return apply(kLog2, {input}); }
Tensor log10(const Tensor& input) { return apply(kLog10, {input}); }
Tensor log1p(const Tensor& input) { return apply(kLog1p, {input}); }
Tensor logaddexp(const Tensor& input, const Tensor& other) { return apply(kLogaddexp, {input, other}); }
Tensor logaddexp2(const Tensor& input, const Tensor& other) { return apply(kLogaddexp2, {input, other}); }
Tensor ldexp(const Tensor& input, const Tensor& other) { return apply(kLdexp, {input, other}); }
Tensor hypot(const Tensor& input, const Tensor& other) { return apply(kHypot, {input, other}); }

Tensor sin(const Tensor& input) { return apply(kSin, {input}); }
Tensor cos(const Tensor& input) { return apply(kCos, {input}); }
Tensor tan(const Tensor& input) { return apply(kTan, {input}); }
Tensor asin(const Tensor& input) { return apply(kAsin, {input}); }
Tensor acos(const Tensor& input) { return apply(kAcos, {input}); }
Tensor atan(const Tensor& input) { return apply(kAtan, {input}); }
Tensor atan2(const Tensor& input, const Tensor& other) { return apply(kAtan2, {input, other}); }
Tensor sinh(const Tensor& input) { return apply(kSinh, {input}); }
Tensor cosh(const Tensor& input) { return apply(kCosh, {input}); }
Tensor asinh(const Tensor& input) { return apply(kAsinh, {input}); }
Tensor acosh(const Tensor& input) { return apply(kAcosh, {input}); }
Tensor atanh(const Tensor& input) { return apply(kAtanh, {input}); }
Tensor sinc(const Tensor& input) { return apply(kSinc, {input}); }
Tensor deg2rad(const Tensor& input) { return input * (kPi / 180); }
Tensor rad2deg(const Tensor& input) { return input * (180 / kPi); }

namespace {

std::pair<Tensor, Tensor> split_exponent(const Tensor& input) {
  const Tensor exponent = to(apply(kFrexpExponent, {input}), DType::Int32);
  return {ldexp(input, -exponent), exponent};
}

const schema::Rows kRows = {
    {"floor(input)", kWithOut, floor},
    {"floor_(input)", kBothForms, unary_<kFloor>},
    {"ceil(input)", kWithOut, ceil},
    {"ceil_(input)", kBothForms, unary_<kCeil>},
    {"trunc|fix(input)", kWithOut, trunc},
    {"trunc_|fix_(input)", kBothForms, unary_<kTrunc>},
    {"round|special.round(input, *, decimals=0)", kWithOut, round},
    {"round_(input, *, decimals=0)", kBothForms, round_to<true>},
    {"frac(input)", kWithOut, frac},
    {"frac_(input)", kBothForms, unary_<kFrac>},
    {"sign|sgn(input)", kWithOut, sign},
    {"sign_|sgn_(input)", kMethod, unary_<kSign>},
    {"angle(input)", kWithOut, unary<kAngle>},
    {"copysign(input, other)", kAllForms, copysign},
    {"nextafter(input, other)", kAllForms, nextafter},
    {"frexp(input) -> (mantissa, exponent)", kWithOut, split_exponent},
    {"sqrt(input)", kWithOut, sqrt},
    {"sqrt_(input)", kBothForms, unary_<kSqrt>},
    {"rsqrt(input)", kWithOut, rsqrt},
    {"rsqrt_(input)", kBothForms, unary_<kRsqrt>},
    {"exp(input)", kWithOut, exp},
    {"exp_(input)", kBothForms, unary_<kExp>},
    {"exp2|special.exp2(input)", kWithOut, exp2},
    {"exp2_(input)", kBothForms, unary_<kExp2>},
    {"expm1|special.expm1(input)", kWithOut, expm1},
    {"expm1_(input)", kBothForms, unary_<kExpm1>},
    {"log(input)", kWithOut, log},
    {"log_(input)", kBothForms, unary_<kLog>},
    {"log2(input)", kWithOut, log2},
    {"log2_(input)", kBothForms, unary_<kLog2>},
    {"log10(input)", kWithOut, log10},
    {"log10_(input)", kBothForms, unary_<kLog10>},
    {"log1p|special.log1p(input)", kWithOut, log1p},
    {"log1p_(input)", kBothForms, unary_<kLog1p>},
    {"logaddexp(input, other)", kWithOut, logaddexp},
    {"logaddexp2(input, other)", kWithOut, logaddexp2},
    {"ldexp(input, other)", kAllForms, ldexp},
    {"hypot(input, other)", kAllForms, hypot},
    {"sin(input)", kWithOut, sin},
    {"sin_(input)", kBothForms, unary_<kSin>},
    {"cos(input)", kWithOut, cos},
    {"cos_(input)", kBothForms, unary_<kCos>},
    {"tan(input)", kWithOut, tan},
    {"tan_(input)", kBothForms, unary_<kTan>},
    {"asin|arcsin(input)", kWithOut, asin},
    {"asin_|arcsin_(input)", kBothForms, unary_<kAsin>},
    {"acos|arccos(input)", kWithOut, acos},
    {"acos_|arccos_(input)", kBothForms, unary_<kAcos>},
    {"atan|arctan(input)", kWithOut, atan},
    {"atan_|arctan_(input)", kBothForms, unary_<kAtan>},
    {"atan2|arctan2(input, other)", kAllForms, atan2},
    {"sinh(input)", kWithOut, sinh},
    {"sinh_(input)", kBothForms, unary_<kSinh>},
    {"cosh(input)", kWithOut, cosh},
    {"cosh_(input)", kBothForms, unary_<kCosh>},
    {"asinh|arcsinh(input)", kWithOut, asinh},
    {"asinh_|arcsinh_(input)", kBothForms, unary_<kAsinh>},
    {"acosh|arccosh(input)", kWithOut, acosh},
    {"acosh_|arccosh_(input)", kBothForms, unary_<kAcosh>},
    {"atanh|arctanh(input)", kWithOut, atanh},
    {"atanh_|arctanh_(input)", kBothForms, unary_<kAtanh>},
    {"sinc|special.sinc(input)", kWithOut, sinc},
    {"sinc_(input)", kBothForms, unary_<kSinc>},
    {"deg2rad(input)", kAllForms, deg2rad},
    {"rad2deg(input)", kAllForms, rad2deg},
};

}  // namespace
}  // namespace sorus
