// Steps that the `infer` functions of many primitives share.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// Makes `layouts` the outputs. If the caller gave outputs, they must be exactly these.
void infer_outputs(const char* op, Signature& signature, ListView<Layout> layouts);

/// Throws unless `operand` is absent, or contiguous with this dtype and number of elements.
void check_packed(const char* op, const Layout& operand, DType dtype, int64_t numel);

/// Throws unless `operand` is contiguous, and float32 or a narrower float.
void check_float_rows(const char* op, const Layout& operand);

}  // namespace sorus::prim
