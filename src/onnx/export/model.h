// What `export_model` writes, for a caller that can watch the model's code.
#pragma once

#include "onnx/export/sampling.h"
#include "onnx/proto.h"
#include "sorus/onnx/export.h"

namespace sorus::onnx::exporting {

ModelProto build_model(const autograd::TensorFunction& function, TensorList arguments, const ExportOptions& options,
                       Guide& guide);

}  // namespace sorus::onnx::exporting
