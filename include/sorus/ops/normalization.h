// Normalisation within each sample. The weight and bias of a float16 or bfloat16 input may be float32.
#pragma once

#include <optional>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

Tensor layer_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);
/// The default `eps` is the machine epsilon of the dtype in which it computes.
Tensor rms_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});
Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);
Tensor local_response_norm(const Tensor& input, int64_t size, double alpha = 1e-4, double beta = 0.75, double k = 1);

/// Divides by the `p`-norm along `dims`, or by `eps` if that is larger.
Tensor normalize(const Tensor& input, double p = 2, IntList dims = {1}, double eps = 1e-12);
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);
Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p = 2, double eps = 1e-6, bool keepdim = false);

}  // namespace sorus
#pragma GCC visibility pop
