// Each of these fills a tensor in place, unseen by autograd, from the default generator.
#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus::nn::init {

enum class Nonlinearity : uint8_t { Linear, Sigmoid, Tanh, ReLU, LeakyReLU, SELU };
enum class FanMode : uint8_t { FanIn, FanOut };

double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

const Tensor& constant_(const Tensor& tensor, Scalar value);
const Tensor& zeros_(const Tensor& tensor);
const Tensor& ones_(const Tensor& tensor);
const Tensor& eye_(const Tensor& tensor);
const Tensor& uniform_(const Tensor& tensor, double a = 0, double b = 1);
const Tensor& normal_(const Tensor& tensor, double mean = 0, double std = 1);
/// A normal distribution restricted to [a, b].
const Tensor& trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2, double b = 2);
const Tensor& xavier_uniform_(const Tensor& tensor, double gain = 1);
const Tensor& xavier_normal_(const Tensor& tensor, double gain = 1);

struct KaimingOptions {
  /// The negative slope, for `LeakyReLU`.
  double a = 0;
  FanMode mode = FanMode::FanIn;
  Nonlinearity nonlinearity = Nonlinearity::LeakyReLU;
};
const Tensor& kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
const Tensor& kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});

/// Orthonormal rows, or columns if those are fewer, with the dimensions after the first taken as one.
const Tensor& orthogonal_(const Tensor& tensor, double gain = 1);

}  // namespace sorus::nn::init
#pragma GCC visibility pop
