// Ops that cut a tensor into several views.
#include <algorithm>

#include "autograd/tape.h"
#include "core/check.h"
#include "ops/schema/row.h"
#include "ops/subview.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

int64_t dim_to_split(const char* op, const Tensor& input, int64_t dim) {
  SORUS_CHECK(input.dim() > 0, "{}: a 0-d tensor has no dimension to split", op);
  return wrap_dim(op, dim, input.dim());
}

/// The pieces share one node, so that their gradients are joined once and not each padded with zeros and summed.
void record_pieces(const char* name, const Tensor& input, TensorList pieces, int64_t dim,
                   Tensor (*join)(TensorList, int64_t)) {
  if (pieces.empty() || !needs_grad(input)) return;
  record(name, input, pieces, {}, [dim, join](Backward& back) {
    SmallVector<Tensor, 8> grads;
    for (size_t i = 0; i < back.num_outputs(); ++i) grads.push_back(back.grad_or_zeros(i));
    back.set(0, join(grads, dim));
  });
}

}  // namespace

std::vector<Tensor> split_with_sizes(const Tensor& input, IntList split_sizes, int64_t dim) {
  dim = dim_to_split("split", input, dim);
  Subview subview = Subview::of(input);
  int64_t total = 0;
  for (const int64_t size : split_sizes) {
    SORUS_CHECK(size >= 0, "split: the sizes must not be negative, but they are {}", split_sizes);
    total = checked_add("split", total, size);
  }
  SORUS_CHECK(total == subview.sizes[dim], "split: the sizes {} do not add up to {}, the size of dimension {}",
              split_sizes, subview.sizes[dim], dim);
  std::vector<Tensor> pieces;
  pieces.reserve(split_sizes.size());
  for (const int64_t size : split_sizes) {
    subview.sizes[dim] = size;
    pieces.push_back(make_view(input, subview.sizes, subview.strides, subview.offset, true));
    subview.offset += size * subview.strides[dim];
  }
  record_pieces("SplitBackward", input, pieces, dim, cat);
  return pieces;
}

std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim) {
  const int64_t size = input.sizes()[dim_to_split("split", input, dim)];
  SORUS_CHECK(split_size > 0 || (split_size == 0 && size == 0),
              "split: a dimension of size {} cannot be cut into pieces of size {}", size, split_size);
  const int64_t before_last = size == 0 ? 0 : (size - 1) / split_size;
  Shape sizes(before_last, split_size);
  sizes.push_back(size - before_last * split_size);
  return split_with_sizes(input, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim) {
  const int64_t size = input.sizes()[dim_to_split("chunk", input, dim)];
  SORUS_CHECK(chunks > 0, "chunk: the number of chunks must be positive, but it is {}", chunks);
  return size == 0 ? split_with_sizes(input, Shape(chunks, 0), dim) : split(input, (size - 1) / chunks + 1, dim);
}

std::vector<Tensor> tensor_split_at(const Tensor& input, IntList indices, int64_t dim) {
  dim = dim_to_split("tensor_split", input, dim);
  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (const int64_t end : indices) pieces.push_back(slice(input, dim, std::exchange(start, end), end));
  pieces.push_back(slice(input, dim, start));
  return pieces;
}

std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim) {
  const int64_t size = input.sizes()[dim_to_split("tensor_split", input, dim)];
  SORUS_CHECK(sections > 0, "tensor_split: the number of sections must be positive, but it is {}", sections);
  Shape indices(sections - 1);
  for (int64_t i = 1; i < sections; ++i) indices[i - 1] = i * (size / sections) + std::min(i, size % sections);
  return tensor_split_at(input, indices, dim);
}

std::vector<Tensor> unbind(const Tensor& input, int64_t dim) {
  SORUS_CHECK_AS(IndexError, input.dim() > 0, "unbind: a 0-d tensor has no dimension to remove");
  dim = wrap_dim("unbind", dim, input.dim());
  Subview subview = Subview::of(input);
  const int64_t count = subview.sizes[dim], stride = subview.strides[dim];
  subview.remove(dim);
  std::vector<Tensor> pieces;
  pieces.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    pieces.push_back(make_view(input, subview.sizes, subview.strides, subview.offset + i * stride, true));
  }
  record_pieces("UnbindBackward", input, pieces, dim, stack);
  return pieces;
}

namespace {

std::vector<Tensor> tensor_split_by(const Tensor& input, const Tensor& where, int64_t dim) {
  SORUS_CHECK(where.dtype() == DType::Int64 && where.dim() <= 1,
              "tensor_split: the indices or sections must be int64 with at most one dimension, but are {} of shape {}",
              where.dtype(), where.sizes());
  const std::vector<int64_t> values = to_vector<int64_t>(where);
  return where.dim() == 0 ? tensor_split(input, values[0], dim) : tensor_split_at(input, values, dim);
}

/// NumPy's `vsplit`, `hsplit` and `dsplit`, which cut dimension 0, 1 and 2.
template <int64_t kDim>
struct AxisSplit {
  static constexpr const char* kName = kDim == 0 ? "vsplit" : kDim == 1 ? "hsplit" : "dsplit";

  static int64_t dim_of(const Tensor& input) {
    constexpr int64_t kMinRank = kDim == 0 ? 2 : kDim == 1 ? 1 : 3;
    SORUS_CHECK(input.dim() >= kMinRank, "{}: the input needs at least {} dimensions, but its shape is {}", kName,
                kMinRank, input.sizes());
    return std::min(kDim, input.dim() - 1);
  }
  static std::vector<Tensor> at(const Tensor& input, IntList indices) {
    return tensor_split_at(input, indices, dim_of(input));
  }
  static std::vector<Tensor> evenly(const Tensor& input, int64_t sections) {
    const int64_t dim = dim_of(input);
    SORUS_CHECK(sections > 0 && input.size(dim) % sections == 0, "{}: size {} does not divide into {} sections", kName,
                input.size(dim), sections);
    return tensor_split(input, sections, dim);
  }
};

constexpr uint32_t kBoth = kFunction | kMethod;

const schema::Rows kRows = {
    {"split(tensor, split_size_or_sections, dim=0)", kFunction, split},
    {"split(tensor, split_size_or_sections, dim=0)", kFunction, split_with_sizes},
    {"split(input, split_size, dim=0)", kMethod, split},
    {"split(input, split_size, dim=0)", kMethod, split_with_sizes},
    {"split_with_sizes(input, split_sizes, dim=0)", kBoth, split_with_sizes},
    {"chunk(input, chunks, dim=0)", kBoth, chunk},
    {"unbind(input, dim=0)", kBoth, unbind},
    {"tensor_split(input, tensor_indices_or_sections, dim=0)", kBoth, tensor_split_by},
    {"tensor_split(input, sections, dim=0)", kBoth, tensor_split},
    {"tensor_split(input, indices, dim=0)", kBoth, tensor_split_at},
    {"vsplit(input, sections)", kBoth, AxisSplit<0>::evenly},
    {"vsplit(input, indices)", kBoth, AxisSplit<0>::at},
    {"hsplit(input, sections)", kBoth, AxisSplit<1>::evenly},
    {"hsplit(input, indices)", kBoth, AxisSplit<1>::at},
    {"dsplit(input, sections)", kBoth, AxisSplit<2>::evenly},
    {"dsplit(input, indices)", kBoth, AxisSplit<2>::at},
};

}  // namespace
}  // namespace sorus
