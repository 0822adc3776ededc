// The inner loops of the pointwise table. All have one signature, so that they can be chained over a tile.
#pragma once

#include <cstdint>

#include "primitives/pointwise.h"

namespace sorus::cpu {

/// Shorter rows would not fill the widest vector, so they are better packed into one run.
inline constexpr int64_t kShortestRow = 16;

/// Strides are in elements.
struct LoopInput {
  const void* data;
  int64_t stride;  ///< One along a contiguous row, zero if the row repeats one element.
  int64_t row_stride = 0;
};

/// Rows are contiguous.
struct LoopOutput {
  void* data;
  int64_t row_stride = 0;
};

/// Inputs and output have the loop's dtype, and a condition is written as zero or one. The output may be one of the
/// inputs.
class PointwiseLoop {
 public:
  using Function = void (*)(const LoopInput* inputs, LoopOutput output, int64_t rows, int64_t columns);

  constexpr PointwiseLoop(Function function = nullptr) : function_(function) {}

  void operator()(const LoopInput* inputs, void* output, int64_t count) const { function_(inputs, {output}, 1, count); }
  void operator()(const LoopInput* inputs, LoopOutput output, int64_t rows, int64_t columns) const {
    function_(inputs, output, rows, columns);
  }
  explicit operator bool() const { return function_ != nullptr; }
  bool operator==(const PointwiseLoop&) const = default;

 private:
  Function function_;
};

/// These are null where the formula's rule, or for float32 its cost, asks for no such loop.
PointwiseLoop float32_loop(prim::Formula formula);
PointwiseLoop float64_loop(prim::Formula formula);
PointwiseLoop int64_loop(prim::Formula formula);

/// What `float64_loop` prefers. Null for a rare formula, and without vector instructions.
PointwiseLoop float64_vector_loop(prim::Formula formula);
/// Null for all but a few common formulas, and without vector instructions.
PointwiseLoop int32_loop(prim::Formula formula);

/// A float32 loop for two formulas of two operands, each rounded as it would be alone: `outer(inner(a, b), c)`, or with
/// `is_second`, `outer(c, inner(a, b))`. Null unless both are among add, sub, mul and div.
PointwiseLoop float32_pair_loop(prim::Formula inner, prim::Formula outer, bool is_second);

/// The loop for a formula on operands of a common dtype, and the dtype that it works in.
struct TypedLoop {
  PointwiseLoop loop;
  DType dtype;
};
TypedLoop choose_loop(prim::PointwiseAttributes attributes);

}  // namespace sorus::cpu
