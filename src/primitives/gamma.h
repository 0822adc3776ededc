// The gamma distribution: its distribution function, and samplers built on it. Each element takes a loop of its own, so
// nothing is gained by fusing these. The operands are contiguous float64 of one shape, as is the result.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

enum class GammaFunction : int64_t {
  Lower,        ///< The regularised incomplete gamma function P(a, x).
  Upper,        ///< 1 - P(a, x).
  SampleSlope,  ///< The derivative of x by a, with P(a, x) held constant.
};

struct GammaAttributes {
  GammaFunction function;
};

/// Inputs: a and x.
extern const Primitive incomplete_gamma;
/// Draws with a scale of one. Input: the shape parameters.
extern const Primitive random_gamma;
/// Inputs: the numbers of trials, and the probabilities.
extern const Primitive random_binomial;

}  // namespace sorus::prim
