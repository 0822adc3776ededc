// The static memory planner: lifetimes in, offsets out.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sorus/list_view.h"

namespace sorus::memory {

/// A buffer that is live from `lower` up to, but not including, `upper`.
struct Interval {
  int64_t lower;
  int64_t upper;
  int64_t size;
};

struct OffsetOptions {
  /// Every offset is a multiple of it.
  int64_t alignment = 1;
};

struct Offsets {
  std::vector<int64_t> offsets;
  int64_t height = 0;       ///< The end of the highest buffer.
  int64_t lower_bound = 0;  ///< The most bytes live at once, with sizes rounded up to the alignment.
};

/// Buffers that are live together get ranges that do not overlap. The result depends on the arguments alone.
Offsets place(ListView<Interval> buffers, const OffsetOptions& options = {});

}  // namespace sorus::memory
