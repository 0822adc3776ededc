// Writes ONNX files. No tensor of a model that is given here has external data.
#pragma once

#include <string>

#include "onnx/proto.h"

namespace sorus::onnx {

/// The most bytes that protobuf's readers take in one message.
inline constexpr int64_t kMaxModelBytes = INT32_MAX;

/// Replaces the file at `path`. If the model has more than `max_bytes`, its large tensors go to `path` + ".data".
/// Whenever it is interrupted, `path` is the old model or the new one, with the data that belongs to it.
void write_model(const char* op, const ModelProto& model, const std::string& path, int64_t max_bytes = kMaxModelBytes);

/// Throws `ValueError` if the model needs external data.
std::string serialize_model(const char* op, const ModelProto& model);

}  // namespace sorus::onnx
