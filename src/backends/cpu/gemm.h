#pragma once

#include "backends/cpu/gemm_plan.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// A kernel with the operands and scalars of `prim::matmul`, for a floating-point problem.
KernelPtr prepare_gemm(const GemmProblem& problem);

}  // namespace sorus::cpu
