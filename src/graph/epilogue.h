#pragma once

#include "graph/accesses.h"

namespace sorus::graph {

/// Makes the pointwise nodes that follow node `id` its `prim::Epilogue`. The node has no steps yet, and its primitive
/// must accept an epilogue. With one output it takes the place of the last of those nodes, and with more it keeps its
/// own. That place is returned; the others are left for `Graph::sweep`.
///
/// No write moves past a read of its buffer, so the same `accesses` serve for further calls in one pass.
NodeId attach_epilogue(Graph& graph, const Accesses& accesses, NodeId id);

/// Whether node `id` would read the same values just before node `place`.
bool can_delay(const Graph& graph, const Accesses& accesses, NodeId id, NodeId place);

/// `input`, broadcast to the sizes of `result`, with as few dimensions as can walk it in the order of `result` in
/// memory.
Operand in_memory_order(const Operand& input, const Layout& result);

/// Whether both have the same sizes, and each element the same offset.
bool is_arranged_alike(const Layout& a, const Layout& b);
/// Whether both have the same dtype, and their elements in row-major order have the same offsets. It knows of layouts
/// that are arranged alike, and of contiguous ones.
bool has_same_order(const Layout& a, const Layout& b);
/// Whether they also start at the same byte.
inline bool has_same_elements(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && has_same_order(a.layout, b.layout);
}

}  // namespace sorus::graph
