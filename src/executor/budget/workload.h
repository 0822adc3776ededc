// A scheduled graph as the budget's planner sees it: what each node holds in memory, and what it costs.
#pragma once

#include <vector>

#include "executor/kernels.h"
#include "graph/accesses.h"

namespace sorus::executor {

/// Bytes of one buffer.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool contains(const ByteRange& other) const { return begin <= other.begin && other.end <= end; }
  bool meets(const ByteRange& other) const { return begin < other.end && other.begin < end; }
  void include(const ByteRange& other);
  /// What a copy takes in an arena, where it has the same alignment as in its buffer.
  int64_t room() const;
};

/// All that one node does to one buffer.
struct Use {
  graph::BufferId buffer;
  ByteRange touched = {};
  ByteRange written = {};
  /// What is brought into memory for it: a small part of the buffer, or else all.
  ByteRange held = {};
  /// Whether it writes every byte of `held`, and reads none.
  bool replaces = false;
};

/// The model's prices are constants, so that a plan is the same in every run.
double transfer_seconds(int64_t bytes);

class Workload {
 public:
  struct Work {
    /// Of private, outside and result buffers.
    SmallVector<Use, 4> uses;
    int64_t workspace_bytes = 0;
    double seconds = 0;
    /// When it starts if nothing is added.
    double start = 0;
  };

  Workload(graph::Graph graph, Kernels& kernels);

  /// The first node from `now` on that uses the buffer, or `kNoNode`.
  graph::NodeId next_user(graph::BufferId buffer, graph::NodeId now) const;
  const Use& use(graph::NodeId node, graph::BufferId buffer) const;
  /// The node that can give a private buffer its values again just before node `now`, or `kNoNode`.
  graph::NodeId recomputer(graph::BufferId buffer, graph::NodeId now) const;
  /// What a node needs in the arena, and the most that any does. `stays` marks the buffers with memory of their own.
  int64_t need(graph::NodeId id, const std::vector<bool>& stays) const;
  int64_t largest_need(const std::vector<bool>& stays) const;

  const graph::Graph graph;
  const graph::Accesses accesses;
  std::vector<Work> work;
  double seconds = 0;
  /// For each buffer, in order.
  std::vector<std::vector<graph::NodeId>> users;

 private:
  void add_uses(graph::NodeId id, Work& work);

  bool has_effects_ = false;
};

}  // namespace sorus::executor
