// Keeps a function's calls within its budget: before each, it puts the tensors where the plan expects them.
#pragma once

#include <mutex>
#include <optional>

#include "dispatch/bound_call.h"
#include "executor/assembly.h"
#include "executor/boundary.h"
#include "executor/budget/neighbours.h"
#include "executor/turn.h"
#include "memory/swap_file.h"
#include "sorus/error.h"

namespace sorus::executor {

class Budget {
 public:
  class Call;

  Budget(int64_t bytes, std::string swap_dir);

  void release_spill();

  const int64_t bytes;
  memory::SwapSpace swap_space;
  const std::shared_ptr<WorkQueue> transfers = std::make_shared<WorkQueue>();

 private:
  /// Guards the spill.
  std::mutex mutex_;
  std::shared_ptr<const memory::Extent> spill_;
  /// That of accelerators. Only the call that has the turn uses its bytes.
  Ref<Storage> parked_spill_;

  /// For the call that has the turn: what the last one left to spare, and the pool's idle bytes that it cannot release.
  int64_t spare_bytes_ = 0;
  int64_t stuck_bytes_ = 0;
};

/// Calls take turns, since each may use the whole budget. All room on the disk is reserved before anything changes.
class Budget::Call {
 public:
  Call(Resources& function, const graph::Trace& trace, const Assembly& assembly, Boundary& boundary);

  void make_room_for_prologue();
  /// Unless it fits beside the call, and the results will reuse it.
  void release_idle_memory();
  void serve(Frame& frame, ListView<Storage*> written);
  /// For the handler of an error after the commit point. If a swap failed, the tensors being written lose their values.
  void note_loss() noexcept;

 private:
  /// The storages of these tensors and of their gradients, except those in `seen` and those that the call will replace.
  std::vector<Ref<Storage>> find_bystanders(TensorList captured, std::unordered_set<const Storage*> seen) const;
  void swap_out_inputs();
  void reserve_disk();
  void evict(ListView<Ref<Storage>> bystanders, ListView<std::shared_ptr<Resources>> other_functions);
  void swap_in_inputs();
  void place_swapped_results();
  int64_t idle_bytes() const;
  bool is_used(size_t buffer) const { return buffer >= trace_.outside.size() || trace_.outside[buffer].is_used; }

  Resources& function_;
  Budget& budget_;
  const graph::Trace& trace_;
  const Assembly& assembly_;
  Boundary& boundary_;
  const Turn turn_;
  std::optional<Turn> storages_turn_;
  std::shared_ptr<const memory::Extent> spill_;
  Ref<Storage> parked_spill_;
  std::vector<std::pair<graph::BufferId, std::shared_ptr<const memory::Extent>>> result_extents_;
  std::atomic<bool> has_failed_{false};
  PossibleLoss loss_;
};

}  // namespace sorus::executor
