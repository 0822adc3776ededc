// What the creation and random ops share.
#pragma once

#include "core/layout.h"
#include "sorus/tensor.h"

namespace sorus {

/// A tensor that is about to be created, with every default resolved and its sizes checked.
struct Blueprint {
  Layout layout;
  Device device;
  bool requires_grad;

  /// `dtype` applies if `options` names none.
  static Blueprint of(const char* op, IntList sizes, const TensorOptions& options, DType dtype = get_default_dtype());
  /// As the `*_like` ops shape their result.
  static Blueprint like(const char* op, const Tensor& input, const TensorOptions& options);

  /// Marks the new tensor as requiring a gradient, if that was asked for.
  Tensor finish(Tensor tensor) const;
};

}  // namespace sorus
