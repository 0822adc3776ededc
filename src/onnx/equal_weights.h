// PyTorch's exporters store weights that happen to be equal only once, so that training would tie them.
#pragma once

#include "onnx/proto.h"

namespace sorus::onnx {

/// Gives each weight of the exported module an initializer of its own, as far as the file tells them apart. The stored
/// tensors must have been checked.
void separate_equal_weights(ModelProto& model);

}  // namespace sorus::onnx
