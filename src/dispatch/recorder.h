#pragma once

#include "core/watcher.h"
#include "dispatch/bound_call.h"
#include "memory/usage.h"

namespace sorus {

namespace memory {
class SwapSpace;
}

/// Receives the calling thread's primitive calls in place of their launch. It sits beneath autograd, so it sees
/// forward, backward and optimizer alike. Nothing is computed: new tensors have pending storages.
class Recorder : public Watcher {
 public:
  /// Calls arrive in program order. `execute` runs one.
  virtual void record(BoundCall call) = 0;
  /// The host is about to read or write `tensor`, so the calls that it depends on must run now. `op` is the reader.
  virtual void before_host_access(const char* op, const Tensor& tensor, bool writes) = 0;

  /// The op whose calls have this number in their origins has given these results.
  virtual void op_ends(uint32_t /*call*/, TensorList /*results*/) {}
  /// The step of an optimizer has ended.
  virtual void step_ends() {}

  /// False once it merely passes calls on to their kernels.
  virtual bool is_recording() const { return true; }
  /// Whether the recorded code may not write the tensor, and hands out only copies, so that a copy can stand for a
  /// view.
  virtual bool is_sealed(const Tensor&) const { return false; }
  /// Whether the calls will never run.
  virtual bool is_dry() const { return false; }
  /// Where new state goes, if the calls will run within a memory budget.
  virtual memory::SwapSpace* swap_space() const { return nullptr; }
  /// State is about to be made in a `StateScope`. `undo` runs if the calls turn out never to run.
  virtual void declares(std::function<void()> /*undo*/) {}
};

/// The calling thread's recorder if it is recording, else null.
Recorder* active_recorder();
/// The same, even if it is not recording now.
Recorder* installed_recorder();

/// Sends the calling thread's calls to `recorder`, or to their kernels if it is null, until the end of the scope.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder);
  ~RecorderScope();
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;

 private:
  Recorder* previous_;
};

/// The tensors made in this scope are state that outlives a step, such as an optimizer's. A recorder takes them for
/// tensors that existed before. In a dry recording they get no memory, and in a budgeted one large ones start swapped.
class StateScope {
 public:
  StateScope();

 private:
  std::unique_ptr<Recorder> maker_;
  RecorderScope recorder_;
  LongLivedScope long_lived_;
  memory::KindScope kind_{memory::Kind::OptimizerState};
};

}  // namespace sorus
