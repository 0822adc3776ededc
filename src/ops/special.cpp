// Special functions. Those without a C++ declaration are reached by name, as `special.*`.
#include <cmath>
#include <numbers>

#include "core/check.h"
#include "ops/pointwise_op.h"
#include "ops/promotion.h"
#include "sorus/ops/copy.h"

namespace sorus {

using namespace pointwise;

namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

Tensor logit_gradient(At p) {
  const bool clamps = p.b.scalar().to_double() >= 0;
  const double low = clamps ? p.b.scalar().to_double() : 0;
  return where(logical_and(ge(p.x, low), le(p.x, 1 - low)), p.grad / (p.x * (1 - p.x)), clamps ? 0 : std::nan(""));
}

constexpr PointwiseOp kLogit = {Formula::logit, "LogitBackward", {{kA, logit_gradient}}};

Tensor xlog1py(const Operand& input, const Operand& other);

constexpr PointwiseOp kXlogy = {
    Formula::xlogy,
    "XlogyBackward",
    {{kA | kB,
      [](At p) { return where(logical_and(eq(p.a, 0), le(tensor_like(p.b, p.grad), 0)), 0, xlogy(p.grad, p.b)); }},
     {kA | kB, [](At p) { return p.grad * p.a / p.b; }}}};
constexpr PointwiseOp kXlog1py = {
    Formula::xlog1py,
    "Xlog1pyBackward",
    {{kA | kB,
      [](At p) { return where(logical_and(eq(p.a, 0), le(tensor_like(p.b, p.grad), -1)), 0, xlog1py(p.grad, p.b)); }},
     {kA | kB, [](At p) { return p.grad * p.a / (p.b + 1); }}}};
constexpr PointwiseOp kEntr = {Formula::entr, "EntrBackward", {{kA, [](At p) { return p.grad * (-1 - log(p.x)); }}}};

Tensor xlog1py(const Operand& input, const Operand& other) { return apply(kXlog1py, {input, other}); }

constexpr PointwiseOp kErf = {
    Formula::erf, "ErfBackward", {{kA, [](At p) { return p.grad * kErfSlope * exp(-square(p.x)); }}}};
constexpr PointwiseOp kErfc = {
    Formula::erfc, "ErfcBackward", {{kA, [](At p) { return p.grad * -kErfSlope * exp(-square(p.x)); }}}};
constexpr PointwiseOp kErfcx = {
    Formula::erfcx, "ErfcxBackward", {{kA | kResult, [](At p) { return p.grad * (2 * p.x * p.result - kErfSlope); }}}};
constexpr PointwiseOp kErfinv = {
    Formula::erfinv, "ErfinvBackward", {{kResult, [](At p) { return p.grad / kErfSlope * exp(square(p.result)); }}}};
constexpr PointwiseOp kNdtr = {
    Formula::ndtr, "NdtrBackward", {{kA, [](At p) { return p.grad * kNormalPeak * exp(-0.5 * square(p.x)); }}}};
constexpr PointwiseOp kLogNdtr = {
    Formula::log_ndtr,
    "LogNdtrBackward",
    {{kA | kResult, [](At p) { return p.grad * kNormalPeak * exp(-0.5 * square(p.x) - p.result); }}}};
constexpr PointwiseOp kNdtri = {Formula::ndtri,
                                "NdtriBackward",
                                {{kResult, [](At p) { return p.grad / kNormalPeak * exp(0.5 * square(p.result)); }}}};

Tensor zeta(const Operand& input, const Operand& other);

constexpr PointwiseOp kLgamma = {Formula::lgamma, "LgammaBackward", {{kA, [](At p) { return p.grad * digamma(p.x); }}}};
constexpr PointwiseOp kDigamma = {
    Formula::digamma, "DigammaBackward", {{kA, [](At p) { return p.grad * polygamma(1, p.x); }}}};
constexpr PointwiseOp kPolygamma = {Formula::polygamma,
                                    "PolygammaBackward",
                                    {{kA, [](At p) { return p.grad * polygamma(p.b.scalar().to_int() + 1, p.x); }}}};
constexpr PointwiseOp kZeta = {
    Formula::zeta,
    "ZetaBackward",
    {{}, {kA | kB, [](At p) { return -p.grad * p.a * zeta(tensor_like(p.a, p.grad) + 1, p.b); }}}};

Tensor zeta(const Operand& input, const Operand& other) { return apply(kZeta, {input, other}); }

Tensor multigammaln(const Tensor& input, int64_t p) {
  SORUS_CHECK(p >= 1, "mvlgamma: p must be at least 1, but is {}", p);
  const Tensor x = to(input, floating_dtype(input.dtype()));
  const auto order = static_cast<double>(p);
  Tensor sum = lgamma(x) + order * (order - 1) * std::log(kPi) / 4;
  for (int64_t i = 1; i < p; ++i) sum = sum + lgamma(x - static_cast<double>(i) / 2);
  return sum;
}

template <int kOrder, bool kScaled>
Tensor bessel_i(const Tensor& input);

/// I0' is I1, and I1' is I0 - I1 / x, which is a half at zero. The factor exp(-|x|) adds a term.
template <bool kScaled>
Tensor bessel_gradient(At p) {
  Tensor slope;
  if (p.b.scalar().to_int() == 0) {
    slope = bessel_i<1, kScaled>(p.x);
  } else {
    const Tensor is_zero = eq(p.x, 0);
    slope = where(is_zero, 0.5, bessel_i<0, kScaled>(p.x) - p.result / where(is_zero, 1, p.x));
  }
  return p.grad * (kScaled ? slope - sign(p.x) * p.result : slope);
}

template <bool kScaled>
constexpr PointwiseOp kBessel = {kScaled ? Formula::scaled_bessel_i : Formula::bessel_i,
                                 "BesselBackward",
                                 {{kA | kResult, bessel_gradient<kScaled>}}};

template <int kOrder, bool kScaled>
Tensor bessel_i(const Tensor& input) {
  return apply(kBessel<kScaled>, {input, parameter(kOrder)});
}

}  // namespace

