// Type promotion. Operands are of three ranks: tensors with dimensions, then 0-d tensors, then numbers. A lower rank
// changes the result only if it is of a higher kind, where the kinds are bool, integer and floating point.
#pragma once

#include <optional>

#include "sorus/tensor.h"

namespace sorus {

/// Collects operands and gives the dtype that they promote to.
class Promotion {
 public:
  Promotion& add(const Tensor& tensor);
  Promotion& add(Scalar scalar);
  /// At least one operand must have been added.
  DType result() const;

 private:
  std::optional<DType> with_dims_, zero_dim_, numbers_;
};

/// The dtype that the tensors promote to. Undefined ones are skipped; one must be defined.
DType result_type(TensorList tensors);

/// `dtype` if it is floating-point, else the default dtype: what `sin` or `mean` makes of integers.
inline DType floating_dtype(DType dtype) { return is_floating_point(dtype) ? dtype : get_default_dtype(); }

/// bool, int64 or the default dtype.
DType dtype_of(Scalar scalar);

}  // namespace sorus
