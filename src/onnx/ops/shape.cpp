// Operators that read or change a shape. Most give views.
#include <algorithm>

#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

void shape(Context& c) {
  const IntList sizes = c.tensor(0).sizes();
  const auto rank = static_cast<int64_t>(sizes.size());
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = bound(c.int_attribute("start", 0));
  const int64_t end = std::max(start, bound(c.int_attribute("end", rank)));
  c.output(tensor(sizes.first(end).drop_first(start)));
}

void reshape_op(Context& c) {
  const Tensor& x = c.tensor(0);
  std::vector<int64_t> sizes = c.ints(1);
  for (size_t axis = 0; axis < sizes.size() && !flag(c, "allowzero"); ++axis) {
    if (sizes[axis] != 0) continue;
    SORUS_EXPECT(axis < x.dim(), "size {} is to be kept, but the input has shape {}", axis, x.sizes());
    sizes[axis] = x.sizes()[axis];
  }
  c.output(reshape(x, sizes));
}

void flatten_op(Context& c) {
  const Tensor& x = c.tensor(0);
  const int64_t given = c.int_attribute("axis", 1), axis = given == x.dim() ? given : axis_of(given, x.dim());
  c.output(reshape(
      x, {checked_numel("Flatten", x.sizes().first(axis)), checked_numel("Flatten", x.sizes().drop_first(axis))}));
}

std::vector<int64_t> given_axes(const Context& c) { return c.has_input(1) ? c.ints(1) : c.ints_attribute("axes"); }

void squeeze_op(Context& c) {
  const Tensor& x = c.tensor(0);
  if (!c.has_input(1) && c.ints_attribute("axes").empty()) return c.output(squeeze(x));
  const Shape axes = axes_of(given_axes(c), x.dim());
  for (const int64_t axis : axes) {
    SORUS_EXPECT(x.size(axis) == 1, "axis {} of shape {} cannot be squeezed", axis, x.sizes());
  }
  c.output(axes.empty() ? x : squeeze(x, axes));
}

void unsqueeze_op(Context& c) {
  SORUS_EXPECT(c.has_input(1) || c.has_attribute("axes"), "the axes are missing");
  Tensor x = c.tensor(0);
  const std::vector<int64_t> given = given_axes(c);
  Shape axes = axes_of(given, x.dim() + static_cast<int64_t>(given.size()));
  std::sort(axes.begin(), axes.end());
  for (const int64_t axis : axes) x = unsqueeze(x, axis);
  c.output(x);
}

void transpose_op(Context& c) {
  const Tensor& x = c.tensor(0);
  if (c.has_attribute("perm")) return c.output(permute(x, c.ints_attribute("perm")));
  Shape reversed = all_axes(x.dim());
  std::reverse(reversed.begin(), reversed.end());
  c.output(permute(x, reversed));
}

void expand_op(Context& c) {
  const Tensor& x = c.tensor(0);
  const std::vector<int64_t> sizes = c.ints(1);
  checked_numel("Expand", sizes);
  c.output(expand(x, broadcast_sizes("Expand", x.sizes(), sizes)));
}

void tile_op(Context& c) {
  const Tensor& x = c.tensor(0);
  const std::vector<int64_t> repeats = c.ints(1);
  SORUS_EXPECT(repeats.size() == x.dim(), "the repeats {} do not fit shape {}", repeats, x.sizes());
  c.output(repeat(x, repeats));
}

/// Whether the channels are ordered by the position in a block first.
bool is_depth_column_row(const NodeInfo& node) { return position_among(node, "mode", {"DCR", "CRD"}) == 0; }

void depth_to_space(Context& c) {
  const Tensor& x = c.tensor(0);
  expect_rank("the input", x, 4);
  const int64_t block = extent_attribute(c, "blocksize"), channels = x.size(1) / (block * block);
  SORUS_EXPECT(channels * block * block == x.size(1), "{} channels do not fill blocks of size {}", x.size(1), block);
  const Tensor blocks = is_depth_column_row(c) ? permute(unflatten(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                                               : permute(unflatten(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  c.output(flatten(flatten(blocks, 4, 5), 2, 3));
}

void space_to_depth(Context& c) {
  const Tensor& x = c.tensor(0);
  expect_rank("the input", x, 4);
  const int64_t block = extent_attribute(c, "blocksize");
  const Tensor blocks = unflatten(unflatten(x, 3, {x.size(3) / block, block}), 2, {x.size(2) / block, block});
  const Shape order = is_depth_column_row(c) ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
  c.output(flatten(permute(blocks, order), 1, 3));
}

constexpr Operator::Traits kMovesAsTold = {.flags = kMovesData, .settings = inputs({1})};

const Registration kRows({
    {"Identity", 1, {1}, "", [](Context& c) { c.output(c.input(0)); }, {.flags = kAnyType}},
    {"Shape", 1, {1}, "start end", shape, kMeasures},
    {"Size", 1, {1}, "", [](Context& c) { c.output(tensor({c.tensor(0).numel()}, IntList())); }, kMeasures},
    {"Reshape", 5, {2}, "allowzero", reshape_op, kMovesAsTold},
    {"Flatten", 1, {1}, "axis", flatten_op, kMoves},
    {"Squeeze", 1, {1}, "axes", squeeze_op, kMoves},
    {"Squeeze", 13, {1, 2}, "", squeeze_op, kMovesAsTold},
    {"Unsqueeze", 1, {1}, "axes", unsqueeze_op, kMoves},
    {"Unsqueeze", 13, {2}, "", unsqueeze_op, kMovesAsTold},
    {"Transpose", 1, {1}, "perm", transpose_op, kMoves},
    {"Expand", 8, {2}, "", expand_op, kMovesAsTold},
    {"Tile", 6, {2}, "", tile_op, kMovesAsTold},
    {"DepthToSpace", 1, {1}, "blocksize mode", depth_to_space, kMoves},
    {"SpaceToDepth", 1, {1}, "blocksize mode", space_to_depth, kMoves},
});

}  // namespace
}  // namespace sorus::onnx
