// Independent kernels that are each too small to fill the cores run side by side, each on one thread.
#pragma once

#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "graph/accesses.h"
#include "runtime/kernel.h"

namespace sorus::executor {

/// Consecutive steps of a plan, each of which starts once those that it depends on are done.
class Stretch {
 public:
  static constexpr size_t kMaxSteps = 256;

  /// `earlier` has the dependencies of all the plan's steps.
  Stretch(size_t begin, size_t end, const std::vector<std::vector<graph::NodeId>>& earlier, int threads);

  size_t begin() const { return begin_; }
  size_t end() const { return begin_ + steps_.size(); }
  /// Calls `launch` with the index of each step, on the threads of the pool.
  void run(FunctionRef<void(size_t step)> launch) const;

 private:
  class Progress;

  struct Step {
    uint8_t awaited = 0;
    SmallVector<uint8_t, 8> followers;
  };

  size_t begin_;
  std::vector<Step> steps_;
  int threads_;
};

/// Those that are likely to save time, in order. `kernels` has one for each node, or null for an empty one. None holds
/// a step that may fail, or spans `commit`.
std::vector<Stretch> find_stretches(const graph::Graph& graph, ListView<const Kernel*> kernels, size_t commit);

}  // namespace sorus::executor
