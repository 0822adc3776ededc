#include "sorus/ops/activation.h"

#include "core/check.h"
#include "core/element.h"
#include "core/layout.h"
#include "ops/autocast.h"
#include "ops/pointwise_op.h"
#include "sorus/ops/view.h"

namespace sorus {

using namespace pointwise;

namespace {

/// The fused gradient of an activation. It is `b` times a slope that depends on the other operands, so its own
/// derivative by `b` is the same formula, and by `a` it is `b` times `kCurvature`.
template <Formula kFormula, Tensor (*kCurvature)(At) = nullptr>
struct FusedGradient {
  static Tensor of(const Tensor& saved, const Tensor& grad, const Operand& c = 0, const Operand& d = 0) {
    const Argument arguments[] = {saved, grad, parameter(c), parameter(d)};
    return apply(kOp, ListView<Argument>(arguments, prim::info(kFormula).arity));
  }

  static Tensor by_saved(At p) {
    if constexpr (kCurvature == nullptr) {
      return zero_gradient(p);
    } else {
      return p.grad * p.b * kCurvature(p);
    }
  }
  static Tensor by_grad(At p) { return of(p.x, p.grad, p.c, p.d); }
  /// Only PReLU has a third operand with a gradient: its slope below zero.
  static Tensor by_slope(At p) { return where(gt(p.x, 0), 0, p.grad * p.b); }

