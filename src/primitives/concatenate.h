#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct ConcatenateAttributes {
  int64_t dim;
};

/// Joins one or more inputs of one dtype along `dim`. The output is channels-last if all the inputs are.
extern const Primitive concatenate;

}  // namespace sorus::prim
