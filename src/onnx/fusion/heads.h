// The keys and the values of attention, found behind the steps that copy them.
#pragma once

#include "onnx/fusion/match.h"

namespace sorus::onnx {

struct Heads {
  Slot source = kNoSlot;
  /// If set, the source is an Expand, which a Reshape to this shape copies: that is how shared heads are repeated.
  Slot repeated_shape = kNoSlot;
  /// If set, the shapes in `reshape(transpose(reshape(keys, merged)), split)`, which swaps the last two dimensions.
  Slot merged_shape = kNoSlot;
  Slot split_shape = kNoSlot;
  /// The source is [..., features, length].
  bool is_transposed = false;

  /// [..., heads, length, features], where each head may serve a group of the query's. Undefined unless the steps give
  /// that, in a shape that broadcasts to the query's.
  Tensor read(const Frame& frame, const Tensor& query) const;
};

/// `slot` is the right operand of the product with the queries.
Heads take_keys(Match& match, Slot slot);
Heads take_values(Match& match, Slot slot);

}  // namespace sorus::onnx
