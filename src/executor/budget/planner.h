// Chooses how a step runs within a budget. docs/compiler.md describes the search.
#pragma once

#include "executor/assembly.h"
#include "executor/budget/budget.h"

namespace sorus::executor {

/// Compiles `graph`, which is that of `trace`. If it does not fit `budget`, which may be null, it takes the cheapest
/// mix of chunks, recomputation and swapping that does, or throws `OutOfMemoryError`. `least_bytes`, unless it is null,
/// gets the smallest budget that is accepted.
Assembly assemble(graph::Graph graph, const graph::Trace& trace, const Budget* budget, int64_t* least_bytes = nullptr);

}  // namespace sorus::executor
