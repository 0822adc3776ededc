#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Normalises each channel (dimension 1). In training it uses the batch's statistics, and updates the running ones in
/// place if they are defined; otherwise it uses the running ones.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, bool training = false, double momentum = 0.1, double eps = 1e-5);

/// The same for each channel of each sample.
Tensor instance_norm(const Tensor& input, const Tensor& running_mean = {}, const Tensor& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {}, bool use_input_stats = true,
                     double momentum = 0.1, double eps = 1e-5);

}  // namespace sorus
#pragma GCC visibility pop
