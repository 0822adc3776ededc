#include "graph/passes/fuse_walk.h"

#include <algorithm>

namespace sorus::graph::fusion {
namespace {

void extend(Walk& walk, Run run) {
  if (run.size == 1) return;
  if (!walk.empty() && run.stride == walk.back().stride * walk.back().size) {
    walk.back().size *= run.size;
  } else {
    walk.push_back(run);
  }
}

/// The bytes that the access spans, leaving out the steps that are multiples of `period`. Zero leaves out none.
int64_t extent(const Access& access, int64_t period) {
  const int64_t width = element_size(access.dtype);
  int64_t bytes = width;
  for (const auto [size, stride] : access.walk) {
    if (period == 0 || stride * width % period != 0) bytes += (size - 1) * stride * width;
  }
  return bytes;
}

}  // namespace

bool Access::is_same(const Access& other) const {
  return buffer == other.buffer && dtype == other.dtype && offset == other.offset &&
         std::ranges::equal(walk, other.walk);
}

bool Access::may_overlap(const Access& other) const {
  if (buffer != other.buffer || offset + extent(*this, 0) <= other.offset || other.offset + extent(other, 0) <= offset)
    return false;
  return std::ranges::none_of(walk, [&](Run run) {
    const int64_t period = run.stride * element_size(dtype);
    if (period == 0) return false;
    const int64_t distance = ((other.offset - offset) % period + period) % period;
    return extent(*this, period) <= distance && distance + extent(other, period) <= period;
  });
}

bool Access::is_broadcast() const { return std::ranges::count(walk, 0, &Run::stride) != 0; }

Operand Access::as_operand(IntList sizes) const {
  const Shape strides = strides_for(walk, sizes);
  Layout layout = {.dtype = dtype};
  for (size_t dim = sizes.size(); dim-- > 0;) {
    layout.sizes.push_back(strides[dim] != 0 ? sizes[dim] : 1);
    layout.strides.push_back(std::max<int64_t>(strides[dim], 1));
  }
  return {buffer, offset, layout};
}

Shape memory_order(const Layout& layout) {
  Shape order;
  for (int64_t dim = layout.dim(); dim-- > 0;) {
    const auto is_outer = [&](int64_t other) { return layout.strides[other] > layout.strides[dim]; };
    order.insert(std::ranges::find_if(order, is_outer), dim);
  }
  return order;
}

Access make_access(const Operand& operand, IntList sizes, IntList strides, IntList order) {
  Access access = {operand.buffer, operand.layout.dtype, operand.offset};
  for (const int64_t dim : order) extend(access.walk, {sizes[dim], strides[dim]});
  return access;
}

Access repeat_each(const Access& access, int64_t count) {
  Access repeated = {access.buffer, access.dtype, access.offset, {{count, 0}}};
  for (const Run run : access.walk) extend(repeated.walk, run);
  return repeated;
}

std::optional<Shape> refine(IntList a, IntList b) {
  Shape sizes;
  int64_t rest_a = 1, rest_b = 1;
  for (size_t i = 0, j = 0; i < a.size() || rest_a > 1;) {
    if (rest_a == 1) rest_a = a[i++];
    if (rest_b == 1) rest_b = b[j++];
    const int64_t size = std::min(rest_a, rest_b);
    if (rest_a % size != 0 || rest_b % size != 0) return std::nullopt;
    sizes.push_back(size);
    rest_a /= size;
    rest_b /= size;
  }
  return sizes;
}

Shape sizes_of(const Walk& walk) {
  Shape sizes;
  for (const Run run : walk) sizes.push_back(run.size);
  return sizes;
}

Shape strides_for(const Walk& walk, IntList sizes) {
  Shape strides;
  for (const Run run : walk) {
    for (int64_t done = 1; done < run.size; done *= sizes[strides.size() - 1]) strides.push_back(run.stride * done);
  }
  return strides;
}

}  // namespace sorus::graph::fusion
