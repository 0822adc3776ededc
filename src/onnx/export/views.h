// Strided places in a buffer, as operations on the value that fills it.
#pragma once

#include "onnx/export/builder.h"

namespace sorus::onnx::exporting {

/// An operand of a call, at each of the sizes.
struct View {
  graph::BufferId buffer = graph::kAbsent;
  DType dtype = DType::Float32;
  Ints sizes = {};
  Ints strides = {};
  Int offset = 0;

  bool present() const { return buffer != graph::kAbsent; }
  int64_t dim() const { return std::ssize(sizes); }
  /// With only these dimensions, in this order.
  View with_dims(const Axes& dims) const;
  /// With size 1 where it is broadcast.
  View compact() const;
};

/// A value whose elements fill a buffer exactly once, with these strides.
struct Contents {
  Wire value;
  Ints strides;
};

Wire read_view(Builder& builder, const Contents& contents, const View& view);

/// The contents after `values` have been written to `view`, to whose sizes they broadcast.
Contents write_view(Builder& builder, const Contents& contents, const View& view, Wire values);

}  // namespace sorus::onnx::exporting