  static constexpr PointwiseOp kOp = {
      kFormula, "ActivationBackwardBackward", {{kA | kB, by_saved}, {kA | kC, by_grad}, {kA | kB, by_slope}}};
};

Tensor sigmoid_curvature(At p) { return 1 - 2 * p.x; }
Tensor tanh_curvature(At p) { return -2 * p.x; }
Tensor hardswish_curvature(At p) { return where(lt(abs(p.x), 3), tensor_like(1.0 / 3, p.x), 0); }

Tensor gelu_curvature(At p) {
  const Tensor squared = square(p.x);
  return kNormalPeak * exp(-0.5 * squared) * (2 - squared);
}

Tensor gelu_tanh_curvature(At p) {
  const Tensor squared = square(p.x);
  const Tensor s = sigmoid(p.x * (kGeluLinear + kGeluCubic * squared));
  const Tensor inner_slope = kGeluLinear + 3 * kGeluCubic * squared;
  return s * (1 - s) * (2 * inner_slope + 6 * kGeluCubic * squared + p.x * square(inner_slope) * (1 - 2 * s));
}

Tensor silu_curvature(At p) {
  const Tensor s = sigmoid(p.x);
  return s * (1 - s) * (2 + p.x * (1 - 2 * s));
}

using SigmoidGradient = FusedGradient<Formula::sigmoid_backward, sigmoid_curvature>;
using TanhGradient = FusedGradient<Formula::tanh_backward, tanh_curvature>;
using ThresholdGradient = FusedGradient<Formula::threshold_backward>;
using LeakyReluGradient = FusedGradient<Formula::leaky_relu_backward>;
using HardtanhGradient = FusedGradient<Formula::hardtanh_backward>;
using HardswishGradient = FusedGradient<Formula::hardswish_backward, hardswish_curvature>;
using GeluGradient = FusedGradient<Formula::gelu_backward, gelu_curvature>;
using GeluTanhGradient = FusedGradient<Formula::gelu_tanh_backward, gelu_tanh_curvature>;
using SiluGradient = FusedGradient<Formula::silu_backward, silu_curvature>;

Tensor elu_gradient(At p) {
  const Tensor is_positive = gt(p.x, 0);
  // The positive side is kept out of the exponential, whose overflow would spoil higher orders.
  const Tensor below = exp(where(is_positive, 0, p.x) * p.d) * (p.b.scalar().to_double() * p.d.scalar().to_double());
  return p.grad * where(is_positive, p.c, below);
}

Tensor mish_gradient(At p) {
  const Tensor t = tanh(softplus(p.x));
  return p.grad * (t + TanhGradient::of(t, p.x * sigmoid(p.x)));
}

Tensor softplus_gradient(At p) {
  const Tensor scaled = p.x * p.b;
  return where(gt(scaled, p.c), p.grad, p.grad * sigmoid(scaled));
}

constexpr Derivative kOutsideLambda = {kA, [](At p) { return where(le(abs(p.x), p.b), 0, p.grad); }};

constexpr PointwiseOp kSigmoid = {
    Formula::sigmoid, "SigmoidBackward", {{kResult, [](At p) { return SigmoidGradient::of(p.result, p.grad); }}}};
constexpr PointwiseOp kTanh = {
    Formula::tanh, "TanhBackward", {{kResult, [](At p) { return TanhGradient::of(p.result, p.grad); }}}};
constexpr PointwiseOp kRelu = {
    Formula::relu, "ReluBackward", {{kResult, [](At p) { return ThresholdGradient::of(p.result, p.grad, 0); }}}};
constexpr PointwiseOp kThreshold = {
    Formula::threshold, "ThresholdBackward", {{kA, [](At p) { return ThresholdGradient::of(p.x, p.grad, p.b); }}}};
constexpr PointwiseOp kLeakyRelu = {Formula::leaky_relu,
                                    "LeakyReluBackward",
                                    {{kA | kB, [](At p) { return LeakyReluGradient::of(p.x, p.grad, p.b); }},
                                     {kA, [](At p) { return where(gt(p.x, 0), 0, p.x * p.grad); }}}};
constexpr PointwiseOp kHardtanh = {
    Formula::clamp, "HardtanhBackward", {{kA, [](At p) { return HardtanhGradient::of(p.x, p.grad, p.b, p.c); }}}};
constexpr PointwiseOp kHardsigmoid = {Formula::hardsigmoid,
                                      "HardsigmoidBackward",
                                      {{kA, [](At p) { return HardtanhGradient::of(p.x, p.grad / 6, -3, 3); }}}};
constexpr PointwiseOp kHardswish = {
    Formula::hardswish, "HardswishBackward", {{kA, [](At p) { return HardswishGradient::of(p.x, p.grad); }}}};
constexpr PointwiseOp kGelu = {
    Formula::gelu, "GeluBackward", {{kA, [](At p) { return GeluGradient::of(p.x, p.grad); }}}};
constexpr PointwiseOp kGeluTanh = {
    Formula::gelu_tanh, "GeluBackward", {{kA, [](At p) { return GeluTanhGradient::of(p.x, p.grad); }}}};
constexpr PointwiseOp kSilu = {
    Formula::silu, "SiluBackward", {{kA, [](At p) { return SiluGradient::of(p.x, p.grad); }}}};
constexpr PointwiseOp kElu = {Formula::elu, "EluBackward", {{kA, elu_gradient}}};
constexpr PointwiseOp kMish = {Formula::mish, "MishBackward", {{kA, mish_gradient}}};
constexpr PointwiseOp kSoftplus = {Formula::softplus, "SoftplusBackward", {{kA, softplus_gradient}}};
constexpr PointwiseOp kSoftsign = {
    Formula::softsign, "SoftsignBackward", {{kA, [](At p) { return p.grad / square(1 + abs(p.x)); }}}};
constexpr PointwiseOp kLogsigmoid = {
    Formula::logsigmoid, "LogSigmoidBackward", {{kA, [](At p) { return p.grad * sigmoid(-p.x); }}}};
constexpr PointwiseOp kHardshrink = {Formula::hardshrink, "HardshrinkBackward", {kOutsideLambda}};
constexpr PointwiseOp kSoftshrink = {Formula::softshrink, "SoftshrinkBackward", {kOutsideLambda}};

// The activations with Python's `inplace` argument.

template <const PointwiseOp& kOp>
Tensor activate(const Tensor& input, bool inplace) {
  return apply(kOp, {input}, inplace);
}

Tensor run_threshold(const Tensor& input, Scalar threshold, Scalar value, bool inplace) {
  check_representable("threshold", threshold, input.is_floating_point() ? DType::Float64 : input.dtype());
  check_representable("threshold", value, input.dtype());
  return apply(kThreshold, {input, parameter(threshold), parameter(value)}, inplace);
}

Tensor run_leaky_relu(const Tensor& input, double negative_slope, bool inplace) {
  return apply(kLeakyRelu, {input, parameter(negative_slope)}, inplace);
}

Tensor run_hardtanh(const Tensor& input, Scalar min_val, Scalar max_val, bool inplace) {
  SORUS_CHECK_AS(ValueError, !(min_val.to_double() > max_val.to_double()),
                 "hardtanh: min_val {} cannot be greater than max_val {}", min_val, max_val);
  if (!input.is_floating_point()) {
    SORUS_CHECK(input.dtype() != DType::UInt8 || min_val.to_int() >= 0, "hardtanh: uint8 has no limit {}", min_val);
    for (const Scalar limit : {min_val, max_val}) check_representable("hardtanh", limit, input.dtype());
  }
  return apply(kHardtanh, {input, parameter(min_val), parameter(max_val)}, inplace);
}

Tensor run_relu6(const Tensor& input, bool inplace) { return run_hardtanh(input, 0, 6, inplace); }

Tensor run_elu(const Tensor& input, double alpha, bool inplace) {
  return apply(kElu, {input, parameter(alpha), parameter(1), parameter(1)}, inplace);
}

Tensor run_selu(const Tensor& input, bool inplace) {
  constexpr double kAlpha = 1.6732632423543772, kScale = 1.0507009873554805;
  return apply(kElu, {input, parameter(kAlpha * kScale), parameter(kScale), parameter(1)}, inplace);
}

Tensor run_celu(const Tensor& input, double alpha, bool inplace) {
  SORUS_CHECK(alpha != 0, "celu: ZeroDivisionError: alpha cannot be 0");
  return apply(kElu, {input, parameter(alpha), parameter(1), parameter(1 / alpha)}, inplace);
}

}  // namespace

Tensor sigmoid(const Tensor& input) { return apply(kSigmoid, {input}); }
Tensor tanh(const Tensor& input) { return apply(kTanh, {input}); }
Tensor relu(const Tensor& input) { return apply(kRelu, {input}); }
const Tensor& relu_(const Tensor& target) { return apply_(kRelu, {target}); }
Tensor relu6(const Tensor& input) { return run_relu6(input, false); }
Tensor leaky_relu(const Tensor& input, double negative_slope) { return run_leaky_relu(input, negative_slope, false); }
Tensor elu(const Tensor& input, double alpha) { return run_elu(input, alpha, false); }
Tensor selu(const Tensor& input) { return run_selu(input, false); }
Tensor celu(const Tensor& input, double alpha) { return run_celu(input, alpha, false); }
Tensor silu(const Tensor& input) { return apply(kSilu, {input}); }
Tensor mish(const Tensor& input) { return apply(kMish, {input}); }
Tensor softsign(const Tensor& input) { return apply(kSoftsign, {input}); }
Tensor logsigmoid(const Tensor& input) { return apply(kLogsigmoid, {input}); }
Tensor hardtanh(const Tensor& input, Scalar min_val, Scalar max_val) {
  return run_hardtanh(input, min_val, max_val, false);
}
Tensor hardsigmoid(const Tensor& input) { return apply(kHardsigmoid, {input}); }
Tensor hardswish(const Tensor& input) { return apply(kHardswish, {input}); }
Tensor hardshrink(const Tensor& input, double lambd) { return apply(kHardshrink, {input, parameter(lambd)}); }
Tensor tanhshrink(const Tensor& input) { return input - tanh(input); }
Tensor threshold(const Tensor& input, Scalar threshold, Scalar value) {
  return run_threshold(input, threshold, value, false);
}

Tensor gelu(const Tensor& input, GeluApproximation approximate) {
  return apply(approximate == GeluApproximation::Tanh ? kGeluTanh : kGelu, {input});
}

Tensor softplus(const Tensor& input, double beta, double threshold) {
  return apply(kSoftplus, {input, parameter(beta), parameter(threshold)});
}

Tensor softshrink(const Tensor& input, double lambd) {
  SORUS_CHECK(lambd >= 0, "softshrink: lambd must not be negative, but is {}", lambd);
  return apply(kSoftshrink, {input, parameter(lambd)});
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  const Tensor x = autocast_narrow(input), slopes = autocast_narrow(weight);
  SORUS_CHECK(x.dtype() == slopes.dtype(), "prelu: the input is {} but the weight is {}", x.dtype(), slopes.dtype());
  const int64_t channels = x.dim() > 1 ? x.size(1) : 1;
  SORUS_CHECK(slopes.dim() <= 1 && (slopes.numel() == 1 || slopes.numel() == channels),
              "prelu: the weight has shape {}, but needs one element, or one for each of the input's {} channels",
              slopes.sizes(), channels);
  Shape sizes(x.dim(), 1);
  if (x.dim() > 1) sizes[1] = slopes.numel();
  return apply(kLeakyRelu, {x, reshape(slopes, sizes)});
}

Tensor glu(const Tensor& input, int64_t dim) {
  SORUS_CHECK(input.dim() > 0, "glu: a 0-d tensor cannot be halved");
  const int64_t size = input.size(wrap_dim("glu", dim, input.dim()));
  SORUS_CHECK(size % 2 == 0, "glu: dimension {} must be even to be halved, but has size {}", dim, size);
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "glu: not implemented for {}", input.dtype());
  const std::vector<Tensor> halves = chunk(input, 2, dim);
  return halves[0] * sigmoid(halves[1]);
}

