// Decides what is in the arena when, by walking through the step with a limit on its size.
#pragma once

#include "executor/budget/workload.h"

namespace sorus::executor {

/// A time during which part of a buffer is in the arena. Times are indices into `Residency::steps`.
struct Stay {
  graph::BufferId home;
  ByteRange range;
  /// The first and the last step that use it.
  int32_t first;
  int32_t last;

  /// Whether it starts with a read from swap, which cannot be before step `earliest`.
  bool loads = false;
  int32_t earliest = 0;
  /// Whether `dirty` is written to swap, which can be once step `last_write` has run.
  bool stores = false;
  ByteRange dirty = {};
  int32_t last_write = -1;
};

struct Residency {
  struct Step {
    graph::NodeId node;
    bool is_recomputation;
    /// Parallel to the node's uses; -1 for a buffer that has memory of its own.
    SmallVector<int32_t, 4> stays = {};
  };

  std::vector<Step> steps;
  /// By their first steps.
  std::vector<Stay> stays;
};

struct ArenaLimits {
  /// At least the workload's largest need.
  int64_t most;
  /// Large buffers leave beyond this, which makes room to read ahead.
  int64_t comfortable;
};

/// Outside and result buffers that `has_memory` does not mark are in swap before the step and after it.
Residency plan_residency(const Workload& workload, const std::vector<bool>& has_memory, ArenaLimits limits);

}  // namespace sorus::executor
