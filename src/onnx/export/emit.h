// Turns a finished graph into the structures of a file.
#pragma once

#include "onnx/export/builder.h"

namespace sorus::onnx::exporting {

/// Throws `NotImplementedError` if a result needs a missing node.
void check_complete(const Block& main);

/// `inputs` and `outputs` describe those of `main`, which is complete.
GraphProto emit(const Block& main, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs);

/// With the sizes that are fixed.
ValueInfoProto value_info(std::string name, Wire value);

}  // namespace sorus::onnx::exporting
