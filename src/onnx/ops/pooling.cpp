// Where the pooling ops can pad as the node does, they run alone. Otherwise the input is padded first, and what they
// cannot do at all is reduced one dimension at a time, over a view of the windows.
#include "sorus/ops/pooling.h"

#include <algorithm>
#include <cmath>

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "onnx/ops/windows.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

struct Pool : Windows {
  Pool(const NodeInfo& node, const Tensor& x) : Windows(Windows::over(node, x)), ceils(flag(node, "ceil_mode")) {
    for (size_t dim = 0; dim < dims(); ++dim) {
      const int64_t stride = strides[dim], reach = checked_add("pool", x.sizes()[dim + 2], before[dim]);
      const int64_t room = checked_add("pool", reach - span(dim), after[dim] + (ceils ? stride - 1 : 0));
      SORUS_EXPECT(room >= 0 && x.sizes()[dim + 2] > 0, "a kernel of {} does not fit an input of shape {}", kernel,
                   x.sizes());
      // A window that ceil_mode adds must not start in the padding at the end.
      const int64_t last_start = room / stride * stride - (ceils && room / stride * stride >= reach ? stride : 0);
      overhang.push_back(std::max<int64_t>(last_start + span(dim) - reach - after[dim], 0));
      counts.push_back(last_start / stride + 1);
    }
  }

  /// Whether the ops of one and two dimensions allow this padding.
  bool pads_simply() const {
    for (size_t dim = 0; dim < dims(); ++dim) {
      if (before[dim] != after[dim] || before[dim] > kernel[dim] / 2) return false;
    }
    return dims() <= 2;
  }

  bool is_dilated() const { return dilations != Shape(dims(), 1); }

  /// `x` with `value` in its padding and `beyond` in the overhang, up to the end of the last window.
  Tensor padded(const Tensor& x, Scalar value, Scalar beyond) const {
    Shape ends = after;
    const bool at_once = value.to_double() == beyond.to_double();
    for (size_t dim = 0; at_once && dim < dims(); ++dim) ends[dim] += overhang[dim];
    Tensor y = pad_spatial(x, before, ends, value);
    if (!at_once) y = pad_spatial(y, Shape(dims(), 0), overhang, beyond);
    for (size_t dim = 0; dim < dims(); ++dim) y = narrow(y, dim + 2, 0, (counts[dim] - 1) * strides[dim] + span(dim));
    return y;
  }

  Tensor means_of_padded(Tensor x) const {
    if (dims() == 1 && !is_dilated()) return avg_pool1d(x, kernel, strides);
    if (dims() == 2 && !is_dilated()) return avg_pool2d(x, kernel, strides);
    for (size_t dim = 0; dim < dims(); ++dim) x = mean(unfolded(x, dim), -1);
    return x;
  }

  bool ceils;
  Shape counts;
  /// How far the last window reaches beyond the padding.
  Shape overhang;
};

void lp_pool(Context& c) {
  const Tensor& x = real_input(c, 0);
  const Pool pool(c, x);
  const int64_t p = extent_attribute(c, "p", 2);
  const Tensor means = pool.means_of_padded(pool.padded(pow(abs(widened(x)), p), 0, 0));
  c.output(to(pow(means * checked_numel("LpPool", pool.kernel), 1.0 / static_cast<double>(p)), x.dtype()));
}

/// Each element's number in the whole tensor. With `column_major`, the spatial dimensions count in reverse order.
Tensor element_numbers(const Tensor& x, bool column_major) {
  Shape order = all_axes(x.dim());
  if (column_major) std::reverse(order.begin() + 2, order.end());
  return permute(reshape(positions(x.numel(), x), permute(x, order).sizes()), order);
}

void max_pool(Context& c) {
  const Tensor& x = c.tensor(0);
  const Pool pool(c, x);
  const auto pooled = pool.dims() == 1 ? max_pool1d : max_pool2d;
  if (!c.wants_output(1)) {
    if (pool.pads_simply())
      return c.output(pooled(x, pool.kernel, pool.strides, pool.before, pool.dilations, pool.ceils));
    const Scalar least = x.is_floating_point() ? Scalar(-INFINITY) : Scalar(integer_range(c.input(0).type()).first);
    Tensor y = pool.padded(x, least, least);
    if (pool.dims() <= 2) return c.output(pooled(y, pool.kernel, pool.strides, 0, pool.dilations, false));
    for (size_t dim = pool.dims(); dim-- > 0;) y = max(pool.unfolded(y, dim), -1).first;
    return c.output(y);
  }
  Tensor y = pool.padded(x.is_floating_point() ? x : to(x, DType::Float64), -INFINITY, -INFINITY);
  Tensor numbers = pool.padded(element_numbers(x, flag(c, "storage_order")), -1, -1);
  // From the last dimension, so that the first of a tie in row-major order wins.
  for (size_t dim = pool.dims(); dim-- > 0;) {
    const auto [values, winners] = max(pool.unfolded(y, dim), -1, true);
    y = squeeze(values, -1);
    numbers = squeeze(gather(pool.unfolded(numbers, dim), -1, winners), -1);
  }
  c.output(to(y, x.dtype()));
  c.output(numbers);
}

