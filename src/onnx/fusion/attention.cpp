// `softmax(query @ keys * scale + masks) @ values`.
//
// The fused op gives zeros for a query that may attend to nothing, and NaN for one with NaN among its scores. As it is
// spelled out, both give NaN; or both give zeros, if a guard follows the softmax. What is written is what is computed.
#include "sorus/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "autograd/tape.h"
#include "core/layout.h"
#include "dispatch/recorder.h"
#include "onnx/constants.h"
#include "onnx/fusion/heads.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"

namespace sorus::onnx {
namespace {

/// A score is lost in the rounding of its sum with this, in float32, so adding such a number is replacing by it.
constexpr double kHiding = -1e30;

/// An Add of `mask` to the scores; or, with `fill`, a Where on the condition `mask`.
struct Masking {
  Slot mask;
  Slot fill = kNoSlot;
  bool keeps_where_true = true;
};

bool has_causal_form(const Tensor& mask, IntList scores) {
  if (mask.dim() < 2 || !(mask.sizes().last(2) == scores.last(2))) return false;
  const Tensor seen = tril(new_ones(mask, scores.last(2), {.dtype = DType::Bool}));
  if (mask.dtype() == DType::Bool) return all(eq(mask, seen)).item<bool>();
  return all(where(seen, eq(mask, 0), le(mask, kHiding))).item<bool>();
}

struct Attention {
  Slot query = kNoSlot;
  Heads key = {};
  Heads value = {};
  Coefficient scale = {};
  std::vector<Masking> maskings = {};
  int64_t axis = -1;
  /// Set if the weights pass `where(isnan(weights), zero, weights)`.
  Slot zero = kNoSlot;
  std::vector<int64_t> casts = {};

  bool accepts(const Masking& masking, const Frame& frame, const Tensor& q, const Tensor& k, IntList scores) const {
    const Tensor& mask = frame[masking.mask].tensor();
    if (!is_broadcastable_to(mask.sizes(), scores)) return false;
    if (masking.fill == kNoSlot) return mask.dtype() == q.dtype() || mask.dtype() == DType::Float32;
    const std::optional<double> fill = number_in(frame, masking.fill, q);
    // Where a whole row is replaced by a finite number, no gradient may reach its scores, as it would through a sum.
    const bool is_lost_in_sum = fill <= kHiding && q.dtype() != DType::Float64 && !needs_grad({q, k});
    return fill && mask.dtype() == DType::Bool && (fill == -INFINITY || is_lost_in_sum);
  }

  /// All of the maskings as one; a bool mask if there is only a Where that hides.
  Tensor joint_mask(const Frame& frame, const Tensor& q) const {
    Tensor joint;
    for (const auto& [slot, fill_slot, keeps_where_true] : maskings) {
      const Tensor& mask = frame[slot].tensor();
      if (fill_slot == kNoSlot) {
        joint = joint.defined() ? joint + mask : mask;
        continue;
      }
      const double fill = read_scalar(frame[fill_slot]).to_double();
      const Tensor keeps = keeps_where_true ? mask : logical_not(mask);
      if (maskings.size() == 1 && fill == -INFINITY) return keeps;
      joint = where(keeps, joint.defined() ? joint : new_zeros(q, {}), fill);
    }
    return joint;
  }

  /// Sets the mask and `is_causal`. Returns which queries may attend to nothing, if that matters and any might.
  Tensor choose_mask(const Frame& frame, const Tensor& q, IntList scores, AttentionOptions& options) const {
    if (maskings.empty()) return {};
    const bool is_constant =
        std::ranges::all_of(maskings, [&](const Masking& each) { return frame[each.mask].is_constant; });
    std::optional<RecorderScope> suspended;
    if (is_constant) suspended.emplace(nullptr);
    const Tensor mask = joint_mask(frame, q);
    const bool is_bool = mask.dtype() == DType::Bool;
    if (is_constant && all(is_bool ? mask : eq(mask, 0)).item<bool>()) return {};
    options.is_causal = is_constant && has_causal_form(mask, scores);
    if (options.is_causal) return {};
    options.attn_mask = is_constant ? as_constant(mask).tensor() : mask;
    if (zero != kNoSlot) return {};
    const Tensor sees_nothing = all(is_bool ? logical_not(mask) : isneginf(mask), -1, true);
    if (!is_constant) return sees_nothing;
    return any(sees_nothing).item<bool>() ? as_constant(sees_nothing).tensor() : Tensor();
  }

