#pragma once

#include "executor/budget/budget.h"
#include "sorus/compile.h"

namespace sorus::executor {

/// Compiles the trace only to describe its plan. `budget` may be null.
PlanReport report_on(graph::Trace trace, const Budget* budget);

}  // namespace sorus::executor
