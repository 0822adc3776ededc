#pragma once

#include <cstdint>

#include "backends/cpu/block_copy.h"
#include "backends/cpu/strided_loop.h"

namespace sorus::cpu {

/// Cuts an element-by-element job into rectangles, so that short runs share the cost of a step and a transposed input
/// is read by whole cache lines. Columns follow the memory of the first operand, which is the output.
class BlockLoop {
 public:
  using Body = FunctionRef<void(const int64_t* offsets, int64_t rows, int64_t columns)>;

  /// A block has at most `capacity` elements, at least 128. Runs of `long_run` or more are not put together.
  BlockLoop(IntList sizes, ListView<Shape> strides, int64_t capacity, int64_t long_run)
      : BlockLoop(StridedLoop(sizes, strides), strides.size(), capacity, long_run) {}

  BlockStrides strides(size_t operand) const { return strides_[operand]; }
  /// Calls `body` for each block, with an offset in elements for each operand. A task takes about `grain` elements.
  void for_each(int64_t grain, Body body) const;

 private:
  /// The rows or the columns.
  struct Axis {
    size_t dim = 0;
    int64_t size = 1;
    int64_t tile = 1;
  };

  BlockLoop(const StridedLoop& elements, size_t operands, int64_t capacity, int64_t long_run);
  StridedLoop plan(const StridedLoop& elements, size_t operands, int64_t capacity, int64_t long_run);

  Axis rows_, columns_;
  SmallVector<BlockStrides, 5> strides_;
  /// Walks the blocks. Two more operands give a block's first row and first column.
  StridedLoop blocks_;
};

}  // namespace sorus::cpu
