// The passes, one file each in `passes/`. Each keeps the meaning of the graph, and leaves it swept.
#pragma once

#include "graph/graph.h"

namespace sorus::graph {

/// Runs all the passes, in order. With `SORUS_VERIFY=1` the verifier runs after each.
void optimize(Graph& graph);

void remove_dead_code(Graph& graph);

}  // namespace sorus::graph
