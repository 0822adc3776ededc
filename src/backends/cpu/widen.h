#pragma once

#include "backends/cpu/registry.h"
#include "core/function_ref.h"

namespace sorus::cpu {

/// The kernel that `prepare` makes for `signature` with every operand in its compute dtype (float32, float64 or int64).
/// Operands of other dtypes pass through dense copies in the workspace. The kernel must write its outputs whole.
KernelPtr prepare_widened(const Signature& signature, FunctionRef<KernelPtr(const Signature&)> prepare);

template <Prepare prepare>
KernelPtr widened(const Signature& signature) {
  return prepare_widened(signature, [](const Signature& wide) { return prepare(wide); });
}

}  // namespace sorus::cpu
