#pragma once

#include <optional>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// The input is first converted to `dtype`, if given. A slice that is all -inf, or holds +inf or NaN, becomes NaN.
Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor softmin(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});

}  // namespace sorus
#pragma GCC visibility pop
