#pragma once

#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm_plan.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// A kernel with the operands and scalars of `prim::matmul`, for a floating-point problem.
KernelPtr prepare_gemm(const GemmProblem& problem, EpilogueLoop epilogue);

}  // namespace sorus::cpu
