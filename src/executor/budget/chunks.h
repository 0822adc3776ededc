#pragma once

#include "graph/graph.h"

namespace sorus::executor {

/// Does the producers and consumers of buffers above `limit` bytes in parts, and orders them part by part, so that
/// those buffers never exist whole. Writes to large outside buffers are done in parts too, so that these can be swapped
/// in pieces. The graph has been scheduled. Returns whether it changed.
bool split_into_chunks(graph::Graph& graph, int64_t limit);

}  // namespace sorus::executor
