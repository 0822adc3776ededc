// Activation functions. `sigmoid` and `tanh` are in `pointwise.h`.
#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

enum class GeluApproximation : uint8_t { None, Tanh };

Tensor relu(const Tensor& input);
const Tensor& relu_(const Tensor& target);
Tensor relu6(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
/// `weight` holds one slope, or one for each channel (dimension 1).
Tensor prelu(const Tensor& input, const Tensor& weight);
Tensor elu(const Tensor& input, double alpha = 1.0);
Tensor selu(const Tensor& input);
Tensor celu(const Tensor& input, double alpha = 1.0);
Tensor gelu(const Tensor& input, GeluApproximation approximate = GeluApproximation::None);
Tensor silu(const Tensor& input);
Tensor mish(const Tensor& input);
Tensor softplus(const Tensor& input, double beta = 1.0, double threshold = 20.0);
Tensor softsign(const Tensor& input);
Tensor logsigmoid(const Tensor& input);
Tensor hardtanh(const Tensor& input, Scalar min_val = -1, Scalar max_val = 1);
Tensor hardsigmoid(const Tensor& input);
Tensor hardswish(const Tensor& input);
Tensor hardshrink(const Tensor& input, double lambd = 0.5);
Tensor softshrink(const Tensor& input, double lambd = 0.5);
Tensor tanhshrink(const Tensor& input);
/// `value` where `input` is at most `threshold`, and `input` elsewhere.
Tensor threshold(const Tensor& input, Scalar threshold, Scalar value);
/// The first half along `dim` times the sigmoid of the second.
Tensor glu(const Tensor& input, int64_t dim = -1);

}  // namespace sorus
#pragma GCC visibility pop
