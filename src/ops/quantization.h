#pragma once

#include "dispatch/quantized.h"

namespace sorus {

/// Throws `ValueError` unless `quantize` takes that many.
void check_quantized_bits(int64_t bits);

/// `input @ window + addend`, with the gradients of the two tensors. The shapes have been checked.
Tensor quantized_product(const Tensor& input, const QuantizedWindow& window, const Tensor& addend);

/// What `load_state_dict` does with one tensor. A quantized target stays so, with the bits that it has.
void load_values(const Tensor& target, const Tensor& source);

}  // namespace sorus
