// The planner's exact search.
#pragma once

#include "memory/packing.h"

namespace sorus::memory {

/// About the least work that the search needs to place every block once.
int64_t skyline_descent_work(const Packing& packing);

/// Looks for offsets that fit `capacity` until the meter reaches `deadline`, and sets `offsets` if it finds them.
/// A group counts as the rectangle around its pieces, so `kCannotFit` is a proof only if the packing is plain.
Outcome search_skyline(const Packing& packing, int64_t capacity, WorkMeter& meter, int64_t deadline,
                       std::vector<int64_t>& offsets);

}  // namespace sorus::memory
