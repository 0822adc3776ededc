// Losses that compare elements or embeddings. Under autocast they compute in float32.
#include "sorus/ops/loss.h"

#include <cmath>
#include <numbers>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "ops/autocast.h"
#include "ops/loss_common.h"
#include "ops/reducing.h"
#include "sorus/ops/activation.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/normalization.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// `input - target`. Broadcasting here is nearly always a mistake, so it warns.
Tensor residual(const char* op, const Tensor& input, const Tensor& target) {
  if (input.sizes() != target.sizes()) {
    broadcast_sizes(op, input.sizes(), target.sizes());
    warn(format_message("{}: the target's shape {} is not the input's {}, so they are broadcast; is that intended?",
                        {op, target.sizes(), input.sizes()}));
  }
  return autocast_wide(input) - autocast_wide(target);
}

Tensor floating_residual(const char* op, const Tensor& input, const Tensor& target) {
  Tensor difference = residual(op, input, target);
  SORUS_CHECK_AS(NotImplementedError, difference.is_floating_point(), "{}: not implemented for {}", op,
                 difference.dtype());
  return difference;
}

Tensor weighted(const char* op, const Tensor& losses, const Tensor& weight) {
  if (!weight.defined()) return losses;
  SORUS_CHECK_AS(ValueError, weight.sizes() == losses.sizes(), "{}: the weight must have shape {}, but has shape {}",
                 op, losses.sizes(), weight.sizes());
  return losses * weight;
}

Tensor weighted_reduction(const char* op, const Tensor& losses, const Tensor& weight, Reduction reduction) {
  const Tensor terms = weighted(op, losses, weight);
  return weight.defined() && reduction == Reduction::Mean ? sum(terms) / sum(weight)
                                                          : apply_reduction(terms, reduction);
}

/// Half the square up to `delta`, and the tangent from there on.
Tensor huber(const Tensor& difference, double delta) {
  const Tensor slope = clamp(difference, -delta, delta);
  return slope * sub(difference, slope, 0.5);
}

/// For losses that do not broadcast. The weights may be undefined.
void check_binary(const char* op, const Tensor& input, const Tensor& target, TensorList weights) {
  SORUS_CHECK_AS(ValueError, input.sizes() == target.sizes(),
                 "{}: the target must have the input's shape {}, but has {}", op, input.sizes(), target.sizes());
  SORUS_CHECK(input.is_floating_point() && target.is_floating_point(),
              "{}: expected a floating-point input and target, but got {} and {}", op, input.dtype(), target.dtype());
  for (const Tensor& weight : weights) {
    SORUS_CHECK(!weight.defined() || is_broadcastable_to(weight.sizes(), input.sizes()),
                "{}: a weight of shape {} cannot be broadcast to the input's shape {}", op, weight.sizes(),
                input.sizes());
  }
}

/// PyTorch's bounds keep the loss and its gradient finite at probabilities of 0 and 1.
Tensor binary_entropies(const Tensor& input, const Tensor& target) {
  constexpr double kLowestLog = -100, kLowestVariance = 1e-12;
  const Tensor p = input.detach(), t = target.detach();
  Tensor out = (t - 1) * clamp_min(log1p(-p), kLowestLog) - t * clamp_min(log(p), kLowestLog);
  if (needs_grad({input, target})) {
    record("BinaryCrossEntropyBackward", {input, target}, {out}, {input, target}, [=](Backward& back) {
      const Tensor x = back.saved(0);
      if (back.needs(0)) back.set(0, back.grad() * (x - back.saved(1)) / clamp_min(x * (1 - x), kLowestVariance));
      if (back.needs(1)) back.set(1, -back.grad() * logit(x));
    });
  }
  return out;
}

}  // namespace

Tensor apply_reduction(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Mean ? mean(losses) : sum(losses);
}

