// Connects a trace to the tensors of one call.
#pragma once

#include <vector>

#include "core/function_ref.h"
#include "executor/prologue.h"
#include "graph/trace.h"

namespace sorus::executor {

class Boundary {
 public:
  explicit Boundary(const graph::Trace& trace) : trace_(trace), bindings_(trace.num_bound) {}

  /// Finds the inputs, and returns whether they are as the trace assumed.
  bool match(TensorList arguments);
  /// Why `match` was false, to follow "because".
  std::string mismatch() const;

  /// Lets output `index` be computed in `target`, if it can be. Call it after `match`.
  bool place_output(size_t index, const Tensor& target);
  void bind(graph::BufferId buffer, Binding binding) { bindings_[buffer] = std::move(binding); }
  /// For the first result buffers.
  void bind_results(ListView<Ref<Storage>> storages) {
    for (size_t index = 0; index < storages.size(); ++index)
      bindings_[trace_.outside.size() + index] = {storages[index]};
  }
  /// Gives memory to each result buffer that has none.
  void allocate_results();
  /// Clears the gradients that the call would replace without reading them, so that old and new never exist together.
  void drop_replaced_gradients();

  ListView<Binding> bindings() const { return bindings_; }
  const Tensor& input(size_t index) const { return inputs_[index]; }

  /// The values of an exit, in a tensor that autograd knows nothing of; or the input that the exit is.
  Tensor make_values(int32_t exit) const;

  /// Puts a node for tape `index` on the real tape.
  using TapeRecorder = FunctionRef<void(size_t index, TensorList sources, TensorList results, TensorList saved)>;
  /// Does to the inputs what the function did, and returns its outputs.
  std::vector<Tensor> finish(TapeRecorder record_tape);
  /// The part of that which stands if a call fails after its commit point.
  void finish_without_results();
  /// Once the call has changed state, what its trace declared must stay, whatever fails.
  void note_commit() { has_committed_ = true; }
  bool has_committed() const { return has_committed_; }

  /// The function's own code has just run for this call. So its variables have the values that the trace saw, whatever
  /// it did to them later, and host calls that ran then are not repeated.
  bool is_traced_call = false;
  /// For observers.
  ModuleMove move;

 private:
  bool refuse(const char* reason);
  bool bind_input(const graph::Input& input, const Tensor& tensor);
  void raise_versions() const;

  const graph::Trace& trace_;
  std::vector<Tensor> inputs_;
  const char* mismatch_ = "";
  std::vector<Binding> bindings_;
  std::vector<graph::Extent> extents_;
  bool has_committed_ = false;
};

}  // namespace sorus::executor