namespace {

Tensor gelu_by_name(const Tensor& input, std::string_view approximate) {
  SORUS_CHECK(approximate == "none" || approximate == "tanh", "gelu: approximate must be 'none' or 'tanh', not '{}'",
              approximate);
  return gelu(input, approximate == "tanh" ? GeluApproximation::Tanh : GeluApproximation::None);
}

const schema::Rows kRows = {
    {"sigmoid|special.expit|nn.functional.sigmoid(input)", kWithOut, sigmoid},
    {"sigmoid_(input)", kBothForms, unary_<kSigmoid>},
    {"tanh|nn.functional.tanh(input)", kWithOut, tanh},
    {"tanh_(input)", kBothForms, unary_<kTanh>},
    {"relu(input)", kBothForms, relu},
    {"relu_|nn.functional.relu_(input)", kBothForms, relu_},
    {"nn.functional.relu(input, inplace=False)", kFunction, activate<kRelu>},
    {"nn.functional.relu6(input, inplace=False)", kFunction, run_relu6},
    {"nn.functional.leaky_relu(input, negative_slope=0.01, inplace=False)", kFunction, run_leaky_relu},
    {"nn.functional.leaky_relu_(input, negative_slope=0.01)", kFunction,
     +[](const Tensor& target, double slope) { return run_leaky_relu(target, slope, true); }},
    {"prelu|nn.functional.prelu(input, weight)", kBothForms, prelu},
    {"nn.functional.elu(input, alpha=1.0, inplace=False)", kFunction, run_elu},
    {"nn.functional.elu_(input, alpha=1.0)", kFunction,
     +[](const Tensor& target, double alpha) { return run_elu(target, alpha, true); }},
    {"selu(input)", kFunction, selu},
    {"nn.functional.selu(input, inplace=False)", kFunction, run_selu},
    {"selu_|nn.functional.selu_(input)", kFunction, +[](const Tensor& target) { return run_selu(target, true); }},
    {"celu(input, alpha=1.0)", kFunction, celu},
    {"nn.functional.celu(input, alpha=1.0, inplace=False)", kFunction, run_celu},
    {"celu_|nn.functional.celu_(input, alpha=1.0)", kFunction,
     +[](const Tensor& target, double alpha) { return run_celu(target, alpha, true); }},
    {"nn.functional.gelu(input, approximate='none')", kFunction, gelu_by_name},
    {"nn.functional.silu(input, inplace=False)", kFunction, activate<kSilu>},
    {"nn.functional.mish(input, inplace=False)", kFunction, activate<kMish>},
    {"nn.functional.softplus(input, beta=1.0, threshold=20.0)", kFunction, softplus},
    {"nn.functional.softsign(input)", kFunction, softsign},
    {"nn.functional.logsigmoid(input)", kFunction, logsigmoid},
    {"nn.functional.hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False)", kFunction, run_hardtanh},
    {"nn.functional.hardtanh_(input, min_val=-1.0, max_val=1.0)", kFunction,
     +[](const Tensor& target, Scalar min_val, Scalar max_val) {
       return run_hardtanh(target, min_val, max_val, true);
     }},
    {"nn.functional.hardsigmoid(input, inplace=False)", kFunction, activate<kHardsigmoid>},
    {"nn.functional.hardswish(input, inplace=False)", kFunction, activate<kHardswish>},
    {"hardshrink|nn.functional.hardshrink(input, lambd=0.5)", kBothForms, hardshrink},
    {"nn.functional.softshrink(input, lambd=0.5)", kFunction, softshrink},
    {"nn.functional.tanhshrink(input)", kFunction, tanhshrink},
    {"threshold(input, threshold, value)", kFunction, threshold},
    {"nn.functional.threshold(input, threshold, value, inplace=False)", kFunction, run_threshold},
    {"threshold_|nn.functional.threshold_(input, threshold, value)", kFunction,
     +[](const Tensor& target, Scalar limit, Scalar value) { return run_threshold(target, limit, value, true); }},
    {"nn.functional.glu(input, dim=-1)", kFunction, glu},
};

}  // namespace
}  // namespace sorus
