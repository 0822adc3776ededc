// What the rules for pooling share.
#pragma once

#include "onnx/export/step.h"
#include "primitives/window.h"

namespace sorus::onnx::exporting {

/// The windows along one axis, with the sizes before and after.
struct Axis {
  prim::Windows windows;
  Int size;
  Int count;
};

/// `MaxPool` or `AveragePool` over the dimensions of `x` after the first two, one for each of `axes`. The windows are
/// not adaptive. The node has the maxima's indices too if `with_indices`.
const Node& pool(Builder& builder, const char* type, Wire x, const std::vector<Axis>& axes,
                 std::vector<Attribute> attributes, bool with_indices = false);

/// Makes adaptive windows ordinary ones if they are evenly spaced at every size. Returns whether they are ordinary.
bool make_regular(Axis& axis);

}  // namespace sorus::onnx::exporting
