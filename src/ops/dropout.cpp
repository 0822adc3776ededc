// Ops that add noise to activations.
#include <cmath>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/random.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/softmax.h"

namespace sorus {
namespace {

/// `input * keep * scale` in one pass. It is its own gradient, for which it saves one byte an element.
Tensor scale_kept(const Tensor& input, const Tensor& keep, double scale) {
  Tensor result;
  {
    const NoGrad no_grad;
    result = addcmul(new_zeros(input, {}), input, keep, scale);
  }
  if (needs_grad({input})) {
    record("DropoutBackward", {input}, {result}, {keep},
           [scale](Backward& back) { back.set(0, scale_kept(back.grad(), back.saved(0), scale)); });
  }
  return result;
}

struct DropoutKind {
  const char* op;
  /// If not zero, one decision covers all dimensions after this many.
  int64_t channel_dims = 0;
  bool alpha = false;
};

Tensor draw_mask(const DropoutKind& kind, const Tensor& input, double p) {
  const TensorOptions options = {.dtype = DType::Bool};
  if (kind.channel_dims == 0) return bernoulli_(empty_like(input, options), 1 - p);
  SORUS_CHECK(input.dim() >= kind.channel_dims, "{}: an input of shape {} has no channels", kind.op, input.sizes());
  Shape sizes = input.sizes().first(kind.channel_dims);
  sizes.resize(input.dim(), 1);
  return bernoulli_(new_empty(input, sizes, options), 1 - p);
}

/// Dropped elements take SELU's lower limit, and an affine map then restores zero mean and unit variance.
Tensor saturate_dropped(const Tensor& input, const Tensor& keep, double p) {
  constexpr double kLimit = -1.7580993408473766;
  const double scale = 1 / std::sqrt((1 - p) * (1 + p * kLimit * kLimit));
  return where(keep, input, kLimit) * scale - scale * kLimit * p;
}

Tensor drop(const DropoutKind& kind, const Tensor& input, double p, bool training, bool inplace) {
  SORUS_CHECK_AS(ValueError, p >= 0 && p <= 1, "{}: p must lie in [0, 1], got {}", kind.op, p);
  if (!training || p == 0 || input.numel() == 0) return input;
  if (p == 1) return inplace ? mul_(input, 0) : input * 0;
  SORUS_CHECK(input.is_floating_point(), "{}: the input must be floating-point, not {}", kind.op, input.dtype());
  const Tensor keep = draw_mask(kind, input, p);
  const Tensor result = kind.alpha ? saturate_dropped(input, keep, p) : scale_kept(input, keep, 1 / (1 - p));
  return inplace ? copy_(input, result) : result;
}

}  // namespace

Tensor dropout(const Tensor& input, double p, bool training, bool inplace) {
  return drop({"dropout"}, input, p, training, inplace);
}

Tensor dropout1d(const Tensor& input, double p, bool training, bool inplace) {
  SORUS_CHECK(input.dim() == 2 || input.dim() == 3, "dropout1d: the input must be 2-d or 3-d, not of shape {}",
              input.sizes());
  return drop({"dropout1d", input.dim() - 1}, input, p, training, inplace);
}

Tensor dropout2d(const Tensor& input, double p, bool training, bool inplace) {
  return drop({"dropout2d", 2}, input, p, training, inplace);
}

Tensor dropout3d(const Tensor& input, double p, bool training, bool inplace) {
  return drop({"dropout3d", input.dim() == 5 ? 2 : 1}, input, p, training, inplace);
}

Tensor alpha_dropout(const Tensor& input, double p, bool training, bool inplace) {
  return drop({"alpha_dropout", 0, true}, input, p, training, inplace);
}

Tensor feature_alpha_dropout(const Tensor& input, double p, bool training, bool inplace) {
  return drop({"feature_alpha_dropout", 2, true}, input, p, training, inplace);
}

Tensor gumbel_softmax(const Tensor& logits, double tau, bool hard, int64_t dim) {
  SORUS_CHECK(logits.is_floating_point(), "gumbel_softmax: the logits must be floating-point, not {}", logits.dtype());
  // In float16 a short waiting time would round to zero, and its logarithm to infinity.
  const Tensor waits = exponential_(new_empty(logits, logits.sizes(), {.dtype = compute_dtype(logits.dtype())}));
  Tensor soft = softmax((logits - to(log(waits), logits.dtype())) / tau, dim);
  if (!hard) return soft;
  return scatter_(zeros_like(soft), dim, argmax(soft, dim, true), 1) + (soft - soft.detach());
}

namespace {

const schema::Rows kRows = {
    {"dropout(input, p, train)", kFunction,
     +[](const Tensor& input, double p, bool train) { return dropout(input, p, train); }},
    {"nn.functional.dropout(input, p=0.5, training=True, inplace=False)", kFunction, dropout},
    {"nn.functional.dropout1d(input, p=0.5, training=True, inplace=False)", kFunction, dropout1d},
    {"nn.functional.dropout2d(input, p=0.5, training=True, inplace=False)", kFunction, dropout2d},
    {"nn.functional.dropout3d(input, p=0.5, training=True, inplace=False)", kFunction, dropout3d},
    {"nn.functional.alpha_dropout(input, p=0.5, training=False, inplace=False)", kFunction, alpha_dropout},
    {"nn.functional.feature_alpha_dropout(input, p=0.5, training=False, inplace=False)", kFunction,
     feature_alpha_dropout},
    {"nn.functional.gumbel_softmax(logits, tau=1.0, hard=False, eps=1e-10, dim=-1)", kFunction,
     +[](const Tensor& logits, double tau, bool hard, double eps, int64_t dim) {
       if (eps != 1e-10) warn("gumbel_softmax: eps has no effect, as in PyTorch");
       return gumbel_softmax(logits, tau, hard, dim);
     }},
};

}  // namespace
}  // namespace sorus
