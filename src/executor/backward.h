// A compiled call under eager autograd.
#pragma once

#include "executor/plan_cache.h"

namespace sorus::executor {

/// Puts a node for one tape of the plan on the real tape. Its gradient is the plan's compiled backward.
void record_backward(std::shared_ptr<const CachedPlan> plan, size_t tape, TensorList sources, TensorList results,
                     TensorList saved);

}  // namespace sorus::executor
