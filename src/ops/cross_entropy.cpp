// Losses over classes.
#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "core/watcher.h"
#include "ops/autocast.h"
#include "ops/loss_common.h"
#include "ops/reducing.h"
#include "primitives/softmax.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/softmax.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

int64_t class_dim(const Tensor& input) { return input.dim() == 1 ? 0 : 1; }

void check_scores(const char* op, const Tensor& input, const Tensor& weight) {
  SORUS_CHECK_AS(ValueError, input.dim() > 0, "{}: expected an input with one or more dimensions", op);
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "{}: not implemented for {}", op, input.dtype());
  const int64_t classes = input.size(class_dim(input));
  SORUS_CHECK(!weight.defined() || weight.sizes() == IntList(classes),
              "{}: expected one weight for each of {} classes, but got shape {}", op, classes, weight.sizes());
}

/// Scores and class indices, checked, and viewed with one sample a row.
struct Samples {
  Samples(const char* op, const Tensor& input, const Tensor& target, const Tensor& weight) : sizes(input.sizes()) {
    const int64_t dim = class_dim(input);
    sizes.erase(sizes.begin() + dim);
    SORUS_CHECK(target.dtype() == DType::Int64 || target.dtype() == DType::UInt8,
                "{}: class indices must be int64 or uint8, but got {}", op, target.dtype());
    if (target.sizes() != IntList(sizes) && !(input.dim() == 1 && target.sizes() == IntList(1))) {
      constexpr std::string_view kPattern = "{}: an input of shape {} needs a target of shape {}, but got {}";
      const bool wrong_batch = input.dim() == 1 ? target.dim() == 1 : target.dim() == 0 || target.size(0) != sizes[0];
      if (wrong_batch) fail<ValueError>(kPattern, {op, input.sizes(), sizes, target.sizes()});
      fail(kPattern, {op, input.sizes(), sizes, target.sizes()});
    }
    if (weight.defined()) {
      SORUS_CHECK(weight.dtype() == input.dtype(), "{}: the input is {}, but the weight is {}", op, input.dtype(),
                  weight.dtype());
      SORUS_CHECK(!needs_grad({weight}), "{}: the weight has no gradient, so it must not require one", op);
    }
    scores = input.dim() == 2 ? input : reshape(movedim(input, dim, -1), {target.numel(), input.size(dim)});
    classes = to(target.dim() == 1 ? target : flatten(target), DType::Int64);
  }

  Tensor shaped(const Tensor& loss, Reduction reduction) const {
    return reduction == Reduction::None && sizes.size() != 1 ? view(loss, sizes) : loss;
  }

  Shape sizes;  ///< Of an unreduced loss.
  Tensor scores;
  Tensor classes;
};

/// `options` without its weight, which a gradient function must not capture.
struct Labelling {
  int64_t ignore_index;
  Reduction reduction;
  double smoothing;
};

Tensor negative_log_likelihood(const Tensor& log_probabilities, const Tensor& classes, const Tensor& weight,
                               const Labelling& labelling) {
  const int64_t count = log_probabilities.size(1);
  const DType dtype = compute_dtype(log_probabilities.dtype());
  const Tensor ignored = eq(classes, labelling.ignore_index);
  const Tensor indices = check_range(prim::Checked::ClassIndex, masked_fill(classes, ignored, 0), 0, count - 1);
  const WatcherFlag checked(&Watcher::is_checked, true);

  Tensor losses = to(squeeze(gather(log_probabilities, 1, unsqueeze(indices, 1)), 1), dtype);
  const Tensor weights = weight.defined() ? to(index_select(weight, 0, indices), dtype) : Tensor();
  if (weight.defined()) losses = losses * weights;
  if (labelling.smoothing > 0) {
    const Tensor all = sum(weight.defined() ? log_probabilities * weight : log_probabilities, 1, false, dtype);
    losses = losses * (1 - labelling.smoothing) + all * (labelling.smoothing / static_cast<double>(count));
  }
  losses = masked_fill(-losses, ignored, 0);
  if (labelling.reduction != Reduction::None) losses = sum(losses);
  if (labelling.reduction == Reduction::Mean) {
    losses = losses / sum(weight.defined() ? masked_fill(weights, ignored, 0) : logical_not(ignored));
  }
  return to(losses, log_probabilities.dtype());
}

Tensor decomposed_cross_entropy(const Tensor& logits, const Tensor& classes, const Tensor& weight,
                                const Labelling& labelling) {
  const Tensor log_probabilities = log_softmax(logits, 1, compute_dtype(logits.dtype()));
  return to(negative_log_likelihood(log_probabilities, classes, weight, labelling), logits.dtype());
}

