// A fixed sparse matrix, or its transpose, applied along one dimension. Average pooling, interpolation and the
// unfolding of windows are all one such step for each spatial dimension, and the transpose is their gradient.
#pragma once

#include <vector>

#include "primitives/primitive.h"
#include "primitives/window.h"

namespace sorus::prim {

enum class Resampling : int64_t {
  Sum,         ///< Of each window.
  Mean,        ///< Of each window's elements.
  PaddedMean,  ///< The padding counts as elements too.
  Unfold,      ///< Each window's first element, then each window's second, and so on.
  Nearest,
  NearestExact,
  Linear,
  Cubic,
  SmoothLinear,  ///< When shrinking, these two widen their filter to cover every element.
  SmoothCubic,
};

struct ResampleAttributes {
  Resampling kind;
  int64_t dim;
  /// The size of the dimension before resampling, which is the result's if transposed.
  int64_t size;
  /// Interpolation uses only their count.
  Windows windows;
  /// The bits of a double: how much interpolation enlarges by. Zero means the ratio of the sizes.
  uint64_t scale_factor = 0;
  int64_t align_corners = 0;
  int64_t transposed = 0;
  int64_t format = 0;  ///< The `MemoryFormat` in which the input and the result are dense.

  /// The size of the dimension after resampling.
  int64_t resampled_size() const { return windows.count * (kind == Resampling::Unfold ? windows.kernel : 1); }
};

/// One input. An integer dtype suits only the kinds whose weights are one.
extern const Primitive resample;

/// The nonzero weights, row by row.
struct SparseMatrix {
  struct Entry {
    int64_t column;
    double weight;
  };

  int64_t rows() const { return static_cast<int64_t>(starts.size()) - 1; }

  std::vector<int64_t> starts;  ///< Of each row in `entries`, and then their end.
  std::vector<Entry> entries;
};

/// Positions are computed in the precision of `dtype`, as PyTorch's are, since that decides which neighbour is nearest.
SparseMatrix resample_matrix(const ResampleAttributes& attributes, DType dtype);

}  // namespace sorus::prim
