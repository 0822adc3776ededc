// Operators that cut, join and pad.
#include <algorithm>

#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"

namespace sorus::onnx {
namespace {

Tensor slice_axis(const Tensor& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  SORUS_EXPECT(step != 0, "a step must not be zero");
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  if (step > 0) return slice(x, axis, start, end, std::min(step, size));
  const int64_t stride = -std::max(step, -size);
  const int64_t first = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - 1);
  const int64_t stop = std::clamp<int64_t>(end < 0 ? end + size : end, -1, size - 1);
  if (first <= stop) return narrow(x, axis, 0, 0);
  const int64_t last = first - (first - stop - 1) / stride * stride;
  return flip(slice(x, axis, last, first + 1, stride), axis);
}

void slice_op(Context& c) {
  const auto list = [&](size_t index, std::string_view name) {
    return c.has_input(index) ? c.ints(index) : c.ints_attribute(name);
  };
  Tensor x = c.tensor(0);
  const std::vector<int64_t> starts = list(1, "starts"), ends = list(2, "ends"), given = list(3, "axes");
  const size_t count = starts.size();
  const Shape axes = axes_of(given.empty() ? IntList(all_axes(static_cast<int64_t>(count))) : IntList(given), x.dim());
  const std::vector<int64_t> steps = c.has_input(4) ? c.ints(4) : std::vector<int64_t>(count, 1);
  SORUS_EXPECT(ends.size() == count && axes.size() == count && steps.size() == count,
               "the starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);
  for (size_t i = 0; i < count; ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  c.output(x);
}

void split_op(Context& c) {
  const Tensor& x = c.tensor(0);
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim()), size = x.size(axis);
  const auto count = static_cast<int64_t>(c.num_outputs());
  SORUS_EXPECT(count > 0 && c.int_attribute("num_outputs", count) == count, "'num_outputs' does not count the outputs");
  std::vector<int64_t> sizes = c.has_input(1) ? c.ints(1) : c.ints_attribute("split");
  if (sizes.empty()) {
    SORUS_EXPECT(c.opset() >= 18 || size % count == 0, "{} elements do not make {} equal parts", size, count);
    sizes.assign(count, size / count + (size % count != 0));
    sizes.back() = size - sizes[0] * (count - 1);
  }
  SORUS_EXPECT(sizes.size() == count, "the sizes {} do not fit {} outputs", sizes, count);
  for (Tensor& part : split_with_sizes(x, sizes, axis)) c.output(std::move(part));
}

void concat(Context& c) {
  common_type(c);
  const std::vector<Tensor> parts = c.tensors();
  const int64_t axis = axis_of(c.int_attribute("axis"), parts[0].dim());
  for (const Tensor& part : parts) expect_rank("each input", part, parts[0].dim());
  c.output(cat(parts, axis));
}

/// What is cropped goes first, and is not mirrored or wrapped.
Tensor pad_from_inside(Tensor x, int64_t axis, int64_t before, int64_t after, PadMode mode) {
  const int64_t size = x.size(axis);
  SORUS_EXPECT(before >= -size && after >= -size - std::min<int64_t>(before, 0),
               "the pads ({}, {}) crop more than the {} elements of axis {}", before, after, size, axis);
  x = slice(x, axis, std::max<int64_t>(-before, 0), size + std::min<int64_t>(after, 0));
  if (before <= 0 && after <= 0) return x;
  const int64_t kept = x.size(axis);
  SORUS_EXPECT(kept > 0, "axis {} has no elements to pad with", axis);
  Tensor from = arange(-std::max<int64_t>(before, 0), checked_add("Pad", kept, std::max<int64_t>(after, 0)),
                       {.device = x.device()});
  if (mode == PadMode::Circular) {
    from = remainder(from, kept);
  } else if (mode == PadMode::Reflect && kept > 1) {
    from = (kept - 1) - abs(remainder(from, checked_mul("Pad", 2, kept - 1)) - (kept - 1));
  } else {
    from = clamp(from, 0, kept - 1);
  }
  return index_select(x, axis, from);
}

/// Unlike in `constant_pad_nd`, one side may crop what the other adds.
Tensor pad_and_crop(const Tensor& x, IntList widths, Scalar value = 0) {
  Shape added, cropped;
  for (const int64_t width : widths) {
    added.push_back(std::max<int64_t>(width, 0));
    cropped.push_back(std::min<int64_t>(width, 0));
  }
  const Tensor grown = constant_pad_nd(x, added, value);
  return IntList(added) == widths ? grown : constant_pad_nd(grown, cropped);
}

void pad_op(Context& c) {
  Tensor x = c.tensor(0);
  const auto mode = choice<PadMode>(c, "mode", {"constant", "reflect", "edge", "wrap"});
  const std::vector<int64_t> pads = c.has_input(1) ? c.ints(1) : c.ints_attribute("pads");
  const Shape axes = c.has_input(3) ? axes_of(c.ints(3), x.dim()) : all_axes(x.dim());
  SORUS_EXPECT(pads.size() == 2 * axes.size(), "the pads {} do not fit the axes {}", pads, axes);
  if (mode != PadMode::Constant) {
    for (size_t i = 0; i < axes.size(); ++i) x = pad_from_inside(x, axes[i], pads[i], pads[axes.size() + i], mode);
    return c.output(x);
  }
  if (std::all_of(pads.begin(), pads.end(), [](int64_t width) { return width == 0; })) return c.output(x);
  Shape widths(2 * x.dim(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    widths[2 * (x.dim() - 1 - axes[i])] = pads[i];
    widths[2 * (x.dim() - 1 - axes[i]) + 1] = pads[axes.size() + i];
  }
  const bool has_value = c.has_input(2) && c.tensor(2).numel() > 0;
  const Operand value = has_value ? operand_input(c, 2) : Operand(c.float_attribute("value", 0));
  if (!value.is_tensor()) return c.output(pad_and_crop(x, widths, value.scalar()));
  const Tensor inside = pad_and_crop(ones_like(x, {.dtype = DType::Bool}), widths);
  c.output(where(inside, pad_and_crop(x, widths), to(value.tensor(), x.dtype())));
}

void center_crop_pad(Context& c) {
  Tensor x = c.tensor(0);
  const std::vector<int64_t> sizes = c.ints(1);
  const Shape axes = c.has_attribute("axes") ? axes_of(c.ints_attribute("axes"), x.dim()) : all_axes(x.dim());
  SORUS_EXPECT(sizes.size() == axes.size(), "the shape {} does not fit the axes {}", sizes, axes);
  checked_numel("CenterCropPad", sizes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - x.size(axes[i]);
    x = pad_axis(x, axes[i], growth / 2, growth - growth / 2);
  }
  c.output(x);
}

void trilu(Context& c) {
  const Tensor& x = c.tensor(0);
  SORUS_EXPECT(x.dim() >= 2, "the input must hold matrices, but has shape {}", x.sizes());
  if (x.numel() == 0) return c.output(x);
  if (c.has_input(1)) index_input(c, 1);
  const Operand k = c.has_input(1) ? operand_input(c, 1) : Operand(0);
  const Tensor diagonal = positions(x.size(-1), x) - unsqueeze(positions(x.size(-2), x), 1);
  c.output(masked_fill(x, flag(c, "upper", true) ? lt(diagonal, k) : gt(diagonal, k), 0));
}

constexpr Operator::Traits kMovesWithinBounds = {.flags = kMovesData, .settings = inputs({1, 2, 3, 4})};

const Registration kRows({
    {"Slice", 1, {1}, "starts ends axes", slice_op, kMoves},
    {"Slice", 10, {3, 5}, "", slice_op, kMovesWithinBounds},
    {"Split", 2, {1}, "axis split", split_op, {.flags = kMovesDataToAll}},
    {"Split", 13, {1, 2}, "axis num_outputs", split_op, {.flags = kMovesDataToAll, .settings = inputs({1})}},
    {"Concat", 4, {1, Operator::kAnyNumber}, "axis", concat, kMoves},
    {"Pad", 2, {1}, "mode pads value", pad_op, kMoves},
    {"Pad", 11, {2, 4}, "mode", pad_op, kMovesWithinBounds},
    {"CenterCropPad", 18, {2}, "axes", center_crop_pad, kMovesWithinBounds},
    {"Trilu", 14, {1, 2}, "upper", trilu, kMovesWithinBounds},
});

}  // namespace
}  // namespace sorus::onnx
