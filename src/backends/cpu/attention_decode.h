#pragma once

#include "primitives/primitive.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// `prim::attention` without statistics, for too few queries to fill a vector, as in decoding.
KernelPtr prepare_few_query_attention(const Signature& signature);

}  // namespace sorus::cpu
