#include "backends/cpu/strided_loop.h"

#include <algorithm>

namespace sorus::cpu {

StridedLoop::StridedLoop(IntList sizes, ListView<Shape> strides, Order order) : operands_(strides.size()) {
  Shape dims;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    numel_ *= sizes[dim];
    if (sizes[dim] != 1) dims.push_back(static_cast<int64_t>(dim));
  }
  if (order == Order::Memory && !strides.empty()) {
    std::sort(dims.begin(), dims.end(), [&](int64_t a, int64_t b) {
      return strides[0][a] != strides[0][b] ? strides[0][a] < strides[0][b] : a > b;
    });
  }
  for (const int64_t dim : dims) {
    bool continues = !sizes_.empty();
    for (size_t operand = 0; continues && operand < operands_; ++operand) {
      continues = strides[operand][dim] == stride(operand, sizes_.size() - 1) * sizes_.back();
    }
    if (continues) {
      sizes_.back() *= sizes[dim];
      continue;
    }
    sizes_.push_back(sizes[dim]);
    for (const Shape& operand : strides) strides_.push_back(operand[dim]);
  }
  if (sizes_.empty()) {
    sizes_.push_back(1);
    strides_.resize(operands_, 1);
  }
}

void StridedLoop::for_each_run(int64_t begin, int64_t end, FunctionRef<void(const int64_t*, int64_t)> run) const {
  if (begin >= end) return;
  Shape index(sizes_.size(), 0);
  SmallVector<int64_t, 8> offsets(operands_, 0);
  const auto move = [&](size_t dim, int64_t steps) {
    index[dim] += steps;
    for (size_t operand = 0; operand < operands_; ++operand) offsets[operand] += steps * stride(operand, dim);
  };
  int64_t rest = begin;
  for (size_t dim = 0; rest > 0; rest /= sizes_[dim++]) move(dim, rest % sizes_[dim]);

  while (true) {
    const int64_t count = std::min(end - begin, sizes_[0] - index[0]);
    run(offsets.data(), count);
    if ((begin += count) == end) return;
    if (index[0] != 0) move(0, -index[0]);
    size_t dim = 1;
    for (; index[dim] + 1 == sizes_[dim]; ++dim) move(dim, -index[dim]);
    move(dim, 1);
  }
}

}  // namespace sorus::cpu
