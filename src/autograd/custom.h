// Gradients that users write, and checkpointing: what the C++ and Python forms share.
#pragma once

#include <functional>
#include <string>

#include "autograd/tape.h"

namespace sorus {

/// What a user's forward function did while grad mode was off.
struct CustomForward {
  std::string name;
  TensorList inputs;
  TensorList saved;
  /// The inputs that it wrote in place and returns.
  TensorList dirty = {};
  /// The outputs that have no gradient.
  TensorList constant = {};
};

/// Puts the function on the tape, and returns the tensors that stand for `outputs` from now on.
std::vector<Tensor> record_custom(const CustomForward& forward, TensorList outputs, std::unique_ptr<Gradient> gradient);

/// Calls `first` without keeping what its ops save. When backward needs those tensors, `again` must repeat the work.
void run_checkpointed(FunctionRef<void()> first, std::function<void()> again, TensorList inputs,
                      bool preserve_random_state);

}  // namespace sorus
