#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus::nn::utils {

/// Scales the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns the norm they had.
Tensor clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2);
void clip_grad_value_(TensorList parameters, double clip_value);

/// Drops the gradients, or fills them with zeros.
void zero_grad(TensorList parameters, bool set_to_none = true);

}  // namespace sorus::nn::utils
#pragma GCC visibility pop
