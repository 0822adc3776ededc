// Losses whose targets are class indices, beside `cross_entropy` and `nll_loss`.
#pragma once

#include "sorus/ops/loss.h"

#pragma GCC visibility push(default)
namespace sorus {

struct CtcOptions {
  int64_t blank = 0;
  /// The mean is that of the losses, each divided by its target's length.
  Reduction reduction = Reduction::Mean;
  /// A target that its input cannot produce has a loss and a gradient of zero.
  bool zero_infinity = false;
};
/// `log_probs` is a `log_softmax` of shape (time, batch, classes). `targets` has a padded row for each sequence, or is
/// all of them end to end. It has no second derivative.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options = {});

struct MultiMarginOptions {
  /// 1 or 2.
  int64_t p = 1;
  double margin = 1;
  /// One factor for each class.
  Tensor weight = {};
  Reduction reduction = Reduction::Mean;
};
/// The hinge loss of the target class against each other class.
Tensor multi_margin_loss(const Tensor& input, const Tensor& target, const MultiMarginOptions& options = {});
/// The same for several classes: a row of `target` lists them, up to its first -1.
Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean);

}  // namespace sorus
#pragma GCC visibility pop
