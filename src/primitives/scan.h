#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

enum class Scan : uint8_t { Sum, Prod, LogSumExp, Max, Min };

struct ScanAttributes {
  int32_t dim;
  Scan scan;
  DType dtype;           ///< The result's. Running totals are float64 or int64.
  bool reverse = false;  ///< Runs from the last element to the first; for `Sum` only.
  uint8_t padding = 0;
};

/// The running fold of input 0 along a dimension, as a contiguous output. `Max` and `Min` also give the index of the
/// latest extreme as output 1, which is otherwise absent.
///
/// Input 1 is for a floating-point `Sum`, and optional: of the same sizes, its element `i` multiplies the total as that
/// passes between positions `i - 1` and `i`, in either direction. So the two directions are each other's gradients.
extern const Primitive scan;

}  // namespace sorus::prim
