// Views that show part of a tensor. They share one gradient: the view's, put back where it came from.
#pragma once

#include <optional>

#include "core/function_ref.h"
#include "core/tensor_impl.h"

namespace sorus {

/// Where a view lies in its storage. The members narrow it; their `dim` is not negative.
struct Subview {
  Shape sizes;
  Shape strides;
  int64_t offset = 0;

  static Subview of(const Tensor& tensor);

  /// Errors call the dimension `source_dim`, its number before earlier steps removed or added any.
  void select(const char* op, int64_t dim, int64_t index, int64_t source_dim);
  void slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step);
  void unsqueeze(int64_t dim);
  void remove(int64_t dim);
};

/// The view that `narrow` makes of `input`, with a gradient called `name`. `narrow` may be called twice.
Tensor make_subview(const char* name, const Tensor& input, FunctionRef<void(Subview&)> narrow);

/// An op's own `temporary` in another shape. Nothing else can see its storage, so the result does not count as a view.
Tensor reshape_temporary(const Tensor& temporary, IntList sizes);

}  // namespace sorus
