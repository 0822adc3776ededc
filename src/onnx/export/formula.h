// Reads the formulas of the pointwise table as text, and builds their nodes. So a new row needs no rule of its own.
#pragma once

#include <string_view>

#include "onnx/export/builder.h"

namespace sorus::onnx::exporting {

/// `body` is in the table's language, over `operands` named a, b, c and d. They and the literals have `dtype`: float32,
/// float64 or int64. A condition is bool. A name that starts with a capital is an ONNX operator, which may end its
/// arguments with attributes, as in `Mod(a, b, fmod=1)`. Throws `NotImplementedError` for an unknown function.
Wire build_formula(Builder& builder, std::string_view body, const Wires& operands, DType dtype);

}  // namespace sorus::onnx::exporting