  Tensor operator()(const Frame& frame) const {
    const Tensor& q = frame[query].tensor();
    const Tensor k = key.read(frame, q);
    const Tensor v = value.read(frame, q);
    if (!k.defined() || !v.defined()) return {};
    Shape scores = q.sizes();
    scores.back() = k.size(-2);
    const bool shares_heads = q.dim() > 2 && (k.size(-3) != q.size(-3) || v.size(-3) != q.size(-3));
    AttentionOptions options = {.scale = scale.value(frame, q), .enable_gqa = shares_heads};
    const auto is_accepted = [&](const Masking& masking) { return accepts(masking, frame, q, k, scores); };
    const bool fits = q.is_floating_point() && k.dtype() == q.dtype() && v.dtype() == q.dtype() && q.numel() > 0 &&
                      v.numel() > 0 && k.size(-1) == q.size(-1) && k.size(-2) == v.size(-2) && options.scale &&
                      (axis == -1 || axis == q.dim() - 1) && are_idle(casts, q) &&
                      (zero == kNoSlot || number_in(frame, zero, q) == 0) && std::ranges::all_of(maskings, is_accepted);
    if (!fits) return {};

    const Tensor sees_nothing = choose_mask(frame, q, scores, options);
    Tensor result = scaled_dot_product_attention(q, k, v, options);
    if (sees_nothing.defined()) return where(sees_nothing, NAN, result);
    if (zero == kNoSlot) return result;
    // Weights of zero still make NaN of a value that is not finite.
    Tensor guarded = sum(v.detach(), -2, true) * 0;
    if (shares_heads) guarded = repeat_interleave(guarded, q.size(-3) / v.size(-3), -3);
    return where(isnan(result), guarded, result);
  }
};

/// Back from the softmax to the product of queries and keys. It changes nothing if there is none.
bool take_scores(Match& match, Slot slot, Attention& attention, int maskings_left) {
  Match trial = match;
  slot = trial.take_casts_before(slot);
  const Step* choice = trial.take_sole_producer(slot, "Where");
  const Step* step = choice ? choice : trial.take_sole_producer(slot, "Add");
  for (const size_t side : {0, 1}) {
    if (!step || maskings_left == 0) break;
    const size_t first = choice ? 1 : 0;
    const Slot other = step->inputs[first + 1 - side];
    if (!take_scores(trial, step->inputs[first + side], attention, maskings_left - 1)) continue;
    attention.maskings.push_back(choice ? Masking{step->inputs[0], other, side == 0} : Masking{other});
    match = std::move(trial);
    return true;
  }

  Coefficient scale;
  const Step* product = step ? nullptr : trial.take_sole_producer(trial.take_scaling(slot, scale), "MatMul");
  if (!product) return false;
  attention.query = trial.take_scaling(product->inputs[0], scale);
  attention.key = take_keys(trial, trial.take_scaling(product->inputs[1], scale));
  attention.scale = std::move(scale);

  match = std::move(trial);
  return true;
}

/// Returns the weights after the guard, if there is one.
Slot take_guard(Match& match, Slot weights, Attention& attention) {
  const std::vector<const Step*>& users = match.users(weights);
  if (users.size() != 2 || !users[0] || !users[1]) return weights;
  const Step* test = match.producer(users[0]->outputs[0], "IsNaN");
  const Step* choice = match.producer(users[1]->outputs[0], "Where");
  if (!test || !choice || choice->inputs[0] != test->outputs[0] || choice->inputs[2] != weights) return weights;
  match.take(*test);
  match.take(*choice);
  attention.zero = choice->inputs[1];
  return choice->outputs[0];
}

}  // namespace

Shortcut match_attention(Match& match, const Step& softmax) {
  Attention attention = {.axis = softmax.info.int_attribute("axis", softmax.info.opset() < 13 ? 1 : -1)};
  const Slot weights = match.take_casts_after(take_guard(match, match.take_casts_after(softmax.outputs[0]), attention));
  const Step* mix = match.take_sole_user(weights, "MatMul");
  if (!mix || mix->inputs[0] != weights || !take_scores(match, softmax.inputs[0], attention, 3)) return {};
  attention.value = take_values(match, mix->inputs[1]);
  attention.casts = match.casts();
  return attention;
}

}  // namespace sorus::onnx