Reduction choose_reduction(LegacyFlag size_average, LegacyFlag reduce, Reduction reduction) {
  if (!size_average && !reduce) return reduction;
  warn("size_average and reduce are deprecated; pass reduction instead");
  if (!reduce.value_or(true)) return Reduction::None;
  return size_average.value_or(true) ? Reduction::Mean : Reduction::Sum;
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction, const Tensor& weight) {
  return weighted_reduction("mse_loss", square(floating_residual("mse_loss", input, target)), weight, reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction, const Tensor& weight) {
  return weighted_reduction("l1_loss", abs(residual("l1_loss", input, target)), weight, reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduction reduction, double beta) {
  SORUS_CHECK(beta >= 0, "smooth_l1_loss: beta must not be negative, but got {}", beta);
  const Tensor difference = floating_residual("smooth_l1_loss", input, target);
  return apply_reduction(beta == 0 ? abs(difference) : huber(difference, beta) / beta, reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction, double delta, const Tensor& weight) {
  SORUS_CHECK(delta > 0, "huber_loss: delta must be positive, but got {}", delta);
  const Tensor losses = huber(floating_residual("huber_loss", input, target), delta);
  return apply_reduction(weighted("huber_loss", losses, weight), reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, Reduction reduction, const Tensor& weight) {
  check_binary("binary_cross_entropy", input, target, {weight});
  const Tensor p = autocast_wide(input), t = autocast_wide(target);
  SORUS_CHECK(p.dtype() == t.dtype(), "binary_cross_entropy: the input is {}, but the target is {}", p.dtype(),
              t.dtype());
  const auto checked = [](const Tensor& x) {
    return check_range(prim::Checked::Probability, to(x, compute_dtype(x.dtype())), 0, 1);
  };
  const Tensor losses = binary_entropies(checked(p), checked(t));
  return to(apply_reduction(weight.defined() ? losses * weight : losses, reduction), p.dtype());
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, Reduction reduction,
                                        const Tensor& weight, const Tensor& pos_weight) {
  check_binary("binary_cross_entropy_with_logits", input, target, {weight, pos_weight});
  const Tensor x = autocast_wide(input), t = autocast_wide(target);
  Tensor log_probability = logsigmoid(x);
  if (pos_weight.defined()) log_probability = log_probability * ((autocast_wide(pos_weight) - 1) * t + 1);
  const Tensor losses = (1 - t) * x - log_probability;
  return apply_reduction(to(weight.defined() ? losses * weight : losses, t.dtype()), reduction);
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Tensor x = autocast_wide(input);
  return apply_reduction(to(-logsigmoid(x * autocast_wide(target)), x.dtype()), reduction);
}

Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target, Reduction reduction,
                                   const Tensor& weight) {
  const Tensor losses = (target - 1) * logsigmoid(-input) - target * logsigmoid(input);
  return apply_reduction(mean(weight.defined() ? losses * weight : losses, -1), reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, Reduction reduction, bool log_target) {
  SORUS_CHECK(input.is_floating_point() && target.is_floating_point(),
              "kl_div: expected a floating-point input and target, but got {} and {}", input.dtype(), target.dtype());
  const Tensor x = autocast_wide(input), t = autocast_wide(target);
  return apply_reduction(log_target ? exp(t) * (t - x) : xlogy(t, t) - t * x, reduction);
}

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, Reduction reduction,
                           double margin) {
  SORUS_CHECK(input1.dim() == input2.dim() && input1.dim() == target.dim(),
              "margin_ranking_loss: shapes {}, {} and {} must have the same number of dimensions", input1.sizes(),
              input2.sizes(), target.sizes());
  const Tensor lead = autocast_wide(target) * (autocast_wide(input1) - autocast_wide(input2));
  return apply_reduction(clamp_min(margin - lead, 0), reduction);
}

Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, Reduction reduction, double margin) {
  const Tensor x = autocast_wide(input);
  return apply_reduction(where(ne(target, 1), clamp_min(margin - x, 0), 0) + where(ne(target, -1), x, 0), reduction);
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, Reduction reduction,
                             double margin) {
  constexpr double kEps = 1e-12;
  const int64_t dim = target.dim();
  SORUS_CHECK(dim <= 1 && input1.dim() == dim + 1 && input2.dim() == dim + 1,
              "cosine_embedding_loss: expected two matrices and a vector, or two vectors and a number, but got shapes "
              "{}, {} and {}",
              input1.sizes(), input2.sizes(), target.sizes());
  const Tensor a = autocast_wide(input1), b = autocast_wide(input2);
  const Tensor cosine = sum(a * b, dim) / sqrt((sum(a * a, dim) + kEps) * (sum(b * b, dim) + kEps));
  return apply_reduction(where(eq(target, 1), 1 - cosine, 0) + where(eq(target, -1), clamp_min(cosine - margin, 0), 0),
                         reduction);
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginOptions& options) {
  SORUS_CHECK_AS(ValueError, options.margin > 0, "triplet_margin_loss: margin must be positive, but got {}",
                 options.margin);
  SORUS_CHECK(anchor.dim() == positive.dim() && anchor.dim() == negative.dim(),
              "triplet_margin_loss: shapes {}, {} and {} must have the same number of dimensions", anchor.sizes(),
              positive.sizes(), negative.sizes());
  const auto distance = [&](const Tensor& a, const Tensor& b) {
    return pairwise_distance(autocast_wide(a), autocast_wide(b), options.p, options.eps);
  };
  Tensor far = distance(anchor, negative);
  if (options.swap) far = minimum(far, distance(positive, negative));
  return apply_reduction(clamp_min(options.margin + distance(anchor, positive) - far, 0), options.reduction);
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, const PoissonNllOptions& options) {
  const Tensor x = autocast_wide(input), t = autocast_wide(target);
  Tensor losses = options.log_input ? exp(x) - t * x : x - t * log(x + options.eps);
  if (options.full) {
    const Tensor stirling = t * log(t) - t + 0.5 * log(2 * std::numbers::pi * t);
    losses = losses + masked_fill(stirling, le(t, 1), 0);
  }
  return apply_reduction(losses, options.reduction);
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Operand& var,
                         const GaussianNllOptions& options) {
  Tensor variance = var.is_tensor() ? var.tensor() : full_like(input, var.scalar());
  variance = check_range(prim::Checked::Variance, fmin(variance.detach(), 0), 0, 0, variance);
  if (variance.sizes() != input.sizes()) {
    if (input.dim() > 0 && variance.sizes() == input.sizes().drop_last(1)) variance = unsqueeze(variance, -1);
    SORUS_CHECK_AS(ValueError, variance.dim() == input.dim() && is_broadcastable_to(variance.sizes(), input.sizes()),
                   "gaussian_nll_loss: var of shape {} does not fit an input of shape {}", var.tensor().sizes(),
                   input.sizes());
  }
  variance = raised_for_stability(variance, options.eps);
  const Tensor losses = 0.5 * (log(variance) + square(input - target) / variance);
  return apply_reduction(options.full ? losses + 0.5 * std::log(2 * std::numbers::pi) : losses, options.reduction);
}

namespace {

using In = const Tensor&;

/// The row of a loss whose parameters are an input, a target, the reduction and `Rest`.
template <auto loss, class... Rest>
Tensor reduction_first(In input, In target, LegacyFlag size_average, LegacyFlag reduce, Reduction reduction,
                       Rest... rest) {
  return loss(input, target, choose_reduction(size_average, reduce, reduction), rest...);
}

/// The same where Python takes one `Option` ahead of the reduction.
template <auto loss, class Option, class... Rest>
Tensor option_first(In input, In target, Option option, LegacyFlag size_average, LegacyFlag reduce, Reduction reduction,
                    Rest... rest) {
  return loss(input, target, choose_reduction(size_average, reduce, reduction), option, rest...);
}

template <auto loss>
Tensor pair_row(In input1, In input2, In target, double margin, LegacyFlag size_average, LegacyFlag reduce,
                Reduction reduction) {
  return loss(input1, input2, target, choose_reduction(size_average, reduce, reduction), margin);
}

Tensor kl_div_row(In input, In target, LegacyFlag size_average, LegacyFlag reduce, std::string_view name,
                  bool log_target) {
  const bool over_batch = name == "batchmean" && !size_average && !reduce;
  const Reduction reduction = name == "batchmean" ? Reduction::Sum : schema::Unbox<Reduction>::from(std::string(name));
  const Tensor loss = kl_div(input, target, choose_reduction(size_average, reduce, reduction), log_target);
  return over_batch && input.dim() > 0 ? loss / input.size(0) : loss;
}

const schema::Rows kRows = {
    {"nn.functional.mse_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)", kFunction,
     reduction_first<mse_loss, In>},
    {"nn.functional.l1_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)", kFunction,
     reduction_first<l1_loss, In>},
    {"nn.functional.smooth_l1_loss(input, target, size_average=None, reduce=None, reduction='mean', beta=1.0)",
     kFunction, reduction_first<smooth_l1_loss, double>},
    {"nn.functional.huber_loss(input, target, reduction='mean', delta=1.0, weight=None)", kFunction, huber_loss},
    {"nn.functional.binary_cross_entropy(input, target, weight=None, size_average=None, reduce=None, reduction='mean')",
     kFunction, option_first<binary_cross_entropy, In>},
    {"nn.functional.binary_cross_entropy_with_logits(input, target, weight=None, size_average=None, reduce=None, "
     "reduction='mean', pos_weight=None)",
     kFunction, option_first<binary_cross_entropy_with_logits, In, In>},
    {"nn.functional.soft_margin_loss(input, target, size_average=None, reduce=None, reduction='mean')", kFunction,
     reduction_first<soft_margin_loss>},
    {"nn.functional.multilabel_soft_margin_loss(input, target, weight=None, size_average=None, reduce=None, "
     "reduction='mean')",
     kFunction, option_first<multilabel_soft_margin_loss, In>},
    {"nn.functional.kl_div(input, target, size_average=None, reduce=None, reduction='mean', log_target=False)",
     kFunction, kl_div_row},
    {"nn.functional.margin_ranking_loss(input1, input2, target, margin=0.0, size_average=None, reduce=None, "
     "reduction='mean')",
     kFunction, pair_row<margin_ranking_loss>},
    {"nn.functional.hinge_embedding_loss(input, target, margin=1.0, size_average=None, reduce=None, reduction='mean')",
     kFunction, option_first<hinge_embedding_loss, double>},
    {"nn.functional.cosine_embedding_loss(input1, input2, target, margin=0.0, size_average=None, reduce=None, "
     "reduction='mean')",
     kFunction, pair_row<cosine_embedding_loss>},
    {"nn.functional.triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2.0, eps=1e-06, swap=False, "
     "size_average=None, reduce=None, reduction='mean')",
     kFunction,
     +[](In anchor, In positive, In negative, double margin, double p, double eps, bool swap, LegacyFlag size_average,
         LegacyFlag reduce, Reduction reduction) {
       return triplet_margin_loss(anchor, positive, negative,
                                  {margin, p, eps, swap, choose_reduction(size_average, reduce, reduction)});
     }},
    {"nn.functional.poisson_nll_loss(input, target, log_input=True, full=False, size_average=None, eps=1e-08, "
     "reduce=None, reduction='mean')",
     kFunction,
     +[](In input, In target, bool log_input, bool full, LegacyFlag size_average, double eps, LegacyFlag reduce,
         Reduction reduction) {
       return poisson_nll_loss(input, target,
                               {log_input, full, eps, choose_reduction(size_average, reduce, reduction)});
     }},
    {"nn.functional.gaussian_nll_loss(input, target, var, full=False, eps=1e-06, reduction='mean')", kFunction,
     +[](In input, In target, const Operand& var, bool full, double eps, Reduction reduction) {
       return gaussian_nll_loss(input, target, var, {full, eps, reduction});
     }},
};

}  // namespace
}  // namespace sorus
