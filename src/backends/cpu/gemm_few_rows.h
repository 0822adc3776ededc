// The loops of float products that are bound by reading `b`, which may be stored in fewer bits. They widen it in
// registers, so that only the narrow bytes cross the memory bus.
#pragma once

#include "backends/cpu/convert.h"
#include "backends/cpu/gemm_kernels.h"

namespace sorus::cpu {

/// The most results for which `row_sums` is fast, since it passes over them again and again.
inline constexpr int64_t kSummedResults = 6144;

/// The stride of `b` is in elements of its dtype: in bytes, for blocks of codes.
struct FewRowKernels {
  /// As in `GemmKernels`.
  GemmKernels<float>::Product dots;
  /// The product as sums of the scaled rows of `b`, of any depth.
  GemmKernels<float>::Product row_sums;
  /// From the start of a block of codes to floats, with both strides 1. Null for other formats.
  Converter decode;
};

/// For float32, float16 or bfloat16, or else for blocks of codes of 8 or 4 `bits`.
FewRowKernels few_row_kernels(DType dtype, int64_t bits);

}  // namespace sorus::cpu
