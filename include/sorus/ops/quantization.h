// Matrices in 16, 8 or 4 bits a number. A quantized tensor keeps its dtype and works in any op that only reads it.
// `sorus/nn/quantize.h` converts a whole model.
#pragma once

#include <optional>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// `matrix` is float32, float16 or bfloat16, and finite. The result does not require a gradient.
Tensor quantize(const Tensor& matrix, int64_t bits = 8);

/// A quantized tensor's values in a new, ordinary tensor. Any other is converted to float32.
Tensor dequantize(const Tensor& input);

/// Not set unless the tensor is quantized, or is a view of one that is.
std::optional<int64_t> quantized_bits(const Tensor& input);

}  // namespace sorus
#pragma GCC visibility pop
