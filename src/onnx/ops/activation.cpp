#include "onnx/ops/activation.h"

#include <algorithm>
#include <cmath>

#include "onnx/ops/common.h"
#include "sorus/ops/activation.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/softmax.h"

namespace sorus::onnx {
namespace {

struct Function {
  std::string_view name;
  size_t num_parameters;
  double alpha;
  double beta;
  Tensor (*apply)(const Tensor& x, double alpha, double beta);
};

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) {
  if (static_cast<float>(alpha) == 1.0F / 6 && beta == 0.5) return hardsigmoid(x);
  return to(clamp(widened(x) * alpha + beta, 0, 1), x.dtype());
}

constexpr Function kFunctions[] = {
    {"Relu", 0, 0, 0, [](const Tensor& x, double, double) { return relu(x); }},
    {"Tanh", 0, 0, 0, [](const Tensor& x, double, double) { return tanh(x); }},
    {"Sigmoid", 0, 0, 0, [](const Tensor& x, double, double) { return sigmoid(x); }},
    {"Softsign", 0, 0, 0, [](const Tensor& x, double, double) { return softsign(x); }},
    // Above 40, the function equals its argument even in float64.
    {"Softplus", 0, 0, 0, [](const Tensor& x, double, double) { return softplus(x, 1, 40); }},
    {"LeakyRelu", 1, 0.01F, 0, [](const Tensor& x, double a, double) { return leaky_relu(x, a); }},
    {"ThresholdedRelu", 1, 1, 0, [](const Tensor& x, double a, double) { return where(gt(x, a), x, 0); }},
    {"Elu", 1, 1, 0, [](const Tensor& x, double a, double) { return elu(x, a); }},
    {"Celu", 1, 1, 0, [](const Tensor& x, double a, double) { return celu(x, a); }},
    {"HardSigmoid", 2, 0.2F, 0.5, hard_sigmoid},
    {"Affine", 2, 1, 0, [](const Tensor& x, double a, double b) { return x * a + b; }},
    {"ScaledTanh", 2, 1, 1, [](const Tensor& x, double a, double b) { return tanh(x * b) * a; }},
    {"Clip", 2, -INFINITY, INFINITY, [](const Tensor& x, double a, double b) { return clamp(x, a, b); }},
};

const Function& function_of(const Activation& activation) {
  for (const Function& function : kFunctions) {
    if (activation.is(function.name)) return function;
  }
  fail<NotImplementedError>("the activation '{}' is not supported", {activation.name});
}

/// The operator of the same name as a function.
void activate(Context& c) {
  const auto parameter = [&](std::string_view name) {
    return c.has_attribute(name) ? std::optional(c.float_attribute(name)) : std::nullopt;
  };
  c.output(Activation{c.node().op_type, parameter("alpha"), parameter("beta")}(real_input(c, 0)));
}

void selu_op(Context& c) {
  const Tensor& x = real_input(c, 0);
  const double alpha = c.float_attribute("alpha", 1.6732632F), gamma = c.float_attribute("gamma", 1.050701F);
  c.output(to(elu(widened(x), alpha) * gamma, x.dtype()));
}

void prelu_op(Context& c) {
  common_type(c);
  const Tensor &x = c.tensor(0), &slope = c.tensor(1);
  SORUS_EXPECT(is_broadcastable_to(slope.sizes(), x.sizes()), "a slope of shape {} does not broadcast to {}",
               slope.sizes(), x.sizes());
  c.output(where(lt(x, 0), x * slope, x));
}

void shrink(Context& c) {
  const Tensor& x = c.tensor(0);
  const Tensor wide = x.is_floating_point() ? widened(x) : to(x, DType::Float64);
  const double bias = c.float_attribute("bias", 0), lambd = c.float_attribute("lambd", 0.5);
  c.output(to(where(lt(wide, -lambd), wide + bias, where(gt(wide, lambd), wide - bias, 0)), x.dtype()));
}

Tensor swish(const Tensor& x, double alpha) { return alpha == 1 ? silu(x) : x * sigmoid(x * alpha); }

Tensor gelu_of(const NodeInfo& node, const Tensor& x) {
  return gelu(x, choice<GeluApproximation>(node, "approximate", {"none", "tanh"}));
}

/// Multiplies the activated first input by the second.
void output_gated(Context& c, const Tensor& gate) {
  common_type(c);
  expect_shape("B", c.tensor(1), gate.sizes());
  c.output(to(gate * widened(c.tensor(1)), c.tensor(0).dtype()));
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  if (x.numel() == 0) return zeros_like(x);
  return to(eq(argmax(x, axis, true), along(positions(x.size(axis), x), axis, x.dim())), x.dtype());
}

/// Before opset 13, these work on all dimensions from the axis on.
void normalise(Context& c, Tensor (*function)(const Tensor& x, int64_t axis)) {
  const Tensor& x = real_input(c, 0);
  const int64_t axis = axis_of(c.int_attribute("axis", c.opset() < 13 ? 1 : -1), x.dim());
  if (c.opset() >= 13 || axis == x.dim() - 1) return c.output(function(x, axis));
  c.output(reshape(function(flatten(x, axis), axis), x.sizes()));
}

void softmax_op(Context& c) {
  normalise(c, [](const Tensor& x, int64_t axis) { return softmax(x, axis); });
}

void log_softmax_op(Context& c) {
  normalise(c, [](const Tensor& x, int64_t axis) { return log_softmax(x, axis); });
}

template <GeluApproximation approximation>
void biased_gelu(Context& c) {
  common_type(c);
  c.output(gelu(plus(real_input(c, 0), c.optional_tensor(1)), approximation));
}

const Registration kRows({
    {"Relu", 6, {1}, "", [](Context& c) { c.output(relu(c.tensor(0))); }},
    {"Softsign", 1, {1}, "", activate},
    {"Softplus", 1, {1}, "", activate},
    {"LeakyRelu", 6, {1}, "alpha", activate},
    {"ThresholdedRelu", 10, {1}, "alpha", activate},
    {"Elu", 6, {1}, "alpha", activate},
    {"Celu", 12, {1}, "alpha", activate},
    {"HardSigmoid", 6, {1}, "alpha beta", activate},
    {"HardSwish", 14, {1}, "", [](Context& c) { c.output(hardswish(real_input(c, 0))); }},
    {"Mish", 18, {1}, "", [](Context& c) { c.output(mish(real_input(c, 0))); }},
    {"Selu", 6, {1}, "alpha gamma", selu_op},
    {"PRelu", 7, {2}, "", prelu_op},
    {"Shrink", 9, {1}, "bias lambd", shrink},
    {"Gelu", 20, {1}, "approximate", [](Context& c) { c.output(gelu_of(c, real_input(c, 0))); }},
    {"Swish", 24, {1}, "alpha", [](Context& c) { c.output(swish(real_input(c, 0), c.float_attribute("alpha", 1))); }},
    {"GeGLU", 29, {2}, "approximate", [](Context& c) { output_gated(c, gelu_of(c, widened(real_input(c, 0)))); }},
    {"SwiGLU",
     28,
     {2},
     "alpha",
     [](Context& c) { output_gated(c, swish(widened(real_input(c, 0)), c.float_attribute("alpha", 1))); }},
    {"Softmax", 1, {1}, "axis", softmax_op},
    {"LogSoftmax", 1, {1}, "axis", log_softmax_op},
    {"Hardmax", 1, {1}, "axis", [](Context& c) { normalise(c, hardmax); }},

    {"Gelu", 1, {1}, "", biased_gelu<GeluApproximation::None>, {.domain = kMicrosoft}},
    {"BiasGelu", 1, {2}, "", biased_gelu<GeluApproximation::None>, {.domain = kMicrosoft}},
    {"FastGelu", 1, {1, 2}, "", biased_gelu<GeluApproximation::Tanh>, {.domain = kMicrosoft}},
    {"QuickGelu",
     1,
     {1},
     "alpha",
     [](Context& c) { c.output(swish(real_input(c, 0), c.float_attribute("alpha", 1.702F))); },
     {.domain = kMicrosoft}},
});

}  // namespace

size_t Activation::num_parameters() const { return function_of(*this).num_parameters; }

/// Exporters differ in their capitals.
bool Activation::is(std::string_view other) const {
  return std::equal(name.begin(), name.end(), other.begin(), other.end(),
                    [](char a, char b) { return (a | 0x20) == (b | 0x20); });
}

Tensor Activation::operator()(const Tensor& x) const {
  const Function& function = function_of(*this);
  return function.apply(x, alpha.value_or(function.alpha), beta.value_or(function.beta));
}

}  // namespace sorus::onnx
