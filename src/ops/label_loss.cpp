#include "sorus/ops/label_loss.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "ops/autocast.h"
#include "ops/loss_common.h"
#include "ops/require.h"
#include "primitives/ctc.h"
#include "sorus/ops/activation.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// The scores as a matrix.
Tensor score_rows(const char* op, const Tensor& input) {
  SORUS_CHECK(input.dim() == 0 || (input.dim() <= 2 && input.size(-1) > 0),
              "{}: expected a vector or a matrix with at least one class, but got shape {}", op, input.sizes());
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "{}: not implemented for {}", op, input.dtype());
  return atleast_2d(autocast_wide(input));
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options) {
  const bool batched = log_probs.dim() != 2;
  const Tensor input = autocast_wide(batched ? log_probs : unsqueeze(log_probs, 1));
  const auto integers = [&](const Tensor& x) {
    return contiguous(to(x.detach(), {.dtype = DType::Int64, .device = input.device()}));
  };
  SORUS_CHECK(!input_lengths.is_floating_point() && !target_lengths.is_floating_point(),
              "ctc_loss: the lengths must be integers, but are {} and {}", input_lengths.dtype(),
              target_lengths.dtype());
  const Tensor lengths = integers(flatten(target_lengths));
  const bool differentiable = needs_grad(input);
  const Outputs outputs =
      run({.primitive = prim::ctc_loss,
           .attributes = prim::CtcAttributes{options.blank, options.zero_infinity, differentiable},
           .inputs = {contiguous(input.detach()), integers(targets), integers(flatten(input_lengths)), lengths}});
  if (differentiable) {
    record("CtcLossBackward", {input}, {outputs[0]}, {outputs[1], input}, [](Backward& back) {
      const Tensor slopes = back.saved(0).detach();
      if (Backward::higher_order()) {
        record("CtcLossBackwardBackward", {back.saved(1)}, {slopes}, {},
               [](Backward&) { fail<NotImplementedError>("ctc_loss: there is no second derivative"); });
      }
      back.set(0, slopes * unsqueeze(back.grad(), 1));
    });
  }
  if (options.reduction == Reduction::Mean) return mean(outputs[0] / clamp_min(lengths, 1));
  return apply_reduction(batched ? outputs[0] : squeeze(outputs[0], 0), options.reduction);
}

Tensor multi_margin_loss(const Tensor& input, const Tensor& target, const MultiMarginOptions& options) {
  SORUS_CHECK_AS(ValueError, options.p == 1 || options.p == 2, "multi_margin_loss: p must be 1 or 2, not {}",
                 options.p);
  const Tensor scores = score_rows("multi_margin_loss", input);
  SORUS_CHECK(target.dim() <= 1 && target.numel() == scores.size(0) && target.dtype() == DType::Int64,
              "multi_margin_loss: an input of shape {} needs an int64 target for each row, but got {} of shape {}",
              input.sizes(), target.dtype(), target.sizes());
  const Tensor classes = reshape(target, {scores.size(0), 1});
  const Tensor hinges = scatter(relu(options.margin - gather(scores, 1, classes) + scores), 1, classes, 0);
  Tensor losses = mean(pow(hinges, options.p), 1);
  if (options.weight.defined()) {
    SORUS_CHECK(options.weight.dim() <= 1 && options.weight.numel() == scores.size(1),
                "multi_margin_loss: expected a weight for each of {} classes, but got shape {}", scores.size(1),
                options.weight.sizes());
    losses = losses * gather(flatten(to(options.weight, scores.dtype())), 0, flatten(target));
  }
  return apply_reduction(reshape(losses, target.sizes()), options.reduction);
}

Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Tensor scores = score_rows("multilabel_margin_loss", input), labels = atleast_2d(target);
  SORUS_CHECK(
      labels.sizes() == scores.sizes() && (target.dim() == 2) == (input.dim() == 2) && target.dtype() == DType::Int64,
      "multilabel_margin_loss: expected an int64 target of shape {}, but got {} of shape {}", input.sizes(),
      target.dtype(), target.sizes());
  const int64_t classes = scores.size(1);
  require<Error>(logical_and(ge(labels, -1), lt(labels, classes)), labels,
                 "multilabel_margin_loss: expected targets that are classes or -1");
  const Tensor listed = eq(cumsum(lt(labels, 0), 1), 0);
  const Tensor times_listed = scatter_add(zeros_like(scores), 1, clamp_min(labels, 0), to(listed, scores.dtype()));
  const Tensor counted = logical_and(unsqueeze(gt(times_listed, 0), 2), unsqueeze(eq(times_listed, 0), 1));
  const Tensor hinges = where(counted, relu(1 - unsqueeze(scores, 2) + unsqueeze(scores, 1)), 0);
  const Tensor losses = sum(sum(hinges, 2) * times_listed, 1) / classes;
  return apply_reduction(input.dim() == 2 ? losses : squeeze(losses, 0), reduction);
}

namespace {

using In = const Tensor&;

const schema::Rows kRows = {
    {"_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)", kFunction,
     +[](In log_probs, In targets, In input_lengths, In target_lengths, int64_t blank, Reduction reduction,
         bool zero_infinity) {
       return ctc_loss(log_probs, targets, input_lengths, target_lengths, {blank, reduction, zero_infinity});
     }},
    {"nn.functional.multi_margin_loss(input, target, p=1, margin=1.0, weight=None, size_average=None, reduce=None, "
     "reduction='mean')",
     kFunction,
     +[](In input, In target, int64_t p, double margin, In weight, LegacyFlag size_average, LegacyFlag reduce,
         Reduction reduction) {
       return multi_margin_loss(input, target, {p, margin, weight, choose_reduction(size_average, reduce, reduction)});
     }},
    {"nn.functional.multilabel_margin_loss(input, target, size_average=None, reduce=None, reduction='mean')", kFunction,
     +[](In input, In target, LegacyFlag size_average, LegacyFlag reduce, Reduction reduction) {
       return multilabel_margin_loss(input, target, choose_reduction(size_average, reduce, reduction));
     }},
};

}  // namespace
}  // namespace sorus
