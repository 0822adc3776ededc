#pragma once

#include "primitives/primitive.h"
#include "sorus/scalar.h"

namespace sorus::prim {

/// What is being checked, which decides the exception and its message.
enum class Checked : int32_t { ClassIndex, Probability, Variance, Quantile, Sorter, HistogramRange, CovarianceWeight };

struct CheckRangeAttributes {
  Checked checked;
};

/// Throws unless every element of its input lies from scalar 0 to scalar 1; NaN does not. It lets a composite check
/// values without reading them on the host. The output is a single `true`.
extern const Primitive check_range;

[[noreturn]] void fail_range(Checked checked, Scalar value, Scalar low, Scalar high);

}  // namespace sorus::prim
