#include "autograd/custom.h"

#include <algorithm>

#include "core/check.h"
#include "core/intern.h"
#include "core/watcher.h"

namespace sorus {
namespace {

bool contains(TensorList tensors, const Tensor& tensor) {
  return std::any_of(tensors.begin(), tensors.end(), [&](const Tensor& other) { return other.is_same(tensor); });
}

/// The input or the other output whose memory `output` shares, if there is one.
Tensor aliased_by(const Tensor& output, TensorList inputs, TensorList outputs) {
  for (const Tensor& input : inputs) {
    if (shares_storage(input, output)) return input;
  }
  for (const Tensor& other : outputs) {
    if (&other != &output && shares_storage(other, output)) return other;
  }
  return {};
}

/// A new tensor for an output that already means something else. If it shares memory, a write to either side would
/// bypass the function's backward, so it is a view of the kind that refuses that.
Tensor stand_in(const Tensor& output, const Tensor& aliased) {
  Tensor result = output.detach();
  if (!aliased.defined()) return result;
  impl(result).base = impl(aliased).base.defined() ? impl(aliased).base : aliased;
  impl(result).view_kind = TensorImpl::ViewKind::OfCustomFunction;
  return result;
}

class UserGradient final : public Gradient {
 public:
  explicit UserGradient(autograd::GradientFunction function) : function_(std::move(function)) {}

  void operator()(Backward& back) const override {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor> grads;
    for (size_t index = 0; index < back.num_inputs(); ++index) inputs.push_back(back.saved(index));
    for (size_t index = 0; index < back.num_outputs(); ++index) {
      outputs.push_back(back.saved(inputs.size() + index));
      grads.push_back(back.grad_or_zeros(index));
    }
    const WatcherFlag unchecked(&Watcher::is_checked, false);
    std::vector<Tensor> results = function_(inputs, outputs, grads);
    SORUS_CHECK(results.size() == inputs.size(), "custom_function: backward returned {} gradients for {} inputs",
                results.size(), inputs.size());
    for (size_t index = 0; index < results.size(); ++index) back.set(index, std::move(results[index]));
  }

 private:
  autograd::GradientFunction function_;
};

}  // namespace

std::vector<Tensor> record_custom(const CustomForward& forward, TensorList outputs,
                                  std::unique_ptr<Gradient> gradient) {
  const char* name = intern(forward.name);
  for (const Tensor& tensor : forward.dirty) {
    SORUS_CHECK(contains(forward.inputs, tensor) && contains(outputs, tensor),
                "{}: a tensor marked dirty must be both an input and an output", name);
    if (watcher) watcher->uses(tensor);
    begin_write(name, tensor, forward.inputs);
    impl(tensor).version().fetch_add(1, std::memory_order_relaxed);
  }
  for (const TensorList& tensors : {forward.inputs, forward.saved}) {
    for (const Tensor& tensor : tensors) {
      if (watcher && tensor.defined()) watcher->uses(tensor);
    }
  }
  std::vector<Tensor> results;
  std::vector<Tensor> recorded;
  std::vector<Tensor> saved(forward.saved.begin(), forward.saved.end());
  for (const Tensor& output : outputs) {
    if (!output.defined() || !output.is_floating_point() || contains(forward.constant, output)) {
      results.push_back(output.defined() && output.requires_grad() ? output.detach() : output);
      recorded.emplace_back();
      continue;
    }
    const Tensor aliased = aliased_by(output, forward.inputs, outputs);
    const bool is_taken = aliased.defined() || output.requires_grad();
    results.push_back(is_taken && !contains(forward.dirty, output) ? stand_in(output, aliased) : output);
    recorded.push_back(results.back());
    if (contains(forward.inputs, output) || output.requires_grad()) continue;
    std::replace_if(
        saved.begin(), saved.end(), [&](const Tensor& tensor) { return tensor.is_same(output); }, results.back());
  }
  record_gradient(name, forward.inputs, recorded, saved, std::move(gradient));
  return results;
}

std::vector<Tensor> autograd::custom_function(const std::string& name, TensorList inputs, const TensorFunction& forward,
                                              GradientFunction backward) {
  std::vector<Tensor> outputs;
  {
    const NoGrad no_grad;
    outputs = forward(inputs);
  }
  if (!needs_grad(inputs)) return outputs;
  std::vector<Tensor> saved(inputs.begin(), inputs.end());
  saved.insert(saved.end(), outputs.begin(), outputs.end());
  return record_custom({name, inputs, saved}, outputs, std::make_unique<UserGradient>(std::move(backward)));
}

}  // namespace sorus
