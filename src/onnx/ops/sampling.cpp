// Operators that sample an image at computed positions.
#include "onnx/ops/common.h"
#include "onnx/ops/windows.h"
#include "sorus/ops/grid_sample.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

void grid_sample_op(Context& c) {
  const Tensor &x = c.tensor(0), &grid = real_input(c, 1);
  // Opset 20 renamed two modes.
  const auto mode = static_cast<GridSampleMode>(
      position_among(c, "mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
  SORUS_CHECK_AS(NotImplementedError, x.dim() == 4 || (x.dim() == 5 && mode != GridSampleMode::Bicubic),
                 "only two spatial dimensions are supported, or three without the cubic mode; the shape is {}",
                 x.sizes());
  const DType dtype = x.is_floating_point() ? compute_dtype(promote_types(x.dtype(), grid.dtype())) : DType::Float64;
  const Tensor y = grid_sample(
      to(x, dtype), to(grid, dtype),
      {mode, choice<GridPadding>(c, "padding_mode", {"zeros", "border", "reflection"}), flag(c, "align_corners")});
  c.output(to(y, x.dtype()));
}

/// Samples what each tap of each window reads, and multiplies those columns by the weight.
void deform_conv(Context& c) {
  common_type(c);
  const Tensor x = widened(real_input(c, 0)), weight = widened(c.tensor(1)), mask = c.optional_tensor(4);
  SORUS_CHECK_AS(NotImplementedError, x.dim() == 4, "only two spatial dimensions are supported, but the shape is {}",
                 x.sizes());
  expect_rank("the weight", weight, 4);
  const Windows windows = Windows::over(c, x, weight.sizes().drop_first(2));
  const int64_t groups = extent_attribute(c, "group", 1), offset_groups = extent_attribute(c, "offset_group", 1);
  const int64_t batch = x.size(0), channels = x.size(1), rows = windows.kernel[0], columns = windows.kernel[1];
  SORUS_EXPECT(channels % offset_groups == 0 && channels % groups == 0 && channels / groups == weight.size(1) &&
                   weight.size(0) % groups == 0,
               "an input of shape {} and a weight of shape {} do not fit the groups", x.sizes(), weight.sizes());
  int64_t size[2];
  for (const int dim : {0, 1}) {
    const int64_t room =
        checked_add("DeformConv", x.size(dim + 2), windows.before[dim] + windows.after[dim] - windows.span(dim));
    SORUS_EXPECT(room >= 0, "a kernel of {} does not fit an input of shape {}", windows.kernel, x.sizes());
    size[dim] = room / windows.strides[dim] + 1;
  }
  const int64_t taps = checked_numel("DeformConv", {offset_groups, rows, columns});
  expect_shape("the offsets", c.tensor(2), {batch, checked_mul("DeformConv", 2, taps), size[0], size[1]});
  expect_shape("the mask", mask, {batch, taps, size[0], size[1]});
  expect_shape("the bias", c.optional_tensor(3), {weight.size(0)});

  const Tensor offsets = flatten(unflatten(widened(c.tensor(2)), 1, {offset_groups, rows, columns, 2}), 0, 1);
  const auto coordinate = [&](int64_t dim) {
    const Tensor plain = along(positions(windows.kernel[dim], x) * windows.dilations[dim], 1 + dim, 5) +
                         along(positions(size[dim], x) * windows.strides[dim] - windows.before[dim], 3 + dim, 5);
    return ((select(offsets, 3, dim) + plain) * 2 + 1) / x.size(dim + 2) - 1;
  };
  const Tensor grid = flatten(flatten(stack({coordinate(1), coordinate(0)}, -1), 3, 4), 1, 2);
  Tensor samples = grid_sample(flatten(unflatten(x, 1, {offset_groups, channels / offset_groups}), 0, 1), grid);
  if (mask.defined()) samples = samples * reshape(mask, {grid.size(0), 1, grid.size(1), grid.size(2)});
  const Tensor matrices = flatten(unflatten(weight, 0, {groups, weight.size(0) / groups}), 2);
  const Tensor y = reshape(matmul(matrices, reshape(samples, {batch, groups, matrices.size(2), grid.size(2)})),
                           {batch, weight.size(0), size[0], size[1]});
  c.output(to(c.has_input(3) ? y + along(c.tensor(3), 1, 4) : y, c.tensor(0).dtype()));
}

const Registration kRows({
    {"GridSample", 16, {2}, "mode padding_mode align_corners", grid_sample_op},
    {"AffineGrid",
     20,
     {2},
     "align_corners",
     [](Context& c) { c.output(affine_grid(real_input(c, 0), c.ints(1), flag(c, "align_corners"))); },
     {.settings = inputs({1})}},
    {"DeformConv", 19, {3, 5}, "dilations group kernel_shape offset_group pads strides", deform_conv},
});

}  // namespace
}  // namespace sorus::onnx
