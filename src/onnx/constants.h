#pragma once

#include "onnx/value.h"

namespace sorus::onnx {

/// Marks the value as constant. Its memory becomes read-only, so a plan may keep it though the trace did not see it
/// made.
Value as_constant(Value value);

}  // namespace sorus::onnx
