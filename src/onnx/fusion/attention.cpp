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
#include "onnx/fusion/match.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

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

/// `reshape(transpose(reshape(key, merged)), split)`, by which an exporter swaps the last two dimensions.
struct Swap {
  Slot merged;
  Slot split;

  /// The key as the result has it, but for the swap; undefined if the steps do something else.
  Tensor unswapped(const Frame& frame, const Tensor& key) const {
    if (key.dim() < 3 || key.numel() == 0 || !frame[merged].is_constant || !frame[split].is_constant) return {};
    const int64_t length = key.size(-2);
    const int64_t features = key.size(-1);
    const int64_t matrices = key.numel() / length / features;
    const std::vector<int64_t> flat = read_ints(frame[merged]);
    std::vector<int64_t> sizes = read_ints(frame[split]);
    const bool fits =
        (flat == std::vector<int64_t>{-1, length, features} || flat == std::vector{matrices, length, features}) &&
        sizes.size() > 2 && IntList(sizes).last(2) == IntList{features, length} && std::ranges::min(sizes) > 0;
    if (!fits) return {};
    std::swap(sizes[sizes.size() - 2], sizes.back());
    return reshape(key, sizes);
  }
};

bool has_causal_form(const Tensor& mask, IntList scores) {
  if (mask.dim() < 2 || !(mask.sizes().last(2) == scores.last(2))) return false;
  const Tensor seen = tril(new_ones(mask, scores.last(2), {.dtype = DType::Bool}));
  if (mask.dtype() == DType::Bool) return all(eq(mask, seen)).item<bool>();
  return all(where(seen, eq(mask, 0), le(mask, kHiding))).item<bool>();
}

struct Attention {
  Slot query = kNoSlot;
  /// Transposed, unless there is a `swap`.
  Slot key = kNoSlot;
  Slot value = kNoSlot;
  std::optional<Swap> swap = {};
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
    const Tensor& given = frame[key].tensor();
    const Tensor& v = frame[value].tensor();
    if (q.dim() < 2 || given.dim() < 2) return {};
    const Tensor k = swap ? swap->unswapped(frame, given) : adjoint(given);
    if (!k.defined() || k.dim() != q.dim() || v.dim() != q.dim()) return {};
    Shape scores = q.sizes();
    scores.back() = k.size(-2);
    AttentionOptions options = {.scale = scale.value(frame, q)};
    const auto is_accepted = [&](const Masking& masking) { return accepts(masking, frame, q, k, scores); };
    const bool fits = q.is_floating_point() && k.dtype() == q.dtype() && v.dtype() == q.dtype() && q.numel() > 0 &&
                      v.numel() > 0 && k.size(-1) == q.size(-1) && k.sizes().drop_last(1) == v.sizes().drop_last(1) &&
                      is_broadcastable_to(k.sizes().drop_last(2), q.sizes().drop_last(2)) && options.scale &&
                      (axis == -1 || axis == q.dim() - 1) && are_idle(casts, q) &&
                      (zero == kNoSlot || number_in(frame, zero, q) == 0) && std::ranges::all_of(maskings, is_accepted);
    if (!fits) return {};

    const Tensor sees_nothing = choose_mask(frame, q, scores, options);
    Tensor result = scaled_dot_product_attention(q, k, v, options);
    if (sees_nothing.defined()) return where(sees_nothing, NAN, result);
    if (zero == kNoSlot) return result;
    // Weights of zero still make NaN of a value that is not finite.
    return where(isnan(result), sum(v.detach(), -2, true) * 0, result);
  }
};

void take_swap(Match& match, Attention& attention) {
  Match trial = match;
  const Step* split = trial.take_sole_producer(attention.key, "Reshape");
  const Step* transpose = split ? trial.take_sole_producer(split->inputs[0], "Transpose") : nullptr;
  const Step* merge = transpose ? trial.take_sole_producer(transpose->inputs[0], "Reshape") : nullptr;
  if (!merge || merge->inputs.size() != 2 || split->inputs.size() != 2 || !trial.is_constant(merge->inputs[1]) ||
      !trial.is_constant(split->inputs[1]) || transpose->info.ints_attribute("perm") != std::vector<int64_t>{0, 2, 1}) {
    return;
  }
  attention.key = merge->inputs[0];
  attention.swap = Swap{merge->inputs[1], split->inputs[1]};
  match = std::move(trial);
}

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
  attention.key = trial.take_scaling(product->inputs[1], scale);
  attention.scale = std::move(scale);
  take_swap(trial, attention);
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
  attention.value = mix->inputs[1];
  attention.casts = match.casts();
  return attention;
}

}  // namespace sorus::onnx
