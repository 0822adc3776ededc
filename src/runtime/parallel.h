// Fork and join on the CPU thread pool. The caller works too. If the pool is busy with another caller, or the call is
// nested, the caller does all the tasks itself, so tasks must never wait for one another.
//
// Results must not depend on the thread count: cut sums by shape alone, and add the parts in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/function_ref.h"
#include "sorus/runtime.h"

namespace sorus {

/// Runs `task(index, worker)` for each index below `count`, and rethrows the first exception. `worker` is below
/// `max_workers` and selects a share of a workspace: pass what `get_num_threads()` gave when the kernel was prepared.
/// Worker w starts on the w-th part of the range, which keeps data in its cache from op to op, then helps the others.
void parallel_tasks(int64_t count, int max_workers, FunctionRef<void(int64_t index, int worker)> task);

/// Runs `body(begin, end)` over [0, count) in pieces of `grain`. A piece should take several microseconds.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= grain) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  parallel_tasks((count + grain - 1) / grain, INT32_MAX,
                 [&](int64_t index, int) { body(index * grain, std::min(count, (index + 1) * grain)); });
}

}  // namespace sorus
