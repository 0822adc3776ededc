// The incomplete gamma functions, and the samplers that rest on the gamma distribution.
#pragma once

#include "sorus/generator.h"
#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// The regularised lower incomplete gamma function, and one minus that. Only `x` has a gradient.
Tensor igamma(const Tensor& a, const Tensor& x);
Tensor igammac(const Tensor& a, const Tensor& x);

/// Gamma variates with a scale of one, at least the dtype's smallest normal number. They have a first derivative.
Tensor standard_gamma(const Tensor& concentration, const Generator& generator = default_generator());
Tensor binomial(const Tensor& count, const Tensor& probability, const Generator& generator = default_generator());

}  // namespace sorus
#pragma GCC visibility pop