void max_unpool(Context& c) {
  const Tensor &x = c.tensor(0), &indices = index_input(c, 1);
  const Windows windows(c, x.dim() - 2);
  expect_shape("the indices", indices, x.sizes());
  Shape sizes = x.sizes();
  for (size_t dim = 0; dim < windows.dims(); ++dim) {
    sizes[dim + 2] = checked_add("MaxUnpool", checked_mul("MaxUnpool", sizes[dim + 2] - 1, windows.strides[dim]),
                                 windows.kernel[dim] - windows.before[dim] - windows.after[dim]);
  }
  if (c.has_input(2)) sizes = IntList(c.ints(2));
  SORUS_EXPECT(sizes.size() == x.dim(), "output_shape {} does not fit an input of shape {}", sizes, x.sizes());
  c.output(reshape(scatter(ravel(new_zeros(x, sizes)), 0, ravel(to(indices, DType::Int64)), ravel(x)), sizes));
}

Shape spatial_axes(const Tensor& x) {
  SORUS_EXPECT(x.dim() >= 3, "the input must have a batch, channels and more, but has shape {}", x.sizes());
  const Shape axes = all_axes(x.dim());
  return IntList(axes).drop_first(2);
}

void global_average_pool(Context& c) {
  const Tensor& x = real_input(c, 0);
  c.output(x.dim() == 4 ? adaptive_avg_pool2d(x, 1) : mean(x, spatial_axes(x), true));
}

void global_lp_pool(Context& c) {
  const Tensor& x = real_input(c, 0);
  c.output(vector_norm(x, static_cast<double>(extent_attribute(c, "p", 2)), spatial_axes(x), true));
}

const Registration kRows({
    {"AveragePool",
     1,
     {1},
     "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad",
     [](Context& c) { c.output(averaged(c, real_input(c, 0))); }},
    {"LpPool", 2, {1}, "auto_pad ceil_mode dilations kernel_shape pads strides p", lp_pool},
    {"MaxPool", 1, {1}, "auto_pad ceil_mode dilations kernel_shape pads strides storage_order", max_pool},
    {"MaxUnpool", 9, {2, 3}, "kernel_shape pads strides", max_unpool, {.settings = inputs({2})}},
    {"GlobalAveragePool", 1, {1}, "", global_average_pool},
    {"GlobalLpPool", 2, {1}, "p", global_lp_pool},
    {"GlobalMaxPool", 1, {1}, "", [](Context& c) { c.output(amax(c.tensor(0), spatial_axes(c.tensor(0)), true)); }},
});

}  // namespace

Tensor averaged(const NodeInfo& node, const Tensor& x) {
  const Pool pool(node, x);
  const bool counts_pads = flag(node, "count_include_pad");
  if (pool.pads_simply() && !pool.is_dilated()) {
    return pool.dims() == 1 ? avg_pool1d(x, pool.kernel, pool.strides, pool.before, pool.ceils, counts_pads)
                            : avg_pool2d(x, pool.kernel, pool.strides, pool.before, pool.ceils, counts_pads);
  }
  // ONNX Runtime never counts the overhang, like PyTorch. For dilated windows, ONNX's own tests do.
  SORUS_CHECK_AS(NotImplementedError, !counts_pads || !pool.is_dilated() || pool.overhang == Shape(pool.dims(), 0),
                 "count_include_pad is not supported where ceil_mode makes a dilated window reach beyond the padding");
  const Tensor wide = widened(x);
  Shape plane = x.sizes();
  plane[0] = plane[1] = 1;
  const Tensor shares = pool.means_of_padded(pool.padded(new_ones(wide, plane), counts_pads ? 1 : 0, 0));
  return to(pool.means_of_padded(pool.padded(wide, 0, 0)) / shares, x.dtype());
}

}  // namespace sorus::onnx
