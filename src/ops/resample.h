#pragma once

#include "primitives/resample.h"
#include "sorus/tensor.h"

namespace sorus {

/// Applies each step to its dimension, in the cheapest order. The result is dense in `format`. Narrow floats are
/// rounded only once.
Tensor resample(const Tensor& input, ListView<prim::ResampleAttributes> steps, MemoryFormat format);

}  // namespace sorus
