#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

enum class Fold : uint8_t { Sum, Prod, Max, Min, SquareSum };

struct ReduceAttributes {
  uint64_t dims;  ///< Bit `d` is set if dimension `d` is reduced.
  Fold fold;
  DType dtype;  ///< The result's. The arithmetic is done in its compute dtype.
  bool keepdim;
  bool root = false;  ///< Takes the square root last.
  uint32_t padding = 0;
};

/// Folds dimensions of input 0 into a contiguous output, and divides by scalar 0 if the call has one. The order of a
/// fold depends on the layout alone. NaN wins in `Max` and `Min`.
///
/// Input 1 is for `SquareSum`, and optional: contiguous float64 centres, one for each result, which are subtracted
/// before squaring. With it, the arithmetic is done in float64.
extern const Primitive reduce;

}  // namespace sorus::prim
