// Factorisations of square matrices, and substitution. Every matrix operand is a contiguous float64 stack of matrices.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct FactorAttributes {
  /// Whether a matrix that has no such factors is an error. Otherwise only the last output tells.
  int64_t must_succeed;
};

/// Reads the lower triangle. Outputs: the lower factor, and for each matrix an int32 that is zero, or else the order of
/// the first leading minor that is not positive.
extern const Primitive cholesky;

/// Elimination with row exchanges. Outputs: both factors in one matrix, without the lower one's diagonal of ones; for
/// each of its rows the int64 row of the input; the sign of that permutation; and an int32 that is zero, or else the
/// place of the first zero pivot, counted from one.
extern const Primitive lu;

struct SubstituteAttributes {
  int64_t upper;
  int64_t unit_diagonal;
};

/// Solves `A X = B`, and reads only the triangle of A. Inputs: A and B, with the same leading sizes.
extern const Primitive substitute;

}  // namespace sorus::prim
