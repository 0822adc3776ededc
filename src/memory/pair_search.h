// An exact search that knows the shapes of groups. It prunes little, so it decides only small problems.
#pragma once

#include "memory/packing.h"

namespace sorus::memory {

/// Looks for offsets that fit `capacity` until the meter reaches `deadline`, and sets `offsets` if it finds them.
/// No single block may be larger than `capacity`.
Outcome search_pairs(const Packing& packing, int64_t capacity, WorkMeter& meter, int64_t deadline,
                     std::vector<int64_t>& offsets);

}  // namespace sorus::memory
