// Names from a file, and what went wrong where, in errors.
#pragma once

#include <string>

#include "onnx/proto.h"

namespace sorus::onnx {

/// "node 'conv1' (Conv)". A node without a name goes by its first output.
std::string describe(const NodeProto& node);
/// "Conv", or "com.example.Conv" outside the standard domain.
std::string operator_name(const NodeProto& node);

/// Call in a `catch` block. Throws again, with `place` before the message if the exception is one of Sorus's own. The
/// message is made printable, since it has names from the file.
[[noreturn]] void rethrow_in(const std::string& place);

}  // namespace sorus::onnx
