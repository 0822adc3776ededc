// The static memory planner: lifetimes in, offsets out.
#pragma once

#include <cstdint>
#include <vector>

#include "sorus/memory.h"

namespace sorus::memory {

struct Offsets {
  std::vector<int64_t> offsets;
  int64_t height = 0;       ///< The end of the highest buffer, rounded up to the alignment.
  int64_t lower_bound = 0;  ///< The most bytes live at once, with sizes rounded up to the alignment.
};

/// `plan_offsets`, with the height that it reached.
Offsets place(ListView<Interval> buffers, const OffsetOptions& options = {});

}  // namespace sorus::memory
