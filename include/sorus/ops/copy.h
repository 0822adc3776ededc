#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Broadcasts `source` and converts its dtype.
const Tensor& copy_(const Tensor& target, const Tensor& source);
const Tensor& fill_(const Tensor& target, const Operand& value);
const Tensor& zero_(const Tensor& target);

Tensor clone(const Tensor& input, MemoryFormat format = MemoryFormat::Preserve);

/// These return `input` itself if it already is what is asked for.
Tensor contiguous(const Tensor& input, MemoryFormat format = MemoryFormat::Contiguous);
Tensor to(const Tensor& input, DType dtype);
/// Takes the dtype, device and memory format from `options`.
Tensor to(const Tensor& input, const TensorOptions& options, bool copy = false);

}  // namespace sorus
#pragma GCC visibility pop
