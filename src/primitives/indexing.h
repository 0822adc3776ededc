// Reading and writing a table at indices.
//
// `gather` and `scatter` loop over one shape. The table has one leading dimension for each index operand, and then the
// loop's dimensions; those have size 1 where the table does not move with the loop. At each position p of the loop,
// the element meant is `table[index_0[p], ..., index_k[p], p]`. Indices are int32 or int64. They and the table
// broadcast to the loop's shape, and so must the values.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// How a value meets the element that it is scattered to.
enum class Combine : uint8_t { Assign, Add, Multiply, Max, Min };

struct IndexAttributes {
  /// For errors: a bit for each dimension of the original tensor that an index operand stands for, and the op's name.
  uint64_t indexed_dims = 0;
  char op[21] = {};
  bool wraps_negative = false;
  /// PyTorch raises `IndexError` for a bad index in some ops, and `RuntimeError` in others.
  bool raises_index_error = false;
  Combine combine = Combine::Assign;

  /// Reports that index operand `operand` holds `value`, which is outside `size`.
  [[noreturn]] void fail_out_of_bounds(size_t operand, int64_t value, int64_t size) const;
};

/// Inputs: the table, then the indices. The output has the loop's shape.
extern const Primitive gather;

/// Inputs: the values, then the indices. If the values are absent, scalar 0 stands for each. The output is the table.
/// Values reach an element in the loop's row-major order. Except to assign, the dtype is float32, float64 or int64.
extern const Primitive scatter;

/// Input: a contiguous bool mask. The caller gives the int64 output, with one row of coordinates for each true element.
extern const Primitive nonzero;

/// Input: an int64 vector of counts. The caller gives a contiguous int64 output as long as their sum, in which each
/// position of the input then stands as often as its count says.
extern const Primitive repeat_positions;

}  // namespace sorus::prim
