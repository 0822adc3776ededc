// Ops of your own, which work eagerly, with autograd, on meta tensors and in compiled functions.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sorus/autograd.h"
#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus::library {

struct OpDefinition {
  /// Takes meta tensors, and returns tensors with the results' shapes and dtypes.
  autograd::TensorFunction shape;
  /// Fills `outputs` from `inputs`, and has no other effect. All are contiguous, and valid only until it returns.
  /// Several threads may call it at once.
  std::function<void(TensorList inputs, TensorList outputs)> kernel;
  /// Without it, backward through the op throws.
  autograd::GradientFunction backward = {};
};

class CustomOp {
 public:
  std::vector<Tensor> operator()(TensorList inputs) const;
  const std::string& name() const;

 private:
  struct State;
  friend CustomOp custom_op(const std::string& name, OpDefinition definition);
  friend CustomOp find_op(const std::string& name);
  explicit CustomOp(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Registers an op under a name such as "mylib::swish", in the place of any earlier one. Python then has it as
/// `sorus.ops.mylib.swish`.
CustomOp custom_op(const std::string& name, OpDefinition definition);
/// Throws `ValueError` if there is none.
CustomOp find_op(const std::string& name);

}  // namespace sorus::library
#pragma GCC visibility pop
