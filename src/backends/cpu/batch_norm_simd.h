// Batch normalisation and its gradient are made of two passes, each over rows of float32 that lie a stride apart.
// Coefficients have one value for each segment of a row, or, if the segments have length 1, for each element.
#pragma once

#include <cstdint>

#include "primitives/window.h"

namespace sorus::cpu {

struct SegmentedRows {
  int64_t rows, stride;
  int64_t segments, length;
};

/// With `a` being the gradient, or else `x - centre`, the sums of `a` and of `a * (x - centre)`.
struct CentredSums {
  const float *x, *grad, *centre;
};

/// `out = (x - centre) * slope + offset`, plus `grad * gain` if there is a gradient.
struct CentredAffine {
  const float *x, *grad;
  const float *centre, *slope, *offset, *gain;
  float* out;
};

/// One row of a channels-last image. Its gradient is that of the maxima which its elements have won.
struct PooledRow {
  int64_t width, channels;
  int64_t first_index;  ///< Of the row's first pixel in the image.
  /// The rows of maxima whose windows hold this row, and for each pixel the columns whose windows hold it.
  prim::Window rows;
  const prim::Window* columns;
  int64_t pooled_width;
  const int32_t* indices;
};

struct BatchNormLoops {
  void (*sum_segments)(const SegmentedRows& shape, const CentredSums& operands, double* plain, double* weighted);
  /// The rows are few enough to be summed in float32.
  void (*sum_columns)(const SegmentedRows& shape, const CentredSums& operands, float* plain, float* weighted);
  void (*apply)(const SegmentedRows& shape, const CentredAffine& operands);
  /// `x` and `out` are at the row, and `grad` is at the image's maxima, as the indices are.
  void (*apply_pooled)(const PooledRow& row, const CentredAffine& operands);
};

const BatchNormLoops& batch_norm_loops();

}  // namespace sorus::cpu
