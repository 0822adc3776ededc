// Turns a residency into a graph, with reads as early and writes as patient as the arena allows.
#pragma once

#include "executor/budget/residency.h"

namespace sorus::executor {

/// When each stay's memory is taken and given back.
struct Timetable {
  /// Its read is issued before this step.
  std::vector<int32_t> starts;
  /// Its write is waited for before this step.
  std::vector<int32_t> ends;
  /// The model's price of the step: its time, and a share of the time of its transfers, which take a core and a disk.
  double price = 0;
};

Timetable plan_transfers(const Workload& workload, const Residency& residency, int64_t arena_bytes);

/// Its transfers are on stream 1. A private buffer's values wait in a buffer whose role is `Spill`.
graph::Graph build_graph(const Workload& workload, const Residency& residency, const Timetable& timetable);

}  // namespace sorus::executor
