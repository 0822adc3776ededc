// The inner loops of the pointwise table. All have one signature, so that they can be chained over a tile.
#pragma once

#include <cstdint>

#include "primitives/pointwise.h"

namespace sorus::cpu {

/// The widest vector.
inline constexpr int64_t kConstantBytes = 64;

struct LoopInput {
  const void* data;
  /// One for contiguous elements. Zero for a constant, which must fill `kConstantBytes`.
  int64_t stride;
};

/// Inputs and output have the loop's dtype, and a condition is written as zero or one. The output is contiguous, and
/// may be one of the inputs.
using PointwiseLoop = void (*)(const LoopInput* inputs, void* output, int64_t count);

/// These are null where the formula's rule, or for float32 its cost, asks for no such loop.
PointwiseLoop float32_loop(prim::Formula formula);
PointwiseLoop float64_loop(prim::Formula formula);
PointwiseLoop int64_loop(prim::Formula formula);

}  // namespace sorus::cpu
