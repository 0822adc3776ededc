#pragma once

#include "backends/cpu/registry.h"

namespace sorus::cpu {

/// The kernel that `prepare` makes for `signature` with every operand in its compute dtype (float32, float64 or int64).
/// Operands of other dtypes pass through dense copies in the workspace. The kernel must write its outputs whole.
KernelPtr prepare_widened(const Signature& signature, Prepare prepare);

template <Prepare prepare>
KernelPtr widened(const Signature& signature) {
  return prepare_widened(signature, prepare);
}

}  // namespace sorus::cpu
