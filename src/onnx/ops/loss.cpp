#include "sorus/ops/loss.h"

#include "onnx/ops/common.h"
#include "sorus/ops/softmax.h"

namespace sorus::onnx {
namespace {

NllLossOptions options_of(const Context& c) {
  SORUS_EXPECT(c.tensor(0).dim() >= 2, "the input must have a batch and classes, but has shape {}",
               c.tensor(0).sizes());
  constexpr Reduction kReductions[] = {Reduction::Mean, Reduction::Sum, Reduction::None};
  return {.weight = c.optional_tensor(2),
          .ignore_index = c.int_attribute("ignore_index", INT64_MIN),
          .reduction = kReductions[position_among(c, "reduction", {"mean", "sum", "none"})]};
}

Tensor targets(const Context& c) { return to(index_input(c, 1), DType::Int64); }

void negative_log_likelihood(Context& c) { c.output(nll_loss(real_input(c, 0), targets(c), options_of(c))); }

void softmax_cross_entropy(Context& c) {
  const auto [weight, ignore_index, reduction] = options_of(c);
  c.output(cross_entropy(real_input(c, 0), targets(c), {weight, ignore_index, reduction}));
  if (c.wants_output(1)) c.output(log_softmax(c.tensor(0), 1));
}

const Registration kRows({
    {"NegativeLogLikelihoodLoss",
     12,
     {2, 3},
     "ignore_index reduction",
     negative_log_likelihood,
     {.statistics = inputs({2})}},
    {"SoftmaxCrossEntropyLoss",
     12,
     {2, 3},
     "ignore_index reduction",
     softmax_cross_entropy,
     {.statistics = inputs({2})}},
});

}  // namespace
}  // namespace sorus::onnx
