#pragma once

#include <span>

#include "backends/cpu/folds.h"
#include "backends/cpu/fused_tiling.h"
#include "sorus/scalar.h"

namespace sorus::cpu {

/// One reduction of a fused kernel. Totals that outlast a block are kept on several levels, each of which takes a few
/// terms before it is added to the next. That is a tree, which keeps the rounding error of a long sum small.
class FusedTotals {
 public:
  FusedTotals(const prim::FusedProgram::Step& step, const FusedTiling& tiling);

  /// Whether each block has all the terms of its totals.
  bool is_whole() const { return is_whole_; }
  /// The most totals that a block has, and how many floats all the levels take.
  int64_t width() const { return width_; }
  int64_t floats() const { return levels_ * width_; }
  /// How many totals a block of this size has, and the stride between them in an output.
  int64_t count(int64_t rows, int64_t columns) const { return !along_rows_ ? columns : is_single_ ? 1 : rows; }
  int64_t stride(BlockStrides output) const { return along_rows_ ? output.row : output.column; }

  void clear(float* totals, int64_t count) const { fill_(&loops_.identity, 0, totals, 1, count); }
  void add(const FoldBlock<float>& block, float* totals) const;
  /// Call it after each block, with the number of those that have been added.
  void carry(float* levels, int64_t blocks) const;
  /// Leaves the totals of all levels in the first.
  void gather(float* levels) const { join(levels, levels_); }
  /// Folds `count` consecutive sets of totals into the first.
  void join(float* sets, int64_t count) const { join_({sets + width_, count - 1, width_, width_}, sets); }
  /// Divides, and takes the root, as the step asks.
  void finish(float* totals, int64_t count, std::span<const Scalar> scalars) const;

 private:
  FoldLoops<float> loops_;
  FoldLoops<float>::Loop join_;
  Converter fill_ = converter(DType::Float32, DType::Float32);
  int32_t divisor_;
  bool root_;
  bool is_whole_;
  bool along_rows_;
  bool is_single_;
  int64_t width_;
  int64_t leaf_;  ///< The blocks that the first level takes.
  int64_t levels_ = 1;
};

}  // namespace sorus::cpu
