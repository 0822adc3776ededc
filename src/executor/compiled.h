// One trace of a function, compiled: all that a call with matching inputs needs.
#pragma once

#include <memory>
#include <mutex>

#include "executor/boundary.h"
#include "executor/plan.h"
#include "sorus/compile.h"

namespace sorus::executor {

/// What the plans of one function share.
class Resources {
 public:
  /// An arena of at least this size, for one call.
  Ref<Storage> lease(int64_t bytes);
  void give_back(Ref<Storage> arena);
  void release_idle();

  DerivedCache derived;

 private:
  std::mutex mutex_;
  std::vector<Ref<Storage>> idle_;
};

class Compiled {
 public:
  Compiled(graph::Trace trace, std::shared_ptr<Resources> resources, bool keeps_text = false);
  ~Compiled();
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;

  const graph::Trace& trace() const { return trace_; }
  const Plan& plan() const { return plan_; }
  PlanReport report() const;

  /// Computes the results into `boundary`. It returns the stable buffers that were written since the last run.
  std::vector<graph::BufferId> run(Boundary& boundary) const;
  /// Lets go of the captured tensors, after which no boundary can match.
  void forget_inputs() { trace_.inputs.clear(); }
  /// The derived buffers, for a plan whose prologue reads only constants.
  std::shared_ptr<const Snapshot> constants() const;

 private:
  void launch(Boundary& boundary, Frame& frame) const;

  graph::Trace trace_;
  Plan plan_;
  Prologue prologue_;
  std::shared_ptr<Resources> resources_;
  std::string text_;
  int64_t constant_bytes_ = 0;
};

}  // namespace sorus::executor
