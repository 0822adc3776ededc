// Products of matrices and vectors. The operands of a product have one dtype; narrow floats accumulate in float32.
#pragma once

#include <string_view>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

Tensor matmul(const Tensor& input, const Tensor& other);
Tensor mm(const Tensor& input, const Tensor& mat2);
Tensor bmm(const Tensor& input, const Tensor& mat2);
Tensor mv(const Tensor& input, const Tensor& vec);
Tensor dot(const Tensor& input, const Tensor& other);
Tensor vdot(const Tensor& input, const Tensor& other);
Tensor inner(const Tensor& input, const Tensor& other);
Tensor outer(const Tensor& input, const Tensor& vec2);

/// `beta * input + alpha * product`. If `beta` is zero, the values of `input` are ignored, NaN included.
Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, Scalar beta = 1, Scalar alpha = 1);
Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, Scalar beta = 1, Scalar alpha = 1);
Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta = 1, Scalar alpha = 1);
Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1, Scalar alpha = 1);
Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, Scalar beta = 1, Scalar alpha = 1);

/// `input @ weight.T + bias`.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});
Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight, const Tensor& bias = {});

/// Contracts the operands from left to right.
Tensor einsum(std::string_view equation, TensorList operands);
/// Contracts the last `dims` dimensions of `a` with the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims = 2);
Tensor tensordot(const Tensor& a, const Tensor& b, IntList dims_a, IntList dims_b);
Tensor kron(const Tensor& input, const Tensor& other);
/// Without `dim`, along the first dimension of size 3.
Tensor cross(const Tensor& input, const Tensor& other, std::optional<int64_t> dim = {});
Tensor vecdot(const Tensor& x, const Tensor& y, int64_t dim = -1);
/// The product of a chain of matrices, in the order that takes the fewest multiplications.
Tensor multi_dot(TensorList tensors);
/// A negative `n` gives a power of the inverse.
Tensor matrix_power(const Tensor& input, int64_t n);

/// When `cdist` finds Euclidean distances by a matrix product, which is faster but loses digits between near points.
enum class CdistMode : uint8_t { ProductIfLarge, Product, Direct };
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2, CdistMode mode = CdistMode::ProductIfLarge);

}  // namespace sorus
#pragma GCC visibility pop
