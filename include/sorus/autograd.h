#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Whether the calling thread's ops are recorded for backward.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);
bool is_inference_mode_enabled();

/// Sets grad mode until the end of the scope.
class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(is_grad_enabled()) { set_grad_enabled(enabled); }
  ~GradMode() { set_grad_enabled(previous_); }
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

class NoGrad : GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

/// Like `NoGrad`, and nothing is recorded in the scope even if grad mode is switched on again.
class InferenceMode {
 public:
  explicit InferenceMode(bool enabled = true);
  ~InferenceMode();
  InferenceMode(const InferenceMode&) = delete;
  InferenceMode& operator=(const InferenceMode&) = delete;

 private:
  GradMode grad_mode_;
  bool previous_;
};

namespace autograd {

struct BackwardOptions {
  /// Keeps the saved tensors for another pass. The default is `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Records the backward pass, so that it can be differentiated.
  bool create_graph = false;
  /// If not empty, only these tensors receive gradients.
  std::vector<Tensor> inputs = {};
};

/// Adds the gradients of `outputs` to `grad()` of the leaves. `grad_outputs` may be left out for single numbers.
void backward(TensorList outputs, TensorList grad_outputs = {}, const BackwardOptions& options = {});

struct GradOptions {
  std::optional<bool> retain_graph = {};
  bool create_graph = false;
  /// Gives an undefined tensor, not an error, for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// The gradients of `outputs` with respect to `inputs`. No `grad()` changes.
std::vector<Tensor> grad(TensorList outputs, TensorList inputs, TensorList grad_outputs = {},
                         const GradOptions& options = {});

/// Sees a tensor's gradient during backward, and returns a replacement or an undefined tensor.
using Hook = std::function<Tensor(const Tensor& grad)>;
/// Returns the function that removes the hook.
std::function<void()> register_hook(const Tensor& tensor, Hook hook);

using TensorFunction = std::function<std::vector<Tensor>(TensorList inputs)>;
/// Returns one gradient, or an undefined tensor, for each input.
using GradientFunction =
    std::function<std::vector<Tensor>(TensorList inputs, TensorList outputs, TensorList grad_outputs)>;

/// Calls `forward` without recording it, and gives its results `backward` as their gradient.
std::vector<Tensor> custom_function(const std::string& name, TensorList inputs, const TensorFunction& forward,
                                    GradientFunction backward);

/// Calls `function` without keeping its intermediate tensors, and calls it again during backward with the same random
/// numbers and autocast mode. Gradients also reach the tensors that it captures.
std::vector<Tensor> checkpoint(const TensorFunction& function, TensorList inputs);

}  // namespace autograd
}  // namespace sorus
#pragma GCC visibility pop
