#pragma once

#include <vector>

#include "graph/accesses.h"

namespace sorus::graph {

/// Makes a copy needless, by keeping its source in the copy's target from the start. Working from the last copy to the
/// first moves each operand once. Nodes may be removed meanwhile, but not added.
class BufferMerger {
 public:
  explicit BufferMerger(Graph& graph);

  /// Whether node `copy` is the first to touch the buffer.
  bool starts_at(BufferId buffer, NodeId copy) const { return users_[buffer].front() == copy; }

  /// Whether the buffer of `source` can live in `target`, where node `copy` puts it. With `is_vacant` the caller knows
  /// that no earlier node touches the target.
  bool can_merge(const Operand& source, const Operand& target, NodeId copy, bool is_vacant) const;
  /// Changes every node but `copy`.
  void merge(const Operand& source, const Operand& target, NodeId copy);

 private:
  bool is_undisturbed(const Operand& target, NodeId first, NodeId copy, NodeId last) const;

  Graph& graph_;
  /// For each buffer, the nodes that read or write it, in order.
  std::vector<std::vector<NodeId>> users_;
  /// For each position, how many nodes before it may fail or have effects.
  std::vector<int32_t> checks_before_;
};

}  // namespace sorus::graph