Tensor fused_cross_entropy(const Tensor& logits, const Tensor& classes, const Tensor& weight,
                           const Labelling& labelling) {
  const prim::CrossEntropyAttributes attributes = {labelling.ignore_index, labelling.reduction != Reduction::None,
                                                   labelling.reduction == Reduction::Mean};
  const Outputs outputs = run({.primitive = prim::cross_entropy,
                               .attributes = attributes,
                               .inputs = {logits, classes, weight},
                               .scalars = {labelling.smoothing}});
  if (!needs_grad({logits})) return outputs[0];

  record("CrossEntropyBackward", {logits}, {outputs[0]}, {logits, classes, weight, outputs[1]}, [=](Backward& back) {
    if (back.higher_order()) {
      return back.through({back.saved(0)}, [&](TensorList inputs) {
        return decomposed_cross_entropy(inputs[0], back.saved(1), back.saved(2), labelling);
      });
    }
    const Tensor grad = contiguous(to(back.grad(), DType::Float32));
    back.set(0, run_one({.primitive = prim::cross_entropy_backward,
                         .attributes = attributes,
                         .inputs = {back.saved(0), back.saved(1), back.saved(2), back.saved(3), grad},
                         .scalars = {labelling.smoothing}}));
  });
  return outputs[0];
}

Tensor cross_entropy_with_probabilities(const Tensor& logits, const Tensor& target, const Tensor& weight,
                                        const Labelling& labelling) {
  SORUS_CHECK(target.is_floating_point(),
              "cross_entropy: a target in the input's shape {} holds probabilities, but its dtype is {}",
              logits.sizes(), target.dtype());
  SORUS_CHECK(labelling.ignore_index < 0, "cross_entropy: ignore_index does not apply to probabilities");
  const int64_t dim = class_dim(logits);
  Tensor shares = target;
  if (labelling.smoothing > 0) {
    shares = shares * (1 - labelling.smoothing) + labelling.smoothing / static_cast<double>(logits.size(dim));
  }
  if (weight.defined()) {
    Shape sizes(logits.dim(), 1);
    sizes[dim] = weight.numel();
    shares = shares * view(weight, sizes);
  }
  return apply_reduction(-sum(log_softmax(logits, dim) * shares, dim), labelling.reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const Tensor logits = autocast_wide(input), weight = autocast_wide(options.weight);
  check_scores("cross_entropy", logits, weight);
  SORUS_CHECK(options.label_smoothing >= 0 && options.label_smoothing <= 1,
              "cross_entropy: label_smoothing must be from 0 to 1, but got {}", options.label_smoothing);
  const Labelling labelling = {options.ignore_index, options.reduction, options.label_smoothing};
  if (target.sizes() == logits.sizes()) {
    return cross_entropy_with_probabilities(logits, autocast_wide(target), weight, labelling);
  }
  const Samples samples("cross_entropy", logits, target, weight);
  const Tensor loss =
      logits.dtype() == DType::Float64
          ? decomposed_cross_entropy(samples.scores, samples.classes, weight, labelling)
          : fused_cross_entropy(contiguous(samples.scores), contiguous(samples.classes),
                                weight.defined() ? contiguous(to(weight, DType::Float32)) : weight, labelling);
  return samples.shaped(loss, options.reduction);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  const Tensor scores = autocast_wide(input), weight = autocast_wide(options.weight);
  check_scores("nll_loss", scores, weight);
  const Samples samples("nll_loss", scores, target, weight);
  const Labelling labelling = {options.ignore_index, options.reduction, 0};
  return samples.shaped(negative_log_likelihood(samples.scores, samples.classes, weight, labelling), options.reduction);
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.cross_entropy(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, "
     "reduction='mean', label_smoothing=0.0)",
     kFunction,
     +[](const Tensor& input, const Tensor& target, const Tensor& weight, LegacyFlag size_average, int64_t ignore_index,
         LegacyFlag reduce, Reduction reduction, double label_smoothing) {
       return cross_entropy(input, target,
                            {weight, ignore_index, choose_reduction(size_average, reduce, reduction), label_smoothing});
     }},
    {"nn.functional.nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, "
     "reduction='mean')",
     kFunction,
     +[](const Tensor& input, const Tensor& target, const Tensor& weight, LegacyFlag size_average, int64_t ignore_index,
         LegacyFlag reduce, Reduction reduction) {
       return nll_loss(input, target, {weight, ignore_index, choose_reduction(size_average, reduce, reduction)});
     }},
};

}  // namespace
}  // namespace sorus
