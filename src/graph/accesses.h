#pragma once

#include <vector>

#include "graph/graph.h"

namespace sorus::graph {

/// An index into `Graph::nodes`.
using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

/// Who reads and writes each buffer, in the graph as it was when this was made. The prologue is left out.
class Accesses {
 public:
  explicit Accesses(const Graph& graph);

  /// In order, each node once. A node that updates its outputs reads them too.
  ListView<NodeId> readers(BufferId buffer) const { return buffers_[buffer].readers; }
  ListView<NodeId> writers(BufferId buffer) const { return buffers_[buffer].writers; }

  /// The node that gives a private buffer all of its values, if no other writes to it; else `kNoNode`. Such a buffer
  /// is a plain value: it means the same to every reader.
  NodeId definition(BufferId buffer) const { return buffers_[buffer].definition; }

  /// Whether a node strictly between the two may write, or read, the buffer. A node with effects may do both to any
  /// outside buffer.
  bool is_written_between(BufferId buffer, NodeId after, NodeId before) const;
  bool is_read_between(BufferId buffer, NodeId after, NodeId before) const;

  /// Whether the buffer is the same in every call until a stable buffer changes: it is constant, derived, stable and
  /// unwritten, or a plain value computed from such. Work on steady buffers alone can move to the prologue.
  bool is_steady(BufferId buffer) const { return buffers_[buffer].is_steady; }

 private:
  struct Entry {
    SmallVector<NodeId, 2> readers;
    SmallVector<NodeId, 2> writers;
    NodeId definition = kNoNode;
    bool is_outside = false;
    bool is_steady = false;
  };

  void find_steady(const Graph& graph);

  std::vector<Entry> buffers_;
  std::vector<NodeId> effects_;
};

/// For each node, the earlier nodes that it must follow, each once: those that touch the same bytes where one of the
/// two writes. Nodes with effects keep their order among themselves, and against those that use outside buffers or
/// variables. Nodes that may fail keep their order, so that the first error is the one that eager mode raises,
/// and those that rely on their checks follow them.
std::vector<std::vector<NodeId>> dependencies(const Graph& graph);

}  // namespace sorus::graph
