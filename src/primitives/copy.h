#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// Writes its input to the output that the caller gives, broadcasting it and converting its dtype. If the input is
/// absent, it fills the output with scalar 0.
extern const Primitive copy;

}  // namespace sorus::prim
