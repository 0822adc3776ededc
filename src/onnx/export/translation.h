// From recordings to a graph.
#pragma once

#include "onnx/export/memory.h"

namespace sorus::onnx::exporting {

/// Fills and closes the builder's main block. The recordings differ only in their numbers.
void translate_all(Builder& builder, const std::vector<Recording>& recordings, const nn::Named<Tensor>& weights);

}  // namespace sorus::onnx::exporting
