#pragma once

#include "onnx/proto.h"

namespace sorus::onnx {

/// A `TensorProto` message, whose data is checked against its shape.
TensorProto read_tensor(const Bytes& message);
/// Appends a `StringStringEntryProto` message.
void read_pair(std::string_view message, StringPairs& pairs);

}  // namespace sorus::onnx
