// Linear systems and determinants. The last two dimensions of an operand are a matrix, and those before them broadcast.
// Operands are float32 or float64; the work is done in float64.
#pragma once

#include <utility>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// The lower L with `a = L Lᵀ`, or its transpose. It reads only that triangle, and throws unless `a` is
/// positive-definite.
Tensor cholesky(const Tensor& a, bool upper = false);
/// Solves `a x = b`, given the Cholesky factor of `a`.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper = false);
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);

struct TriangularOptions {
  bool upper;
  /// If false, the system is `x a = b`.
  bool left = true;
  /// Takes the diagonal to be ones.
  bool unitriangular = false;
};
/// Solves `a x = b`, and reads only the triangle of `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options);

/// Solves `a x = b`, or `x a = b`. `b` may be one vector, or one for each matrix. These two throw if `a` is singular.
Tensor solve(const Tensor& a, const Tensor& b, bool left = true);
Tensor inverse(const Tensor& a);

Tensor det(const Tensor& a);
/// The determinant's sign, and the logarithm of its absolute value.
std::pair<Tensor, Tensor> slogdet(const Tensor& a);
Tensor logdet(const Tensor& a);

}  // namespace sorus
#pragma GCC visibility pop
