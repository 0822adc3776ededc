#include "backends/cpu/fused_totals.h"

#include <cmath>

namespace sorus::cpu {
namespace {

using prim::Fold;

/// The terms that the first level takes, and that each higher one does.
constexpr int64_t kLeafTerms = 64;
constexpr int64_t kBranches = 16;

}  // namespace

FusedTotals::FusedTotals(const prim::FusedProgram::Step& step, const FusedTiling& tiling)
    : loops_(fold_loops<float>(step.fold)),
      join_(fold_loops<float>(step.fold == Fold::SquareSum ? Fold::Sum : step.fold).each_column),
      divisor_(step.index),
      root_(step.root),
      is_whole_(step.kind == prim::FusedProgram::Kind::ReduceRow),
      along_rows_(is_whole_ || tiling.are_columns_reduced()),
      is_single_(!is_whole_ && along_rows_ && tiling.are_rows_reduced()),
      width_(count(tiling.rows(), tiling.columns())),
      leaf_(tiling.are_rows_reduced() ? ceil_div(kLeafTerms, tiling.rows()) : kLeafTerms) {
  for (int64_t blocks = leaf_; blocks < tiling.blocks_per_band(); blocks *= kBranches) ++levels_;
}

void FusedTotals::add(const FoldBlock<float>& block, float* totals) const {
  if (!along_rows_) return loops_.each_column(block, totals);
  if (!is_single_) return loops_.each_row(block, totals);
  if (block.row_stride == block.columns) return loops_.each_row({block.data, 1, 0, block.rows * block.columns}, totals);
  for (int64_t row = 0; row < block.rows; ++row) {
    loops_.each_row({block.data + row * block.row_stride, 1, 0, block.columns}, totals);
  }
}

void FusedTotals::carry(float* levels, int64_t blocks) const {
  for (int64_t level = 1, full = leaf_; level < levels_ && blocks % full == 0; ++level, full *= kBranches) {
    float* lower = levels + (level - 1) * width_;
    join_({lower, 1, 0, width_}, lower + width_);
    clear(lower, width_);
  }
}

void FusedTotals::finish(float* totals, int64_t count, std::span<const Scalar> scalars) const {
  if (divisor_ >= 0) {
    const auto divisor = static_cast<float>(scalars[divisor_].to_double());
    for (int64_t i = 0; i < count; ++i) totals[i] /= divisor;
  }
  for (int64_t i = 0; root_ && i < count; ++i) totals[i] = std::sqrt(totals[i]);
}

}  // namespace sorus::cpu
