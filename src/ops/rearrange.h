#pragma once

#include "sorus/tensor.h"

namespace sorus {

/// Each position of the int64 vector `counts`, as often as its count says. The counts must add up to `total`.
Tensor repeat_positions(const Tensor& counts, int64_t total);

}  // namespace sorus
