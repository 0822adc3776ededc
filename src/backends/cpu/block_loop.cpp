#include "backends/cpu/block_loop.h"

#include <algorithm>
#include <vector>

#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

/// A block with fewer elements is not worth its step.
constexpr int64_t kSmallBlock = 64;
/// The width of a transposed block that has rows enough.
constexpr int64_t kTransposedColumns = 128;

/// The dimension in which an input is denser than along the columns, or zero.
size_t transposed_dim(const StridedLoop& elements, size_t operands) {
  for (size_t operand = 1; operand < operands; ++operand) {
    size_t densest = 0;
    for (size_t dim = 1; dim < elements.sizes().size(); ++dim) {
      const int64_t stride = elements.stride(operand, dim);
      if (stride != 0 && stride < elements.stride(operand, densest)) densest = dim;
    }
    if (densest != 0) return densest;
  }
  return 0;
}

/// The innermost dimension that makes a block worth its step, else the second; zero if there is only one.
size_t stacking_dim(IntList sizes) {
  for (size_t dim = 1; dim < sizes.size(); ++dim) {
    if (sizes[0] * sizes[dim] >= kSmallBlock) return dim;
  }
  return sizes.size() > 1 ? 1 : 0;
}

}  // namespace

BlockLoop::BlockLoop(const StridedLoop& elements, size_t operands, int64_t capacity, int64_t long_run)
    : blocks_(plan(elements, operands, capacity, long_run)) {}

StridedLoop BlockLoop::plan(const StridedLoop& elements, size_t operands, int64_t capacity, int64_t long_run) {
  const IntList sizes = elements.sizes();
  const size_t transposed = transposed_dim(elements, operands);
  const bool transposes = transposed != 0 && sizes[0] * sizes[transposed] >= kSmallBlock;
  rows_.dim = transposes ? transposed : sizes[0] < long_run ? stacking_dim(sizes) : 0;
  rows_.size = rows_.dim != 0 ? sizes[rows_.dim] : 1;
  columns_.size = sizes[0];

  const int64_t widest = transposes ? capacity / std::min(capacity / kTransposedColumns, rows_.size) : capacity;
  columns_.tile = std::min(columns_.size, widest);
  rows_.tile = std::min(rows_.size, capacity / columns_.tile);

  for (size_t operand = 0; operand < operands; ++operand) {
    strides_.push_back({elements.stride(operand), rows_.dim != 0 ? elements.stride(operand, rows_.dim) : 0});
  }
  Shape counts;
  std::vector<Shape> steps(operands + 2);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    const bool is_rows = dim != 0 && dim == rows_.dim;
    const int64_t tile = dim == 0 ? columns_.tile : is_rows ? rows_.tile : 1;
    counts.push_back(ceil_div(sizes[dim], tile));
    for (size_t operand = 0; operand < operands; ++operand) {
      steps[operand].push_back(elements.stride(operand, dim) * tile);
    }
    steps[operands].push_back(is_rows ? tile : 0);
    steps[operands + 1].push_back(dim == 0 ? tile : 0);
  }
  return StridedLoop(counts, steps);
}

void BlockLoop::for_each(int64_t grain, Body body) const {
  const size_t operands = strides_.size();
  if (blocks_.numel() == 1) return body(SmallVector<int64_t, 8>(operands).data(), rows_.size, columns_.size);
  const auto run_blocks = [&](const int64_t* first, int64_t count) {
    SmallVector<int64_t, 8> offsets{IntList(first, operands + 2)};
    for (int64_t block = 0; block < count; ++block) {
      body(offsets.data(), std::min(rows_.tile, rows_.size - offsets[operands]),
           std::min(columns_.tile, columns_.size - offsets[operands + 1]));
      for (size_t i = 0; i < operands + 2; ++i) offsets[i] += blocks_.stride(i);
    }
  };
  parallel_for(blocks_.numel(), ceil_div(grain, rows_.tile * columns_.tile),
               [&](int64_t begin, int64_t end) { blocks_.for_each_run(begin, end, run_blocks); });
}

}  // namespace sorus::cpu
