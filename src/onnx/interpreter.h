#pragma once

#include "onnx/body.h"

namespace sorus::onnx {

/// Runs a body whose inputs, and all that it uses from outside, are in the frame. It leaves none of its own values
/// there, even if it throws.
std::vector<Value> run_body(const Body& body, Frame& frame);

}  // namespace sorus::onnx
