#include "backends/cpu/fused_tiling.h"

#include <algorithm>

#include "backends/cpu/pointwise_loop.h"

namespace sorus::cpu {
namespace {

/// One value of a block. Several such tiles share the cache with the operands that stream through it.
constexpr int64_t kTileBytes = 8192;
/// Operands of this size come from main memory. Smaller tiles then suit prefetching, which elsewhere only costs time.
constexpr int64_t kBeyondCacheBytes = 32 << 20;
/// The rows that a transposed operand needs for whole cache lines.
constexpr int64_t kTransposedRows = 16;
/// A block with fewer elements is not worth its step.
constexpr int64_t kSmallBlock = 64;

struct Dim {
  int64_t size = 1;
  bool is_reduced = false;
  SmallVector<int64_t, 8> strides = {};
};

bool continues(const Dim& inner, const Dim& outer) {
  const auto is_next = [&](int64_t before, int64_t after) { return after == before * inner.size; };
  return inner.is_reduced == outer.is_reduced && std::ranges::equal(inner.strides, outer.strides, is_next);
}

/// Innermost first, and merged where all operands allow. Spares of size one see to it that there are columns and rows.
std::vector<Dim> list_dims(const prim::FusedProgram& program, ListView<const Layout*> operands) {
  std::vector<Shape> strides;
  for (const Layout* operand : operands) strides.push_back(broadcast_strides(*operand, program.sizes));
  std::vector<Dim> dims;
  for (size_t index = program.sizes.size(); index-- > 0;) {
    Dim dim = {program.sizes[index], (program.reduced_dims >> index & 1U) != 0};
    for (const Shape& own : strides) dim.strides.push_back(own[index]);
    if (dims.size() > (program.reduces_rows() ? 1 : 0) && continues(dims.back(), dim)) {
      dims.back().size *= dim.size;
    } else {
      dims.push_back(std::move(dim));
    }
  }
  while (dims.size() < 2) dims.push_back({.strides = SmallVector<int64_t, 8>(operands.size(), 0)});
  return dims;
}

/// The dimension in which an operand is denser than along the columns, or zero.
size_t transposed_dim(const std::vector<Dim>& dims) {
  for (size_t operand = 0; operand < dims[0].strides.size(); ++operand) {
    size_t densest = 0;
    for (size_t dim = 1; dim < dims.size(); ++dim) {
      const int64_t stride = dims[dim].strides[operand];
      if (stride != 0 && stride < dims[densest].strides[operand]) densest = dim;
    }
    if (densest != 0 && dims[0].size * dims[densest].size >= kSmallBlock) return densest;
  }
  return 0;
}

/// The innermost dimension that makes a block worth its step, else the second.
size_t stacking_dim(const std::vector<Dim>& dims) {
  for (size_t dim = 1; dim < dims.size(); ++dim) {
    if (dims[0].size * dims[dim].size >= kSmallBlock) return dim;
  }
  return 1;
}

int64_t block_capacity(const prim::FusedProgram& program) {
  const auto is_wide = [](const prim::FusedProgram::Step& step) {
    const bool is_formula = step.kind == prim::FusedProgram::Kind::Apply;
    return element_size(is_formula ? choose_loop(step.pointwise).dtype : step.dtype) == 8;
  };
  return kTileBytes / (std::ranges::any_of(program.steps, is_wide) ? 8 : 4);
}

}  // namespace

FusedTiling::FusedTiling(const prim::FusedProgram& program, const Signature& signature) {
  std::vector<const Layout*> operands;
  for (const Layout& input : signature.inputs) operands.push_back(&input);
  for (const Layout& output : signature.outputs) operands.push_back(&output);
  const std::vector<Dim> dims = list_dims(program, operands);
  const size_t transposed = transposed_dim(dims);
  // Totals are kept along one side of a block, so the other is a reduced one.
  const bool needs_reduced_rows = program.reduced_dims != 0 && !dims[0].is_reduced;
  const size_t row_dim = needs_reduced_rows ? std::ranges::find_if(dims, &Dim::is_reduced) - dims.begin()
                         : transposed != 0  ? transposed
                                            : stacking_dim(dims);
  columns_ = {.size = dims[0].size, .is_reduced = dims[0].is_reduced};
  rows_ = {.size = dims[row_dim].size, .is_reduced = dims[row_dim].is_reduced};

  int64_t bytes = 0;
  for (const Layout* operand : operands) bytes += operand->numel() * element_size(operand->dtype);
  const bool prefetches = bytes >= kBeyondCacheBytes && transposed == 0;
  const int64_t capacity = block_capacity(program) / (prefetches ? 2 : 1);
  const int64_t fewest_rows = row_dim == transposed ? std::min(kTransposedRows, rows_.size) : 1;
  const int64_t pieces = program.reduces_rows() ? 1 : ceil_div(columns_.size, capacity / fewest_rows);
  columns_.tile = std::min(columns_.size, round_up(ceil_div(columns_.size, pieces), 16));
  rows_.tile = std::min(rows_.size, std::max(fewest_rows, capacity / columns_.tile));

  for (size_t operand = 0; operand < operands.size(); ++operand) {
    strides_.push_back({dims[0].strides[operand], rows_.tile > 1 ? dims[row_dim].strides[operand] : 0});
  }
  for (const bool is_reduced : {true, false}) {
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      Side* side = dim == 0 ? &columns_ : dim == row_dim ? &rows_ : nullptr;
      if (dims[dim].is_reduced != is_reduced) continue;
      const int64_t tile = side != nullptr ? side->tile : 1;
      if (side != nullptr) side->level = counts_.size();
      counts_.push_back(ceil_div(dims[dim].size, tile));
      (is_reduced ? blocks_per_band_ : bands_) *= counts_.back();
      for (size_t operand = 0; operand < operands.size(); ++operand) {
        steps_.push_back(dims[dim].strides[operand] * tile * element_size(operands[operand]->dtype));
      }
    }
  }
  if (prefetches) find_streams(operands);
}

void FusedTiling::find_streams(ListView<const Layout*> operands) {
  const size_t level = std::ranges::find_if(counts_, [](int64_t count) { return count > 1; }) - counts_.begin();
  for (size_t operand = 0; operand < operands.size() && level < counts_.size(); ++operand) {
    const int64_t bytes = rows() * columns() * element_size(operands[operand]->dtype);
    if (steps_[level * operands.size() + operand] == bytes) streams_.push_back({operand, bytes});
  }
}

FusedTiling::Cursor::Cursor(const FusedTiling& tiling, int64_t block, char** addresses)
    : tiling_(tiling), addresses_(addresses) {
  for (size_t level = 0; level < tiling.counts_.size(); ++level) {
    index_[level] = 0;
    if (block == 0) continue;
    move(level, block % tiling.counts_[level]);
    block /= tiling.counts_[level];
  }
}

void FusedTiling::Cursor::advance() {
  size_t level = 0;
  for (; index_[level] + 1 == tiling_.counts_[level]; ++level) {
    if (index_[level] != 0) move(level, -index_[level]);
  }
  move(level, 1);
}

void FusedTiling::Cursor::move(size_t level, int64_t steps) {
  const size_t operands = tiling_.strides_.size();
  const int64_t* bytes = tiling_.steps_.data() + level * operands;
  index_[level] += steps;
  for (size_t operand = 0; operand < operands; ++operand) addresses_[operand] += steps * bytes[operand];
}

}  // namespace sorus::cpu
