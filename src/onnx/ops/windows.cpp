#include "onnx/ops/windows.h"

#include <algorithm>

#include "onnx/ops/common.h"

namespace sorus::onnx {

Shape extents_attribute(const NodeInfo& node, std::string_view name, int64_t count, int64_t least) {
  const std::vector<int64_t>& values = node.ints_attribute(name);
  if (values.empty()) return Shape(count, least);
  SORUS_EXPECT(values.size() == count, "'{}' must have {} values, but is {}", name, count, values);
  for (const int64_t value : values) {
    SORUS_EXPECT(value >= least && value <= kLargestExtent, "the values of '{}' must be between {} and {}, but are {}",
                 name, least, kLargestExtent, values);
  }
  return IntList(values);
}

Windows::Windows(const NodeInfo& node, int64_t dims, IntList known_kernel)
    : auto_pad(choice<AutoPad>(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
  SORUS_EXPECT(dims >= 1, "the input must have a batch, channels and at least one more dimension");
  if (node.ints_attribute("kernel_shape").empty()) {
    SORUS_EXPECT(known_kernel.size() == dims, "the kernel must have {} dimensions, but has shape {}", dims,
                 known_kernel);
    kernel = known_kernel;
  } else {
    kernel = extents_attribute(node, "kernel_shape", dims, 1);
    SORUS_EXPECT(known_kernel.empty() || known_kernel == IntList(kernel),
                 "'kernel_shape' is {}, but the weight's is {}", kernel, known_kernel);
  }
  for (const int64_t size : kernel) {
    SORUS_EXPECT(size >= 1 && size <= kLargestExtent, "a kernel cannot have shape {}", kernel);
  }
  strides = extents_attribute(node, "strides", dims, 1);
  dilations = extents_attribute(node, "dilations", dims, 1);
  const Shape pads = auto_pad == AutoPad::NotSet ? extents_attribute(node, "pads", 2 * dims, 0) : Shape(2 * dims, 0);
  before = IntList(pads).first(dims);
  after = IntList(pads).last(dims);
}

Windows Windows::over(const NodeInfo& node, const Tensor& x, IntList kernel) {
  Windows windows(node, x.dim() - 2, kernel);
  if (windows.auto_pad != AutoPad::SameUpper && windows.auto_pad != AutoPad::SameLower) return windows;
  for (size_t dim = 0; dim < windows.dims(); ++dim) {
    const int64_t from_last_start = (x.sizes()[dim + 2] - 1) % windows.strides[dim] + 1;
    windows.share_padding(dim, std::max<int64_t>(windows.span(dim) - from_last_start, 0));
  }
  return windows;
}

void Windows::share_padding(size_t dim, int64_t total) {
  before[dim] = auto_pad == AutoPad::SameUpper ? total / 2 : total - total / 2;
  after[dim] = total - before[dim];
}

Tensor Windows::unfolded(const Tensor& x, size_t dim) const {
  return slice(unfold(x, static_cast<int64_t>(dim) + 2, span(dim), strides[dim]), -1, {}, {}, dilations[dim]);
}

Tensor pad_spatial(const Tensor& x, IntList before, IntList after, Scalar value) {
  Shape widths;
  for (size_t dim = before.size(); dim-- > 0;) widths.append({before[dim], after[dim]});
  const bool changes = std::any_of(widths.begin(), widths.end(), [](int64_t width) { return width != 0; });
  return changes ? constant_pad_nd(x, widths, value) : x;
}

}  // namespace sorus::onnx
