#pragma once

#include <algorithm>

#include "executor/plan.h"
#include "executor/prologue.h"
#include "graph/trace.h"

namespace sorus::executor {

/// The memory that an outside or result buffer takes.
int64_t held_bytes(const graph::Buffer& buffer);

/// A graph in its final order, made ready to run, and the memory that a call of it takes.
struct Assembly {
  /// `scheduled` stands for the graph of `trace`.
  Assembly(graph::Graph scheduled, const graph::Trace& trace, std::vector<std::shared_ptr<WorkQueue>> streams,
           Kernels& kernels, Order order);

  /// The prologue runs while there is no arena.
  int64_t peak_bytes() const { return state_bytes + result_bytes + kept_bytes + working_bytes(); }
  int64_t working_bytes() const { return std::max(plan.arena_bytes(), scratch_bytes); }

  graph::Graph graph;
  std::vector<Placement> placements;
  Plan plan;
  Prologue prologue;

  int64_t state_bytes = 0;
  int64_t result_bytes = 0;
  int64_t kept_bytes = 0;
  int64_t scratch_bytes = 0;
};

}  // namespace sorus::executor
