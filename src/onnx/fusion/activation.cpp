// GELU, exact or by tanh, and SiLU, however their products are grouped.
#include "sorus/ops/activation.h"

#include <algorithm>
#include <numbers>

#include "onnx/fusion/match.h"
#include "sorus/ops/pointwise.h"

namespace sorus::onnx {
namespace {

bool is_power(const Product& product, Slot x, size_t count) { return product.factors == std::vector<Slot>(count, x); }

/// `x + coefficient * x^3`.
struct Cubic {
  Coefficient coefficient;
  /// Set if the cube is a Pow.
  Slot exponent = kNoSlot;
};

std::optional<Cubic> take_cubic(Match& match, Slot slot, Slot x) {
  const Step* sum = match.take_sole_producer(slot, "Add");
  if (!sum || std::ranges::count(sum->inputs, x) != 1) return std::nullopt;
  const Product term = match.take_product(other_input(*sum, x));
  if (is_power(term, x, 3)) return Cubic{term.coefficient};
  const Step* power = term.factors.size() == 1 ? match.take_sole_producer(term.factors[0], "Pow") : nullptr;
  if (!power || power->inputs[0] != x) return std::nullopt;
  return Cubic{term.coefficient, power->inputs[1]};
}

/// `gate` should be `1 + erf(x / sqrt(2))`, or the same by tanh.
Shortcut match_gelu(Match& match, const Coefficient& half, Slot x, Slot gate) {
  const Step* sum = match.take_sole_producer(gate, "Add");
  if (!sum || half.is_empty()) return {};
  const Slot one = sum->inputs[match.is_number(sum->inputs[0]) ? 0 : 1];
  const Slot curved = other_input(*sum, one);
  const bool is_exact = match.producer(curved, "Erf") != nullptr;
  const Step* curve = match.take_sole_producer(curved, is_exact ? "Erf" : "Tanh");
  if (!curve) return {};
  const Product argument = match.take_product(curve->inputs[0]);
  if (argument.factors.size() != 1) return {};
  const std::optional<Cubic> cubic = is_exact ? std::nullopt : take_cubic(match, argument.factors[0], x);
  if (is_exact ? !is_power(argument, x, 1) : !cubic) return {};

  return [=](const Frame& frame) -> Tensor {
    const Tensor& input = frame[x].tensor();
    const double slope = is_exact ? 1 / std::numbers::sqrt2 : std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const bool fits = input.is_floating_point() && half.is(0.5, frame, input) && number_in(frame, one, input) == 1 &&
                      argument.coefficient.is(slope, frame, input);
    if (!fits) return {};
    if (!cubic) return gelu(input);
    const bool is_cube = cubic->exponent == kNoSlot || number_in(frame, cubic->exponent, input) == 3;
    return is_cube && cubic->coefficient.is(0.044715, frame, input) ? gelu(input, GeluApproximation::Tanh) : Tensor();
  };
}

Shortcut match_silu(Match& match, const Coefficient& coefficient, Slot x, Slot gate) {
  const Step* sigmoid = match.take_sole_producer(gate, "Sigmoid");
  if (!sigmoid || sigmoid->inputs[0] != x || !coefficient.is_empty()) return {};
  return [x](const Frame& frame) { return frame[x].tensor().is_floating_point() ? silu(frame[x].tensor()) : Tensor(); };
}

}  // namespace

Shortcut match_activation(Match& match, const Step& product) {
  if (product.is("Div") && !match.is_number(product.inputs[1])) return {};
  const auto [coefficient, factors] = match.product_of(product);
  if (factors.size() != 2) return {};
  for (const size_t x : {0, 1}) {
    for (const auto pattern : {match_gelu, match_silu}) {
      Match trial = match;
      if (Shortcut shortcut = pattern(trial, coefficient, factors[x], factors[1 - x])) {
        match = std::move(trial);
        return shortcut;
      }
    }
  }
  return {};
}

}  // namespace sorus::onnx
