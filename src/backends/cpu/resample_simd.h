#pragma once

#include <vector>

#include "primitives/resample.h"

namespace sorus::cpu {

/// The input is (outer, size, inner), and the result (outer, the matrix's rows, inner).
struct ResampleShape {
  int64_t size, inner;
};

/// A matrix that is applied along contiguous memory, as terms for each vector of results. A term loads a vector of the
/// input, moves its lanes to where they are needed, and weighs them.
struct Shuffles {
  int64_t size, results;
  std::vector<int64_t> ends;  ///< Of the terms of each vector of results.
  std::vector<int64_t> starts;
  std::vector<int32_t> lanes;
  std::vector<float> weights;
};

struct ResampleLoops {
  int64_t lanes;
  /// Computes a range of the result's runs of `inner` elements.
  void (*combine)(const prim::SparseMatrix& matrix, ResampleShape shape, const float* source, float* target,
                  int64_t begin, int64_t end);
  void (*shuffle)(const Shuffles& shuffles, const float* source, float* target, int64_t count);
};

const ResampleLoops& resample_loops();

}  // namespace sorus::cpu
