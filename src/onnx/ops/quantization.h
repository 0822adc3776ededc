// What the quantized operators share.
#pragma once

#include "onnx/operator.h"

namespace sorus::onnx {

/// Rounds `steps`, adds the zero point if it is defined, and saturates to the integer or small float `type`.
Value quantized(const Tensor& steps, const Tensor& zero_point, ElementType type);

/// Input `index` less the zero point that is input `zero_index`, in float32. A vector of zero points lies along `axis`.
Tensor centred(const Context& c, size_t index, size_t zero_index, int64_t axis = 0);

/// A scale or a zero point, shaped to broadcast to `x`: a vector lies along `axis`, and any other stays as it is.
Tensor spread(const Tensor& parameter, const Tensor& x, int64_t axis);

/// The results of DynamicQuantizeLinear, all in float32.
struct DynamicQuantization {
  explicit DynamicQuantization(const Tensor& x);

  Tensor scale;
  Tensor zero_point;
  Tensor values;
};

}  // namespace sorus::onnx
