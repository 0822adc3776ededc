#include "sorus/ops/convolution.h"

#include <algorithm>

#include "onnx/ops/activation.h"
#include "onnx/ops/common.h"
#include "onnx/ops/windows.h"
#include "sorus/ops/activation.h"
#include "sorus/ops/indexing.h"

namespace sorus::onnx {
namespace {

IntList kernel_of(const Tensor& x, const Tensor& weight) {
  SORUS_EXPECT(x.dim() >= 3 && weight.dim() == x.dim(), "an input of shape {} does not fit a weight of shape {}",
               x.sizes(), weight.sizes());
  SORUS_CHECK_AS(NotImplementedError, x.dim() <= 5, "more than three spatial dimensions are not supported");
  return weight.sizes().drop_first(2);
}

void conv(Context& c) {
  common_type(c);
  c.output(convolve(c, real_input(c, 0), c.tensor(1), c.optional_tensor(2)));
}

void fused_conv(Context& c) {
  common_type(c);
  const Tensor y = plus(convolve(c, real_input(c, 0), c.tensor(1), c.optional_tensor(2)), c.optional_tensor(3));
  if (!c.has_attribute("activation")) return c.output(y);
  Activation activation = {c.string_attribute("activation")};
  const std::vector<float>& parameters = c.floats_attribute("activation_params");
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  c.output(activation(y));
}

void conv_transpose(Context& c) {
  common_type(c);
  const Tensor &x = real_input(c, 0), &weight = c.tensor(1), bias = c.optional_tensor(2);
  const int64_t dims = x.dim() - 2;
  Windows windows(c, dims, kernel_of(x, weight));
  Shape extra = extents_attribute(c, "output_padding", dims, 0);
  IntList wanted = c.ints_attribute("output_shape");
  if (wanted.size() == x.dim()) wanted = wanted.drop_first(2);  // Older exporters include the batch and the channels.
  SORUS_EXPECT(wanted.empty() || wanted.size() == dims, "'output_shape' must have {} values, but is {}", dims, wanted);
  const bool same = windows.auto_pad == AutoPad::SameUpper || windows.auto_pad == AutoPad::SameLower;
  bool fits = true;
  for (int64_t dim = 0; dim < dims; ++dim) {
    if (same || !wanted.empty()) {
      const int64_t stride = windows.strides[dim], stretched = checked_mul("ConvTranspose", x.size(dim + 2), stride);
      const int64_t size = wanted.empty() ? stretched : wanted[dim];
      SORUS_EXPECT(size > 0, "the output cannot have size {}", size);
      const int64_t total = checked_add("ConvTranspose", stretched - size, windows.span(dim) + extra[dim] - stride);
      windows.share_padding(dim, std::max<int64_t>(total, 0));
      extra[dim] = checked_add("ConvTranspose", extra[dim], -std::min<int64_t>(total, 0));
    }
    extra[dim] += windows.before[dim] - windows.after[dim];
    fits = fits && extra[dim] >= 0 && extra[dim] < windows.strides[dim];
  }
  const auto transposed = dims == 1 ? conv_transpose1d : dims == 2 ? conv_transpose2d : conv_transpose3d;
  const int64_t groups = extent_attribute(c, "group", 1);
  if (fits)
    return c.output(transposed(x, weight, bias, windows.strides, windows.before, extra, groups, windows.dilations));
  Tensor y = transposed(x, weight, {}, windows.strides, 0, 0, groups, windows.dilations);
  for (int64_t dim = 0; dim < dims; ++dim) {
    y = pad_axis(pad_axis(y, dim + 2, 0, extra[dim] - windows.before[dim]), dim + 2, -windows.before[dim], 0);
  }
  expect_shape("the bias", bias, {y.size(1)});
  c.output(bias.defined() ? y + along(bias, 1, y.dim()) : y);
}

/// Adds each element at its position in the padded image, and crops that.
void col2im_op(Context& c) {
  const Tensor& x = c.tensor(0);
  const std::vector<int64_t> image = c.ints(1), block = c.ints(2);
  expect_rank("the input", x, 3);
  const auto dims = static_cast<int64_t>(image.size());
  checked_numel("Col2Im", image);
  const Windows windows(c, dims, block);
  const int64_t taps = checked_numel("Col2Im", block);
  Shape padded, counts;
  for (int64_t dim = 0; dim < dims; ++dim) {
    padded.push_back(checked_add("Col2Im", image[dim], windows.before[dim] + windows.after[dim]));
    SORUS_EXPECT(padded[dim] >= windows.span(dim), "a block of {} does not fit an image of {}", block, image);
    counts.push_back((padded[dim] - windows.span(dim)) / windows.strides[dim] + 1);
  }
  const int64_t channels = x.size(1) / taps;
  expect_shape("the input", x, {x.size(0), channels * taps, checked_numel("Col2Im", counts)});
  const Tensor blank = new_zeros(x, {x.size(0), channels, checked_numel("Col2Im", padded)});
  Tensor targets = new_zeros(x, {}, {.dtype = DType::Int64});
  for (int64_t dim = 0; dim < dims; ++dim) {
    targets = targets * padded[dim] + along(positions(block[dim], x) * windows.dilations[dim], dim, 2 * dims) +
              along(positions(counts[dim], x) * windows.strides[dim], dims + dim, 2 * dims);
  }
  Tensor y = unflatten(index_add(blank, 2, ravel(targets), flatten(unflatten(x, 1, {channels, taps}), 2)), 2, padded);
  for (int64_t dim = 0; dim < dims; ++dim) y = narrow(y, dim + 2, windows.before[dim], image[dim]);
  c.output(y);
}

void causal_conv_with_state(Context& c) {
  common_type(c);
  const Tensor &x = real_input(c, 0), &weight = c.tensor(1), past = c.optional_tensor(3);
  expect_rank("the input", x, 3);
  expect_rank("the weight", weight, 3);
  const int64_t channels = x.size(1), taps = std::max<int64_t>(weight.size(2), 1);
  const int64_t dilation = extent_attribute(c, "dilation", 1), history = checked_mul("conv", taps - 1, dilation);
  const bool gated = position_among(c, "activation", {"none", "silu", "swish"}) != 0;
  expect_shape("the weight", weight, {channels, 1, taps});
  expect_shape("past_state", past, {x.size(0), channels, history});
  const Tensor padded = past.defined() ? cat({past, x}, 2) : pad_axis(x, 2, history, 0);
  const Tensor y = x.numel() == 0 ? x : conv1d(padded, weight, c.optional_tensor(2), 1, 0, dilation, channels);
  c.output(gated ? silu(y) : y);
  c.output(narrow(padded, 2, x.size(2), history));
}

const Registration kRows({
    {"Conv", 1, {2, 3}, "auto_pad dilations group kernel_shape pads strides", conv},
    {"ConvTranspose",
     1,
     {2, 3},
     "auto_pad dilations group kernel_shape pads strides output_padding output_shape",
     conv_transpose},
    {"Col2Im", 18, {3}, "dilations pads strides", col2im_op, {.settings = inputs({1, 2})}},
    {"CausalConvWithState", 27, {2, 4}, "activation dilation", causal_conv_with_state},

    {"FusedConv",
     1,
     {2, 4},
     "auto_pad dilations group kernel_shape pads strides activation activation_params",
     fused_conv,
     {.domain = kMicrosoft}},
});

}  // namespace

Tensor convolve(const NodeInfo& node, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Windows windows = Windows::over(node, x, kernel_of(x, weight));
  Shape even;
  for (size_t dim = 0; dim < windows.dims(); ++dim) {
    even.push_back(std::min(windows.before[dim], windows.after[dim]));
    windows.before[dim] -= even[dim];
    windows.after[dim] -= even[dim];
  }
  const Tensor padded = pad_spatial(x, windows.before, windows.after);
  const int64_t groups = extent_attribute(node, "group", 1);
  if (windows.dims() == 1) return conv1d(padded, weight, bias, windows.strides, even, windows.dilations, groups);
  if (windows.dims() == 2) return conv2d(padded, weight, bias, windows.strides, even, windows.dilations, groups);
  return conv3d(padded, weight, bias, windows.strides, even, windows.dilations, groups);
}

}  // namespace sorus::onnx
