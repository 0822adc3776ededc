#pragma once

#include <functional>

#include "sorus/nn/module.h"
#include "sorus/ops/loss.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

/// A module that is called with an input and a target.
class Loss : public Callable<Tensor(Tensor, Tensor)> {
 protected:
  Tensor forward(const Tensor& input, const Tensor& target) override { return function_(input, target); }

  /// Each loss sets this. It must not capture `this`, because modules move.
  std::function<Tensor(const Tensor& input, const Tensor& target)> function_;
};

struct BCEWithLogitsOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight = {};
};

// Weights become buffers.
// clang-format off
struct MSELoss : Loss { explicit MSELoss(Reduction reduction = Reduction::Mean); };
struct L1Loss : Loss { explicit L1Loss(Reduction reduction = Reduction::Mean); };
struct SmoothL1Loss : Loss { explicit SmoothL1Loss(Reduction reduction = Reduction::Mean, double beta = 1); };
struct HuberLoss : Loss { explicit HuberLoss(Reduction reduction = Reduction::Mean, double delta = 1); };
struct KLDivLoss : Loss { explicit KLDivLoss(Reduction reduction = Reduction::Mean, bool log_target = false); };
struct CrossEntropyLoss : Loss { explicit CrossEntropyLoss(const CrossEntropyOptions& options = {}); };
struct NLLLoss : Loss { explicit NLLLoss(const NllLossOptions& options = {}); };
struct BCELoss : Loss { explicit BCELoss(Reduction reduction = Reduction::Mean, const Tensor& weight = {}); };
struct BCEWithLogitsLoss : Loss { explicit BCEWithLogitsLoss(const BCEWithLogitsOptions& options = {}); };
// clang-format on

}  // namespace sorus::nn
#pragma GCC visibility pop
