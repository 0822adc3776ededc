// Products and convolutions of 8-bit integers. They run on the floating-point kernels, in ways that keep sums exact.
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/windows.h"
#include "sorus/autocast.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

/// float32 holds every sum of this many products of two numbers below 256.
constexpr int64_t kExactTerms = 256;

/// Through int64, so that a sum that overflows wraps around.
Tensor as_int32(const Tensor& x) { return to(to(x, DType::Int64), DType::Int32); }

/// The int32 product of float32 tensors that hold such numbers.
Tensor exact_product(const Tensor& a, const Tensor& b) {
  const Autocast off(std::nullopt);
  const int64_t terms = a.dim() > 0 ? a.size(-1) : 0, inner = b.dim() > 1 ? -2 : -1;
  if (b.dim() == 0 || terms != b.size(inner) || terms == 0 || terms > 256 * kExactTerms) {
    return as_int32(matmul(to(a, DType::Float64), to(b, DType::Float64)));
  }
  Tensor total;
  for (int64_t start = 0; start < terms; start += kExactTerms) {
    const int64_t end = start + kExactTerms;
    total = plus(to(matmul(slice(a, -1, start, end), slice(b, inner, start, end)), DType::Int32), total);
  }
  return total;
}

/// A product with the windows as columns. The float32 convolution would round long sums, and any that Winograd's method
/// takes; a depthwise one has neither.
Tensor exact_convolution(const NodeInfo& node, const Tensor& x, const Tensor& weight) {
  const int64_t groups = extent_attribute(node, "group", 1);
  SORUS_EXPECT(x.dim() >= 3 && weight.dim() == x.dim() && x.size(1) % groups == 0 &&
                   x.size(1) / groups == weight.size(1) && weight.size(0) % groups == 0,
               "an input of shape {} does not fit a weight of shape {} in {} groups", x.sizes(), weight.sizes(),
               groups);
  const Tensor matrices = flatten(unflatten(weight, 0, {groups, weight.size(0) / groups}), 2);
  if (groups > 1 && weight.size(1) == 1 && matrices.size(2) <= kExactTerms) {
    const Autocast off(std::nullopt);
    return to(convolve(node, x, weight, {}), DType::Int32);
  }
  const Windows windows = Windows::over(node, x, weight.sizes().drop_first(2));
  Tensor columns = pad_spatial(x, windows.before, windows.after);
  Shape sizes = {x.size(0), weight.size(0)};
  for (size_t dim = 0; dim < windows.dims(); ++dim) {
    const auto axis = static_cast<int64_t>(dim) + 2;
    columns = transpose(windows.unfolded(columns, dim), axis, -1);
    sizes.push_back(columns.size(-1));
  }
  columns =
      reshape(columns, {x.size(0), groups, matrices.size(2), checked_numel("conv", IntList(sizes).drop_first(2))});
  return reshape(exact_product(matrices, columns), sizes);
}

/// Input `index` for the rows (axis -2) or columns (axis -1) of `product`.
Tensor scale_for(const Context& c, size_t index, const Tensor& product, int64_t axis) {
  return spread(widened(real_input(c, index)), product, axis);
}

void matmul_integer(Context& c) { c.output(exact_product(centred(c, 0, 2, -2), centred(c, 1, 3, -1))); }

void conv_integer(Context& c) { c.output(exact_convolution(c, centred(c, 0, 2, 1), centred(c, 1, 3, 0))); }

/// Inputs 1, 4, 6 and 7 are the two operands' scales, and the scale and the zero point of the result.
void output_requantized(Context& c, const Tensor& sums, int64_t first_axis, int64_t second_axis) {
  const Tensor factor =
      scale_for(c, 1, sums, first_axis) * scale_for(c, 4, sums, second_axis) / scale_for(c, 6, sums, first_axis);
  c.output(quantized(sums * factor, spread(c.tensor(7), sums, first_axis), c.input(7).type()));
}

void qlinear_matmul(Context& c) {
  const Tensor a = centred(c, 0, 2, -2), b = centred(c, 3, 5, -1);
  const bool is_real = is_small_float(c.input(0).type()) || is_small_float(c.input(3).type());
  output_requantized(c, is_real ? matmul(a, b) : exact_product(a, b), -2, -1);
}

void qlinear_conv(Context& c) {
  const Tensor sums = exact_convolution(c, centred(c, 0, 2, 1), centred(c, 3, 5, 0));
  expect_shape("the bias", c.optional_tensor(8), {sums.size(1)});
  output_requantized(c, c.has_input(8) ? sums + along(c.tensor(8), 1, sums.dim()) : sums, 1, 1);
}

void matmul_integer_to_float(Context& c) {
  const Tensor sums = exact_product(centred(c, 0, 4, -2), centred(c, 1, 5, -1));
  const Tensor y = sums * (scale_for(c, 2, sums, -2) * scale_for(c, 3, sums, -1));
  c.output(to(plus(y, c.optional_tensor(6)), c.tensor(2).dtype()));
}

void dynamic_quantize_matmul(Context& c) {
  const DynamicQuantization a(real_input(c, 0));
  const Tensor sums = exact_product(a.values - a.zero_point, centred(c, 1, 3, -1));
  c.output(plus(sums * (a.scale * scale_for(c, 2, sums, -1)), c.optional_tensor(4)));
}

void quantized_gemm(Context& c) {
  const bool turns_a = is_nonzero(c, "transA"), turns_b = is_nonzero(c, "transB");
  expect_rank("A", c.tensor(0), 2);
  expect_rank("B", c.tensor(3), 2);
  const Tensor a = centred(c, 0, 2, turns_a ? 1 : 0), b = centred(c, 3, 5, turns_b ? 0 : 1);
  const Tensor sums = plus(exact_product(turns_a ? t(a) : a, turns_b ? t(b) : b), c.optional_tensor(6));
  const Tensor factor = scale_for(c, 1, sums, -2) * c.float_attribute("alpha", 1) * scale_for(c, 4, sums, -1);
  if (!c.has_input(7)) return c.output(sums * factor);
  c.output(quantized(sums * (factor / scalar_input(c, 7)), scalar_input(c, 8), c.input(8).type()));
}

constexpr std::string_view kConvAttributes = "auto_pad dilations group kernel_shape pads strides";
constexpr uint32_t kScales = inputs({1, 2, 4, 5, 6, 7});

const Registration kRows({
    {"MatMulInteger", 10, {2, 4}, "", matmul_integer},
    {"ConvInteger", 10, {2, 4}, kConvAttributes, conv_integer},
    {"QLinearMatMul", 10, {8}, "", qlinear_matmul, {.flags = kAnyType, .settings = kScales}},
    {"QLinearConv", 10, {8, 9}, kConvAttributes, qlinear_conv, {.settings = kScales}},

    {"MatMulIntegerToFloat", 1, {4, 7}, "", matmul_integer_to_float, {.settings = inputs({3}), .domain = kMicrosoft}},
    {"DynamicQuantizeMatMul", 1, {3, 5}, "", dynamic_quantize_matmul, {.settings = inputs({2}), .domain = kMicrosoft}},
    {"QGemm", 1, {6, 9}, "alpha transA transB", quantized_gemm, {.settings = inputs({1, 4, 7}), .domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
