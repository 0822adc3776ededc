// Ops that give another look at the same storage.
#pragma once

#include <optional>
#include <vector>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// A new tensor that views all of `input`.
Tensor alias(const Tensor& input);
/// `offset` counts from the start of the storage; the default is `input`'s.
Tensor as_strided(const Tensor& input, IntList sizes, IntList strides, std::optional<int64_t> offset = {});

/// One size may be -1. Throws if the strides do not allow the shape; `reshape` copies instead.
Tensor view(const Tensor& input, IntList sizes);
Tensor view_as(const Tensor& input, const Tensor& other);
/// The same bytes read as `dtype`. It has no gradient.
Tensor view_dtype(const Tensor& input, DType dtype);
Tensor reshape(const Tensor& input, IntList sizes);
Tensor reshape_as(const Tensor& input, const Tensor& other);
Tensor flatten(const Tensor& input, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor unflatten(const Tensor& input, int64_t dim, IntList sizes);
Tensor ravel(const Tensor& input);

/// A size of -1 keeps the dimension as it is.
Tensor expand(const Tensor& input, IntList sizes);
Tensor expand_as(const Tensor& input, const Tensor& other);
Tensor broadcast_to(const Tensor& input, IntList sizes);
std::vector<Tensor> broadcast_tensors(TensorList tensors);
Shape broadcast_shapes(ListView<Shape> shapes);

Tensor permute(const Tensor& input, IntList dims);
Tensor transpose(const Tensor& input, int64_t dim0, int64_t dim1);
Tensor t(const Tensor& input);
/// Swaps the last two dimensions: `mT` in Python.
Tensor adjoint(const Tensor& input);
Tensor movedim(const Tensor& input, IntList source, IntList destination);

Tensor squeeze(const Tensor& input);
Tensor squeeze(const Tensor& input, IntList dims);
Tensor unsqueeze(const Tensor& input, int64_t dim);
Tensor atleast_1d(const Tensor& input);
Tensor atleast_2d(const Tensor& input);
Tensor atleast_3d(const Tensor& input);

Tensor select(const Tensor& input, int64_t dim, int64_t index);
/// `start` and `end` are clamped to the dimension, as in a Python slice. `step` must be positive.
Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
             int64_t step = 1);
Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length);
Tensor diagonal(const Tensor& input, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Windows of `size` elements along `dim`, as a new last dimension.
Tensor unfold(const Tensor& input, int64_t dim, int64_t size, int64_t step);

std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim = 0);
std::vector<Tensor> split_with_sizes(const Tensor& input, IntList split_sizes, int64_t dim = 0);
std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim = 0);
/// `tensor_split` before each of `indices`.
std::vector<Tensor> tensor_split_at(const Tensor& input, IntList indices, int64_t dim = 0);
std::vector<Tensor> unbind(const Tensor& input, int64_t dim = 0);

/// These change the shape of `tensor` itself, which must not be a leaf that requires a gradient.
const Tensor& squeeze_(const Tensor& tensor);
const Tensor& squeeze_(const Tensor& tensor, IntList dims);
const Tensor& unsqueeze_(const Tensor& tensor, int64_t dim);
const Tensor& transpose_(const Tensor& tensor, int64_t dim0, int64_t dim1);
const Tensor& t_(const Tensor& tensor);
/// Makes `tensor` contiguous with these sizes, unless it has them. If its storage is too small it moves to a larger
/// one, whose further values are unset, and other views stay with the old one.
const Tensor& resize_(const Tensor& tensor, IntList sizes);
const Tensor& resize_as_(const Tensor& tensor, const Tensor& other);

}  // namespace sorus
#pragma GCC visibility pop
