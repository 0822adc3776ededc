// The commit point: a step that fails or is interrupted leaves the tensors outside it as they were, or fully updated.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace sorus::executor {

struct Protection {
  /// The first node that a call no longer turns back from.
  size_t commit = 0;

  struct Undo {
    /// It applies once this node has been started.
    size_t after;
    graph::Node node;
  };
  /// To be run from the last to the first.
  std::vector<Undo> undo;
};

/// The commit point is the first write to an outside buffer, unless a node that may fail has to come after it. Only
/// a node with effects that follows all such writes is let off. Then it follows that node.
size_t find_commit(const graph::Graph& graph);

/// A sentence on the node that holds back the commit point, if a mebibyte or more is written before it; else empty.
std::string note_on_late_commit(const graph::Graph& graph);

/// Adds nodes that save what the writes before the commit point replace.
Protection protect(graph::Graph& graph);

}  // namespace sorus::executor
