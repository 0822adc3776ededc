// A compiled function, for both languages: its cache of plans, and when to trace, replay or run eagerly.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "executor/compiled.h"
#include "executor/turn.h"

namespace sorus::graph {
class Tracer;
}

namespace sorus::executor {

/// What the language that the function is written in keeps with a plan.
class Front {
 public:
  virtual ~Front() = default;
  /// Whether the state of that language is as the trace found it.
  virtual bool holds() const { return true; }
};

/// The function, with the arguments of one call.
class Body {
 public:
  struct Traced {
    /// The only references to the results.
    std::vector<Tensor> outputs;
    /// The tensors from before the call that it may have looked at.
    std::vector<Tensor> reached = {};
    std::shared_ptr<const Front> front = {};
    /// Why no plan can stand for it, to follow "because it".
    std::string obstacle = {};
  };

  virtual ~Body() = default;
  /// Calls the function, and keeps the result.
  virtual void run() = 0;
  /// The tensors that `trace` will call the function with, in the place of `arguments`.
  virtual TensorList stand_ins(TensorList arguments) { return arguments; }
  virtual Traced trace() = 0;
  /// Whether its front guards all the state of its language that the function reads.
  virtual bool is_guarded() const { return false; }
  /// Frees unreachable objects, which may hold tensors.
  virtual void collect_garbage() {}
  /// After `trace` has thrown: whether new tensors may have been stored where they will be used.
  virtual bool may_have_stored() const { return true; }
};

struct Request {
  Body& body;
  TensorList arguments;
  /// All else about the arguments.
  std::string key = {};
  /// If not empty, the outputs are written to these.
  TensorList targets = {};
  /// What `call_state` starts as.
  std::shared_ptr<void> state = {};
};

struct Outcome {
  /// If not, `Body::run` was called.
  bool has_outputs = false;
  std::vector<Tensor> outputs = {};
  std::shared_ptr<const Front> front = {};
  bool made_plan = false;
};

/// What the host calls of the calling thread's current call keep for each other, and for its backward.
std::shared_ptr<void>& call_state();

/// Any number of threads may call it.
class Function {
 public:
  static constexpr size_t kMaxPlans = 64;
  /// This many traces are made as soon as they are needed.
  static constexpr int64_t kPromptTraces = 8;

  Function(std::string name, bool fullgraph, std::shared_ptr<Resources> resources = std::make_shared<Resources>());
  ~Function();

  Outcome call(Request request);
  PlanReport plan(Body& body, TensorList arguments);
  CompileStats stats() const;

  /// For a garbage collector: the fronts that nothing else holds, and a way to drop them all.
  void for_each_front(FunctionRef<void(const Front&)> visit) const;
  void clear();

 private:
  struct Entry;
  using Entries = std::vector<std::shared_ptr<Entry>>;

  /// All that is known of the calls with one key.
  struct Record {
    /// Newest first. The list is replaced and never changed, so a call can go through it without the lock.
    std::shared_ptr<const Entries> entries;
    /// The calls that found no plan since the last trace, and how many it takes to trace again.
    int64_t misses = 0;
    int64_t patience = 0;
    int64_t failures = 0;
  };

  /// A trace has the function's turn, and so does a call that may change state.
  void take(std::optional<Turn>& turn) const;

  std::optional<Outcome> replay(const Request& request, std::optional<Turn>& turn);
  bool should_trace(const std::string& key);
  void note_miss(std::string_view tensors_key);
  Outcome trace(const Request& request);
  Body::Traced run_traced(Body& body, graph::Tracer& tracer);
  Outcome give_up(const Request& request, graph::Tracer& tracer, Body::Traced traced);
  Outcome run(const std::shared_ptr<Entry>& entry, Boundary& boundary, TensorList targets);
  static Outcome finish(const std::shared_ptr<Entry>& entry, Boundary& boundary);
  std::function<bool(const Tensor&)> stability() const;
  void insert(std::shared_ptr<Entry> entry);
  /// Call with the lock held. Dropping the result may run the host's code, so do that without.
  std::shared_ptr<const Entries> remove(const Entry& entry);
  void note_changes(const std::shared_ptr<Entry>& entry, const Boundary& boundary, ListView<graph::BufferId> changed);

  const std::string name_;
  const bool fullgraph_;
  const std::shared_ptr<Resources> resources_;

  std::atomic<bool> changes_state_{false};
  std::atomic<int64_t> replays_{0};
  std::atomic<int64_t> eager_calls_{0};

  /// Guards what follows. No other code runs while it is held.
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Record> records_;
  size_t plans_ = 0;
  int64_t traces_ = 0;
  int64_t traces_before_clearing_ = 0;
  int64_t evictions_ = 0;
  /// Captured tensors that have turned out to change in every call.
  std::unordered_set<const TensorImpl*> unstable_;
  std::set<std::string> warnings_;
  /// The latest calls, which found no plan although their tensors were alike.
  struct {
    std::string tensors_key;
    int64_t replays = 0;
    int64_t count = 0;
  } misses_;
};

}  // namespace sorus::executor