Tensor logit(const Tensor& input, std::optional<double> eps) {
  return apply(kLogit, {input, parameter(eps && *eps >= 0 ? *eps : -kInfinity)});
}

Tensor xlogy(const Operand& input, const Operand& other) { return apply(kXlogy, {input, other}); }
Tensor erf(const Tensor& input) { return apply(kErf, {input}); }
Tensor erfc(const Tensor& input) { return apply(kErfc, {input}); }
Tensor erfinv(const Tensor& input) { return apply(kErfinv, {input}); }
Tensor lgamma(const Tensor& input) { return apply(kLgamma, {input}); }
Tensor digamma(const Tensor& input) { return apply(kDigamma, {input}); }

Tensor polygamma(int64_t n, const Tensor& input) {
  SORUS_CHECK(n >= 0 && n < INT32_MAX, "polygamma: the order {} is negative or too large", n);
  return apply(kPolygamma, {input, parameter(n)});
}

namespace {

const schema::Rows kRows = {
    {"logit|special.logit(input, eps=None)", kAllForms, logit},
    {"xlogy|special.xlogy(input, other)", kAllForms, xlogy},
    {"special.xlog1py(input, other)", kFunction | kOut, xlog1py},
    {"special.entr(input)", kFunction | kOut, unary<kEntr>},
    {"erf|special.erf(input)", kWithOut, erf},
    {"erf_(input)", kBothForms, unary_<kErf>},
    {"erfc|special.erfc(input)", kWithOut, erfc},
    {"erfc_(input)", kBothForms, unary_<kErfc>},
    {"special.erfcx(input)", kFunction | kOut, unary<kErfcx>},
    {"erfinv|special.erfinv(input)", kWithOut, erfinv},
    {"erfinv_(input)", kMethod, unary_<kErfinv>},
    {"special.ndtr(input)", kFunction | kOut, unary<kNdtr>},
    {"special.log_ndtr(input)", kFunction | kOut, unary<kLogNdtr>},
    {"special.ndtri(input)", kFunction | kOut, unary<kNdtri>},
    {"lgamma|special.gammaln(input)", kAllForms, lgamma},
    {"mvlgamma|special.multigammaln(input, p)", kAllForms, multigammaln},
    {"digamma|special.digamma|special.psi(input)", kAllForms, digamma},
    {"polygamma|special.polygamma(n, @input)", kAllForms, polygamma},
    {"special.zeta(input, other)", kFunction | kOut, zeta},
    {"i0|special.i0(input)", kAllForms, bessel_i<0, false>},
    {"special.i1(input)", kFunction | kOut, bessel_i<1, false>},
    {"special.i0e(input)", kFunction | kOut, bessel_i<0, true>},
    {"special.i1e(input)", kFunction | kOut, bessel_i<1, true>},
};

}  // namespace
}  // namespace sorus
