// RMSNorm is `x / sqrt(mean(x^2) + epsilon) * weight`. LayerNorm is that of `x - mean(x)`, plus a bias.
#include "sorus/ops/normalization.h"

#include <algorithm>

#include "onnx/fusion/match.h"
#include "sorus/ops/pointwise.h"

namespace sorus::onnx {
namespace {

/// A ReduceMean that keeps its dimensions. Its axes are an attribute or an input, by the opset.
struct Mean {
  std::vector<int64_t> axes = {};
  Slot axes_slot = kNoSlot;

  /// How many dimensions it takes, if they are the last ones; else 0.
  size_t trailing(const Frame& frame, int64_t rank) const {
    if (axes_slot != kNoSlot && !frame[axes_slot].is_constant) return 0;
    std::vector<int64_t> dims = axes_slot == kNoSlot ? axes : read_ints(frame[axes_slot]);
    for (int64_t& dim : dims) dim += dim < 0 ? rank : 0;
    std::ranges::sort(dims, std::greater());
    for (size_t index = 0; index < dims.size(); ++index) {
      if (dims[index] < 0 || dims[index] != rank - 1 - static_cast<int64_t>(index)) return 0;
    }
    return dims.size();
  }
};

std::optional<Mean> mean_of(const Step* step) {
  if (step == nullptr || step->info.int_attribute("keepdims", 1) == 0) return std::nullopt;
  return Mean{step->info.ints_attribute("axes"), step->inputs.size() > 1 ? step->inputs[1] : kNoSlot};
}

struct Norm {
  Slot input = kNoSlot;
  Slot epsilon = kNoSlot;
  Mean of_squares = {};
  /// Set for LayerNorm.
  std::optional<Mean> of_input = {};
  // Those that are set must hold 2 and 1.
  Slot exponent = kNoSlot;
  Slot numerator = kNoSlot;
  Slot weight = kNoSlot;
  Slot bias = kNoSlot;
  std::vector<int64_t> casts = {};

  Tensor operator()(const Frame& frame) const {
    const Tensor& x = frame[input].tensor();
    const size_t count = of_squares.trailing(frame, x.dim());
    const std::optional<double> eps = number_in(frame, epsilon, x);
    const auto holds = [&](Slot slot, double number) { return slot == kNoSlot || number_in(frame, slot, x) == number; };
    const bool fits = x.is_floating_point() && x.numel() > 0 && count > 0 && eps >= 0 && holds(exponent, 2) &&
                      holds(numerator, 1) && are_idle(casts, x) &&
                      (!of_input || of_input->trailing(frame, x.dim()) == count);
    if (!fits) return {};

    const IntList sizes = x.sizes().last(count);
    const Tensor scale = weight == kNoSlot ? Tensor() : frame[weight].tensor();
    const Tensor shift = bias == kNoSlot ? Tensor() : frame[bias].tensor();
    const auto is_own = [&](const Tensor& part) {
      return !part.defined() || (part.sizes() == sizes && part.dtype() == x.dtype());
    };
    if (is_own(scale) && is_own(shift)) {
      return of_input ? layer_norm(x, sizes, scale, shift, eps.value_or(0)) : rms_norm(x, sizes, scale, eps);
    }
    Tensor result = of_input ? layer_norm(x, sizes, {}, {}, eps.value_or(0)) : rms_norm(x, sizes, {}, eps);
    if (scale.defined()) result = result * scale;
    return shift.defined() ? result + shift : result;
  }
};

/// Back from the root. Returns the value that is squared.
Slot take_variance(Match& match, const Step& square_root, Norm& norm) {
  const Step* sum = match.take_sole_producer(square_root.inputs[0], "Add");
  if (!sum) return kNoSlot;
  norm.epsilon = sum->inputs[match.is_number(sum->inputs[1]) ? 1 : 0];
  const Step* reduction = match.take_sole_producer(other_input(*sum, norm.epsilon), "ReduceMean");
  const std::optional<Mean> mean = mean_of(reduction);
  if (!mean) return kNoSlot;
  norm.of_squares = *mean;
  if (const Step* power = match.take_sole_producer(reduction->inputs[0], "Pow")) {
    norm.exponent = power->inputs[1];
    return power->inputs[0];
  }
  const Step* square = match.take_sole_producer(reduction->inputs[0], "Mul");
  return square && square->inputs[0] == square->inputs[1] ? square->inputs[0] : kNoSlot;
}

/// On from the root: a division by it, or a product with its reciprocal. Returns that step.
const Step* take_division(Match& match, Slot root, Norm& norm, Slot& dividend) {
  const Step* step = match.take_sole_user(root, "Div");
  if (step && step->inputs[1] != root) return nullptr;
  if (step && !match.is_number(step->inputs[0])) {
    dividend = step->inputs[0];
    return step;
  }
  if (step) {
    norm.numerator = step->inputs[0];
  } else {
    step = match.take_sole_user(root, "Reciprocal");
  }
  const Step* product = step ? match.take_sole_user(step->outputs[0], "Mul") : nullptr;
  if (product) dividend = other_input(*product, step->outputs[0]);
  return product;
}

/// Takes `x - mean(x)`, which may be written once for the square and once for the division.
bool take_centring(Match& match, Slot squared, Slot dividend, Norm& norm) {
  Match trial = match;
  const Step* first = trial.take_producer(squared, "Sub");
  const Step* second = trial.take_producer(dividend, "Sub");
  if (!first || !second || first->inputs != second->inputs) return false;
  const Step* reduction = trial.take_producer(first->inputs[1], "ReduceMean");
  if (!reduction || reduction->inputs[0] != first->inputs[0]) return false;
  const auto is_taken = [&](const Step* user) { return std::ranges::find(trial.steps(), user) != trial.steps().end(); };
  for (const Slot slot : {squared, dividend, first->inputs[1]}) {
    if (!std::ranges::all_of(trial.users(slot), is_taken)) return false;
  }
  norm.of_input = mean_of(reduction);
  if (!norm.of_input) return false;
  norm.input = first->inputs[0];
  match = std::move(trial);
  return true;
}

/// If the value's only use is `op` with a stored tensor, takes that step and returns the tensor. A cast in between
/// is taken if it is to float32, as in a float32 model that was written to compute the norm in float32.
Slot take_operand(Match& match, Slot& result, std::string_view op) {
  Match trial = match;
  const Slot converted = trial.take_casts_after(result);
  const Step* step = trial.take_sole_user(converted, op);
  const bool converts = std::ranges::any_of(
      trial.casts(), [](int64_t type) { return type != static_cast<int64_t>(ElementType::Float32); });
  if (!step || converts || !trial.is_stored(other_input(*step, converted))) return kNoSlot;
  match = std::move(trial);
  result = step->outputs[0];
  return other_input(*step, converted);
}

}  // namespace

Shortcut match_normalization(Match& match, const Step& square_root) {
  Norm norm;
  const Slot squared = take_variance(match, square_root, norm);
  const Step* division = squared == kNoSlot ? nullptr : take_division(match, square_root.outputs[0], norm, norm.input);
  if (!division || (!take_centring(match, squared, norm.input, norm) && squared != norm.input)) return {};
  Slot result = division->outputs[0];
  norm.weight = take_operand(match, result, "Mul");
  if (norm.of_input) norm.bias = take_operand(match, result, "Add");
  norm.casts = match.casts();
  return norm;
}

}  // namespace sorus::onnx
