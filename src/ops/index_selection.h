// The differentiable core under every op that reads or writes by index. An op checks its arguments and describes which
// elements it means; the gradients are all here.
#pragma once

#include "core/tensor_impl.h"
#include "primitives/indexing.h"

namespace sorus {

using prim::Combine;

/// What an op makes of an index that is out of range.
enum class BadIndex : uint8_t {
  Error,
  IndexError,
  WrapOrIndexError,  ///< A negative index counts from the end.
};

/// Some elements of a tensor, arranged in a shape of their own. Each dimension of that shape either walks a dimension
/// of the tensor, or is spanned by the index tensors. Those go with the selection, one for each indexed dimension in
/// order, and broadcast to its shape. A 0-d tensor is indexed as if it had one element in dimension 0.
struct Selection {
  static constexpr int64_t kByIndex = -1;

  /// An empty shape, with no dimension indexed.
  Selection(const char* op, BadIndex bad_index);
  /// A shape of `sizes` that walks all dimensions but the indexed `dim`.
  Selection(const char* op, BadIndex bad_index, IntList sizes, int64_t dim);

  void mark_indexed(int64_t dim) { attributes.indexed_dims |= uint64_t{1} << dim; }
  bool is_indexed(int64_t dim) const { return (attributes.indexed_dims >> dim & 1) != 0; }
  void add_dim(int64_t size, int64_t walked = kByIndex) {
    sizes.push_back(size);
    walks.push_back(walked);
  }

  const char* op;
  prim::IndexAttributes attributes;
  Shape sizes;
  Shape walks;
};

/// `index` with `count` further dimensions of size 1, so that it broadcasts to a selection.
Tensor with_trailing_dims(const Tensor& index, int64_t count);

/// The selected elements. Without `strides` the result is contiguous.
Tensor gather_selection(const Tensor& input, const Selection& selection, TensorList indices, IntList strides = {});

/// Combines `values` into the selected elements. To multiply or compare, they must be a tensor. Without
/// `include_self`, a selected element's own value takes no part.
const Tensor& scatter_selection_(const Tensor& target, const Selection& selection, TensorList indices,
                                 const Operand& values, Combine combine, bool include_self = true);

/// The gradient of `gather_selection` for an input of `sizes`, in the dtype that it was summed in.
Tensor sum_into_selection(IntList sizes, const Selection& selection, TensorList indices, const Tensor& values);

}  // namespace sorus
