#pragma once

#include <unordered_map>
#include <vector>

#include "graph/journal.h"

namespace sorus::graph {

/// Counts the references to new tensors and storages that a function's results and the inputs' gradients account for,
/// through views, gradients and the tape. Any other reference is held by something that a plan cannot reach.
class Census {
 public:
  /// Nodes up to `first_sequence` existed before the trace.
  Census(Journal& journal, TensorList outputs, uint64_t first_sequence);

  /// The buffers that something else keeps alive.
  std::vector<BufferId> leaks() const;
  /// Whether the input, a captured one, will be gone with the trace. Then the function made it, unseen.
  bool is_orphan(const Journal::Watched& input) const;
  /// Why a plan cannot stand for these tensors and their tape; null if it can.
  const char* obstacle() const { return obstacle_; }
  /// Whether backward can still pass through a part of the tape.
  bool has_live_tape() const { return has_saved_ || (has_nodes_ && !has_released_); }

 private:
  uint32_t count(const void* object) const;
  void add(const Tensor& tensor);
  void add(const Edge& edge);
  void visit(const Tensor& tensor);
  void visit(const sorus::Node& node);

  const Journal& journal_;
  uint64_t first_sequence_;
  std::unordered_map<const void*, uint32_t> counts_;
  /// The inputs' own nodes, at which the tape ends.
  std::unordered_set<const void*> border_;
  /// The outputs of nodes that other nodes read.
  std::unordered_set<const void*> read_;
  std::vector<const Tensor*> tensors_;
  std::vector<const sorus::Node*> nodes_;
  const char* obstacle_ = nullptr;
  bool has_nodes_ = false;
  bool has_saved_ = false;
  bool has_released_ = false;
};

}  // namespace sorus::graph
