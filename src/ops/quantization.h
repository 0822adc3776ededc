#pragma once

#include "dispatch/quantized.h"

namespace sorus {

/// Throws for wrong bits, and inside a trace.
void check_quantizing(int64_t bits);

/// `input @ window + addend`, with the gradients of the two tensors. The shapes have been checked.
Tensor quantized_product(const Tensor& input, const QuantizedWindow& window, const Tensor& addend);

/// `set_data` that counts as a write, so that backward refuses the tensor if it was saved before.
void replace_values(const Tensor& target, const Tensor& values);

/// What `load_state_dict` does with one tensor. A quantized target stays so, with the bits that it has.
void load_values(const Tensor& target, const Tensor& source);

}  // namespace sorus
