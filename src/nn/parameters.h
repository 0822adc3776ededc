// The initial tensors of the built-in layers, allocated as long-lived.
#pragma once

#include "sorus/tensor.h"

namespace sorus::nn {

Tensor empty_parameter(IntList sizes);
Tensor constant_parameter(IntList sizes, double value);
/// Uniform within 1 / sqrt(`fan_in`) of zero: the default for weights and biases.
Tensor uniform_parameter(IntList sizes, int64_t fan_in);

/// The inputs that one output of a layer with this weight depends on.
int64_t fan_in(IntList weight_sizes);

/// Throws `ValueError`, naming `module`, unless `p` is in [0, 1].
void check_dropout(const char* module, double p);

}  // namespace sorus::nn
