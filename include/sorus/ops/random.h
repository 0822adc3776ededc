// Random tensors. An element depends only on the generator's state and on its row-major index, so a seed gives the same
// numbers for any strides, thread count and stream. They are not PyTorch's numbers for that seed.
#pragma once

#include <optional>

#include "sorus/generator.h"
#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Uniform on [0, 1).
Tensor rand(IntList sizes, const TensorOptions& options = {}, const Generator& generator = default_generator());
Tensor randn(IntList sizes, const TensorOptions& options = {}, const Generator& generator = default_generator());
/// Uniform on the integers of [low, high).
Tensor randint(int64_t low, int64_t high, IntList sizes, const TensorOptions& options = {},
               const Generator& generator = default_generator());
Tensor randperm(int64_t count, const TensorOptions& options = {}, const Generator& generator = default_generator());

Tensor rand_like(const Tensor& input, const TensorOptions& options = {},
                 const Generator& generator = default_generator());
Tensor randn_like(const Tensor& input, const TensorOptions& options = {},
                  const Generator& generator = default_generator());
Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const TensorOptions& options = {},
                    const Generator& generator = default_generator());

/// One of `mean` and `std` is a tensor. As in PyTorch, their gradients are zero.
Tensor normal(const Operand& mean, const Operand& std, const Generator& generator = default_generator());
Tensor normal(double mean, double std, IntList sizes, const TensorOptions& options = {},
              const Generator& generator = default_generator());
Tensor bernoulli(const Tensor& probabilities, const Generator& generator = default_generator());
Tensor poisson(const Tensor& rates, const Generator& generator = default_generator());
/// `count` indices from each row of `weights`, which need not sum to one.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false,
                   const Generator& generator = default_generator());

const Tensor& uniform_(const Tensor& target, double from = 0, double to = 1,
                       const Generator& generator = default_generator());
const Tensor& normal_(const Tensor& target, double mean = 0, double std = 1,
                      const Generator& generator = default_generator());
const Tensor& bernoulli_(const Tensor& target, const Operand& p = 0.5,
                         const Generator& generator = default_generator());
/// Integers of [from, to). Without `to`, the range ends where the dtype stops holding every integer.
const Tensor& random_(const Tensor& target, int64_t from = 0, std::optional<int64_t> to = {},
                      const Generator& generator = default_generator());
const Tensor& exponential_(const Tensor& target, double rate = 1, const Generator& generator = default_generator());
const Tensor& log_normal_(const Tensor& target, double mean = 1, double std = 2,
                          const Generator& generator = default_generator());
const Tensor& cauchy_(const Tensor& target, double median = 0, double sigma = 1,
                      const Generator& generator = default_generator());
const Tensor& geometric_(const Tensor& target, double p, const Generator& generator = default_generator());

/// The dropouts return `input` itself if `training` is false or `p` is zero.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true, bool inplace = false);
/// These drop whole channels. `dropout2d` always takes the first dimension as the batch.
Tensor dropout1d(const Tensor& input, double p = 0.5, bool training = true, bool inplace = false);
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true, bool inplace = false);
Tensor dropout3d(const Tensor& input, double p = 0.5, bool training = true, bool inplace = false);
/// These keep the mean and the variance of SELU activations.
Tensor alpha_dropout(const Tensor& input, double p = 0.5, bool training = false, bool inplace = false);
Tensor feature_alpha_dropout(const Tensor& input, double p = 0.5, bool training = false, bool inplace = false);

/// With `hard`, the values are one-hot and the gradient is that of the soft sample.
Tensor gumbel_softmax(const Tensor& logits, double tau = 1, bool hard = false, int64_t dim = -1);

}  // namespace sorus
#pragma GCC visibility pop
