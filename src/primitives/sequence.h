#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

enum class Spacing : uint8_t {
  Step,         ///< From a start by a step.
  Linear,       ///< From a start to an end.
  Logarithmic,  ///< The same for the exponents of scalar 2.
};

struct SequenceAttributes {
  Spacing spacing;
};

/// Fills the 1-d output that the caller gives. Its two numbers are the 0-d inputs 0 and 1 or, where those are absent,
/// scalars 0 and 1. For an output of integers they are first rounded towards zero.
extern const Primitive sequence;

}  // namespace sorus::prim
