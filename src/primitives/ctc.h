#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct CtcAttributes {
  int64_t blank;
  int64_t zero_infinity;
  int64_t with_gradient;
};

/// Connectionist temporal classification. Inputs, all contiguous: log-probabilities (time, batch, classes); the int64
/// targets, as rows or one after another; and the int64 lengths of the inputs and of the targets. Outputs: the loss of
/// each sequence and, if asked for, its gradient as PyTorch has it: that of the logits behind the log-probabilities.
extern const Primitive ctc_loss;

}  // namespace sorus::prim
