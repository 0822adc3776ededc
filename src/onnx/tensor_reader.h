#pragma once

#include "onnx/proto.h"

namespace sorus::onnx {

/// A `TensorProto` message, whose data is checked against its shape.
TensorProto read_tensor(const Bytes& message);
/// Appends a `StringStringEntryProto` message.
void read_pair(std::string_view message, StringPairs& pairs);
/// The `metadata_props` among a message's other fields. They are only hints, so if they are damaged there are none.
StringPairs read_metadata(std::string_view rest, uint32_t field);

}  // namespace sorus::onnx
