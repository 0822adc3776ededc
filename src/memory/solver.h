// Shares the planner's work among its heuristic and its searches.
#pragma once

#include "memory/first_fit.h"

namespace sorus::memory {

/// Starts from a quick placement, and keeps the lowest that it has seen.
class Solver {
 public:
  /// The packing must outlive it.
  Solver(const Packing& packing, int64_t work_limit);

  /// `capacity` must be at least the highest load and the largest block.
  Outcome fit(int64_t capacity);
  /// Stops early at `bound`, which must be at least the highest load and the largest block.
  void minimize(int64_t bound);

  /// One for each block.
  const std::vector<int64_t>& offsets() const { return offsets_; }

 private:
  int64_t work_left() const { return deadline_ - meter_.spent(); }
  void keep_if_lower(std::vector<int64_t> offsets);
  void reorder(int64_t target, int64_t work, int64_t max_rounds = INT64_MAX);
  Outcome search(int64_t target, int64_t work);

  const Packing& packing_;
  WorkMeter meter_;
  FirstFit first_fit_;
  std::vector<int64_t> offsets_;
  int64_t height_;
  int64_t round_work_ = 0;  ///< What the last first fit took.
  int64_t deadline_;
};

}  // namespace sorus::memory
