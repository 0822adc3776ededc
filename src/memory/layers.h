// The planner's first placement, which takes O(n log n) on any problem.
#pragma once

#include "memory/packing.h"

namespace sorus::memory {

/// An offset for each block. The lowest level run of sections takes the earliest block that lies within it, or else
/// rises to its lower neighbour. A group counts as the rectangle around its pieces.
std::vector<int64_t> place_in_layers(const Packing& packing);

}  // namespace sorus::memory
