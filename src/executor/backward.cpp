#include "executor/backward.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "executor/function.h"

namespace sorus::executor {
namespace {

/// Its arguments are the saved tensors, and then the gradients of the results.
class BackwardBody final : public Body {
 public:
  BackwardBody(const graph::Tape& tape, TensorList arguments, ListView<bool> needs)
      : tape_(tape), arguments_(arguments), needs_(needs) {}

  void run() override { grads = trace().outputs; }
  Traced trace() override {
    return {
        tape_.differentiate(arguments_.first(tape_.saved.size()), arguments_.drop_first(tape_.saved.size()), needs_)};
  }

  std::vector<Tensor> grads;

 private:
  const graph::Tape& tape_;
  TensorList arguments_;
  ListView<bool> needs_;
};

void differentiate(Function& function, const graph::Tape& tape, const std::shared_ptr<void>& state, Backward& back) {
  SORUS_CHECK_AS(
      NotImplementedError, !Backward::higher_order(),
      "compile: a backward with create_graph=True cannot pass through a compiled function from outside; take "
      "the gradient inside the function");
  std::vector<Tensor> arguments;
  for (size_t index = 0; index < tape.saved.size(); ++index) arguments.push_back(back.saved(index));
  for (size_t index = 0; index < back.num_outputs(); ++index) arguments.push_back(back.grad(index));
  SmallVector<bool, 64> needs;
  for (size_t index = 0; index < back.num_inputs(); ++index) needs.push_back(back.needs(index));
  BackwardBody body(tape, arguments, needs);
  Outcome outcome = function.call({body, arguments, std::string(needs.begin(), needs.end()), {}, state});
  std::vector<Tensor>& grads = outcome.has_outputs ? outcome.outputs : body.grads;
  for (size_t index = 0; index < grads.size(); ++index) back.set(index, std::move(grads[index]));
}

}  // namespace

void record_backward(std::shared_ptr<const CachedPlan> plan, size_t tape, TensorList sources, TensorList results,
                     TensorList saved) {
  record("CompiledBackward", sources, results, saved,
         [plan = std::move(plan), tape, state = call_state()](Backward& back) {
           differentiate(*plan->backwards[tape], plan->compiled.trace().tapes[tape], state, back);
         });
}

}  // namespace sorus::executor
