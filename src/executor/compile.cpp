// The C++ front end.
#include "sorus/compile.h"

#include <algorithm>
#include <ostream>

#include "autograd/node.h"
#include "core/check.h"
#include "dispatch/recorder.h"
#include "executor/function.h"
#include "memory/sizes.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/shape.h"

namespace sorus {
namespace {

class NativeBody final : public executor::Body {
 public:
  NativeBody(const TensorFunction& function, TensorList arguments) : function_(function), arguments_(arguments) {}

  void run() override { outputs = function_(arguments_); }

  /// A tensor that the function both takes and captures must be two inputs, so as an argument it gets another handle.
  /// That cannot be done to one with a place on the tape.
  TensorList stand_ins(TensorList arguments) override {
    for (const Tensor& argument : arguments) {
      const auto first = std::ranges::find_if(arguments, [&](const Tensor& other) { return other.is_same(argument); });
      const bool is_renamed = argument.defined() && !argument.requires_grad() && !argument.grad().defined();
      stand_ins_.push_back(first != &argument ? stand_ins_[first - arguments.begin()]
                           : is_renamed       ? argument.detach()
                                              : argument);
    }
    return stand_ins_;
  }

  Traced trace() override { return {function_(stand_ins_)}; }

  /// If the trace ran eagerly, what it did to the stand-ins is due to the arguments.
  void settle(std::vector<Tensor>& results) const {
    for (size_t index = 0; index < stand_ins_.size(); ++index) {
      const Tensor& stand_in = stand_ins_[index];
      const Tensor& argument = arguments_[index];
      if (stand_in.is_same(argument)) continue;
      std::ranges::replace_if(results, [&](const Tensor& result) { return result.is_same(stand_in); }, argument);
      if (layout_of(stand_in) != layout_of(argument) || !shares_storage(stand_in, argument))
        argument.set_data(stand_in);
      if (Edge edge = gradient_edge(stand_in); edge.node) {
        set_origin(argument, std::move(edge));
      } else if (edge) {
        argument.requires_grad_().set_grad(stand_in.grad());
      }
    }
  }

  std::vector<Tensor> outputs;

 private:
  const TensorFunction& function_;
  TensorList arguments_;
  std::vector<Tensor> stand_ins_;
};

}  // namespace

struct CompiledFunction::State {
  TensorFunction function;
  executor::Function cache;

  std::vector<Tensor> call(TensorList arguments, TensorList targets) {
    NativeBody body(function, arguments);
    executor::Outcome outcome = cache.call({.body = body, .arguments = arguments, .targets = targets});
    if (!outcome.made_plan) body.settle(outcome.outputs);
    return std::move(outcome.has_outputs ? outcome.outputs : body.outputs);
  }
};

CompiledFunction::CompiledFunction(TensorFunction function, const CompileOptions& options) {
  SORUS_CHECK_AS(ValueError, function != nullptr, "compile: the function is empty");
  state_ = std::shared_ptr<State>(new State{std::move(function), executor::Function("a function", options)});
}

std::vector<Tensor> CompiledFunction::operator()(TensorList arguments) const { return state_->call(arguments, {}); }

void CompiledFunction::call_into(TensorList arguments, TensorList outputs) const {
  std::vector<Tensor> results = state_->call(arguments, outputs);
  SORUS_CHECK(results.size() == outputs.size(), "call_into: the function has {} results, but got {} outputs",
              results.size(), outputs.size());
  for (size_t index = 0; index < results.size(); ++index) {
    Tensor& result = results[index];
    const Tensor& output = outputs[index];
    SORUS_CHECK(result.sizes() == output.sizes() && result.dtype() == output.dtype(),
                "call_into: result {} is {}{}, but its output is {}{}", index, result.dtype(), result.sizes(),
                output.dtype(), output.sizes());
    // A result that views an argument must not see the writes to the outputs.
    if (!result.is_same(output) && results.size() > 1 && impl(result).storage->use_count() > 1) result = clone(result);
  }
  for (size_t index = 0; index < results.size(); ++index) {
    if (!results[index].is_same(outputs[index])) copy_(outputs[index], results[index]);
  }
}

std::vector<Tensor> CompiledFunction::step(TensorList arguments) const {
  std::vector<Tensor> results = (*this)(arguments);
  for (Tensor& result : results) {
    if (result.defined()) result = clone(result.detach());
  }
  return results;
}

std::vector<Tensor> CompiledFunction::stack_results(const std::vector<std::vector<Tensor>>& results) {
  std::vector<Tensor> stacked;
  for (size_t index = 0; !results.empty() && index < results[0].size(); ++index) {
    std::vector<Tensor> column;
    for (const std::vector<Tensor>& step : results) {
      SORUS_CHECK(step.size() == results[0].size(), "run: one step has {} results and another {}", results[0].size(),
                  step.size());
      column.push_back(step[index]);
    }
    stacked.push_back(column[0].defined() ? stack(column) : Tensor());
  }
  return stacked;
}

PlanReport CompiledFunction::plan(TensorList arguments) const {
  NativeBody body(state_->function, arguments);
  return state_->cache.plan(body, arguments);
}

CompileStats CompiledFunction::stats() const { return state_->cache.stats(); }

void CompiledFunction::clear_plans() const { state_->cache.clear(); }

bool is_compiling() { return active_recorder() != nullptr; }

std::string to_string(const PlanReport& report) {
  using memory::mebibytes;
  std::string text =
      format_message("{} kernels, peak {}\n  arena    {} (lower bound {})\n  state    {}\n  results  {}\n  kept     {}",
                     {report.num_kernels, mebibytes(report.peak_bytes), mebibytes(report.arena_bytes),
                      mebibytes(report.lower_bound_bytes), mebibytes(report.state_bytes),
                      mebibytes(report.result_bytes), mebibytes(report.kept_bytes)});
  text +=
      format_message("\n  swapped  {} in each call\n  repeated {} FLOPs\nThe smallest budget is {}.",
                     {mebibytes(report.swapped_bytes), report.recomputed_flops, mebibytes(report.min_budget_bytes)});
  for (const std::string& note : report.notes) text += "\n" + note;
  return report.obstacle.empty() ? text : text + "\nThis call would run eagerly, because it " + report.obstacle + ".";
}

std::ostream& operator<<(std::ostream& stream, const PlanReport& report) { return stream << to_string(report); }

}  // namespace sorus
