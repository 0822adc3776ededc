// Moving runs of elements between dtypes and strides. Kernels compute in float32, float64 or int64, and use these to
// bring other dtypes and strided operands in and out, tile by tile.
#pragma once

#include <cstdint>

#include "sorus/dtype.h"

namespace sorus::cpu {

/// Converts `count` elements as `convert_element` does. Strides are in elements; the source's may be zero.
using Converter = void (*)(const void* source, int64_t source_stride, void* target, int64_t target_stride,
                           int64_t count);

/// The two dtypes are equal, or at least one of them is float32, float64 or int64.
Converter converter(DType from, DType to);

}  // namespace sorus::cpu
