#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "core/layout.h"

namespace sorus::cpu {

/// Walks several strided operands over one shape, as runs along the innermost dimension. Dimensions that can be merged
/// are merged, so contiguous operands make a single run. Offsets are in the unit of the strides given.
class StridedLoop {
 public:
  enum class Order : uint8_t {
    Memory,    ///< Whatever order walks the first operand's memory forwards.
    RowMajor,  ///< The order of the indices.
  };

  StridedLoop(IntList sizes, ListView<Shape> strides, Order order = Order::Memory);

  int64_t numel() const { return numel_; }
  /// The merged dimensions, innermost first. There is at least one.
  IntList sizes() const { return sizes_; }
  int64_t stride(size_t operand, size_t dim = 0) const { return strides_[dim * operands_ + operand]; }

  /// Calls `run(offsets, count)` for the elements from `begin` to `end` of the walk, with one offset for each operand.
  void for_each_run(int64_t begin, int64_t end, FunctionRef<void(const int64_t* offsets, int64_t count)> run) const;

 private:
  size_t operands_;
  int64_t numel_ = 1;
  Shape sizes_;
  SmallVector<int64_t, 16> strides_;
};

}  // namespace sorus::cpu
