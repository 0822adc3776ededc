// Exporters spell out attention, the norms and GELU. This finds them again, so that they reach the fused kernels.
//
// A model has no shapes until it runs, and its scales may be computed from them. So only the structure is matched at
// load. Each call checks the shapes and the constants, and runs the original steps if they are not the op's.
#pragma once

#include "onnx/body.h"

namespace sorus::onnx {

/// `constants` has the values of the constant slots. It must come before `plan_releases`.
void fuse(Body& main, const Frame& constants, ListView<Slot> weights);

}  // namespace sorus::onnx
