#pragma once

#include "ops/schema/row.h"

namespace sorus::schema {

/// The result of a row whose flags decide whether Python gets one tensor or a tuple, as for `unique`.
struct TensorOrTuple {
  Value value;
};

template <>
constexpr Type result_type<TensorOrTuple>() {
  return Type::Tensor;
}

template <>
inline Value box(TensorOrTuple result) {
  return std::move(result.value);
}

}  // namespace sorus::schema
