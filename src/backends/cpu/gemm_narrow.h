// The loops of float products whose `b` is stored in fewer bits. They widen it in registers, so that only the narrow
// bytes cross the memory bus.
#pragma once

#include "backends/cpu/convert.h"
#include "backends/cpu/gemm_kernels.h"

namespace sorus::cpu {

/// Named as in `GemmKernels`. The stride of `b` is in elements of its dtype: in bytes, for blocks of codes.
struct NarrowKernels {
  GemmKernels<float>::Product dots;
  GemmKernels<float>::Product stream;
  /// From the start of a block of codes to floats, with both strides 1. Null for other formats.
  Converter decode;
};

/// For float16 or bfloat16, or else for blocks of codes of 8 or 4 `bits`.
const NarrowKernels& narrow_kernels(DType dtype, int64_t bits);

}  // namespace sorus::cpu
