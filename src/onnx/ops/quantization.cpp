// Between real numbers and quantized ones.
#include "onnx/ops/quantization.h"

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

/// Input `index` for each element of input 0: one value for all, one along an axis, or one for each block.
Tensor parameter(const Context& c, size_t index) {
  if (!c.has_input(index)) return {};
  const Tensor &x = c.tensor(0), &given = c.tensor(index);
  const int64_t block = c.int_attribute("block_size", 0);
  if (given.numel() == 1 && (block == 0 || given.dim() != x.dim())) return reshape(given, {});
  const int64_t axis = axis_of(c.int_attribute("axis", 1), x.dim());
  if (block == 0) {
    expect_shape("a scale or a zero point", given, {x.size(axis)});
    return along(given, axis, x.dim());
  }
  Shape sizes = x.sizes();
  sizes[axis] = sizes[axis] / extent_attribute(c, "block_size") + (sizes[axis] % block != 0);
  expect_shape("a scale or a zero point", given, sizes);
  return index_select(given, axis, floor_divide(positions(x.size(axis), x), block));
}

void quantize_linear(Context& c) {
  const ElementType type = type_attribute(c, "output_dtype", c.has_input(2) ? c.input(2).type() : ElementType::UInt8);
  SORUS_CHECK_AS(TypeError, !c.has_input(2) || c.input(2).type() == type, "the zero point must be {}, but is {}",
                 name(type), name(c.input(2).type()));
  const Tensor x = c.tensor(0).detach(), scale = parameter(c, 1), zero_point = parameter(c, 2);
  const DType shared = promote_types(x.dtype(), scale.dtype());
  const DType precision = real_attribute(c, "precision", is_floating_point(shared) ? shared : DType::Float64);
  const Tensor steps = widened(to(x, precision) / to(scale, precision));
  if (!is_small_float(type)) return c.output(quantized(steps, zero_point, type));
  c.output(converted(plus(steps, zero_point), type, {.saturate = flag(c, "saturate", true), .opset = c.opset()}));
}

void dequantize_linear(Context& c) {
  SORUS_CHECK_AS(TypeError, !c.has_input(2) || c.input(2).type() == c.input(0).type(),
                 "the zero point must be {}, but is {}", name(c.input(0).type()), name(c.input(2).type()));
  const Tensor scale = parameter(c, 1), zero_point = parameter(c, 2);
  const DType dtype = real_attribute(c, "output_dtype", real_input(c, 1).dtype());
  const Tensor x = to(c.tensor(0), DType::Float32);
  c.output(to((zero_point.defined() ? x - zero_point : x) * widened(scale), dtype));
}

void dynamic_quantize_linear(Context& c) {
  const DynamicQuantization result(real_input(c, 0));
  c.output(to(result.values, DType::UInt8));
  c.output(result.scale);
  c.output(to(result.zero_point, DType::UInt8));
}

constexpr Operator::Traits kScaled = {.flags = kAnyType, .settings = inputs({1, 2})};
constexpr Operator::Traits kScaledByMicrosoft = {.flags = kAnyType, .settings = inputs({1, 2}), .domain = kMicrosoft};

const Registration kRows({
    {"QuantizeLinear", 10, {2, 3}, "axis block_size output_dtype precision saturate", quantize_linear, kScaled},
    {"DequantizeLinear", 10, {2, 3}, "axis block_size output_dtype", dequantize_linear, kScaled},
    {"DynamicQuantizeLinear", 11, {1}, "", dynamic_quantize_linear},

    {"QuantizeLinear", 1, {2, 3}, "axis", quantize_linear, kScaledByMicrosoft},
    {"DequantizeLinear", 1, {2, 3}, "axis", dequantize_linear, kScaledByMicrosoft},
});

}  // namespace

Value quantized(const Tensor& steps, const Tensor& zero_point, ElementType type) {
  if (is_small_float(type)) return converted(plus(steps, zero_point), type);
  SORUS_CHECK_AS(TypeError, !is_floating_point(carrier(type)) && bits(type) <= 16, "cannot quantize to {}", name(type));
  const auto [least, most] = integer_range(type);
  return {to(clamp(plus(round(steps), zero_point), least, most), carrier(type)), type};
}

Tensor spread(const Tensor& parameter, const Tensor& x, int64_t axis) {
  if (parameter.numel() == 1) return reshape(parameter, {});
  Tensor result = parameter.dim() == 1 ? along(parameter, axis_of(axis, x.dim()), x.dim()) : parameter;
  SORUS_EXPECT(is_broadcastable_to(result.sizes(), x.sizes()),
               "a scale or zero point of shape {} does not fit shape {}", parameter.sizes(), x.sizes());
  return result;
}

Tensor centred(const Context& c, size_t index, size_t zero_index, int64_t axis) {
  const Tensor& x = c.tensor(index);
  const ElementType type = c.input(index).type();
  SORUS_CHECK_AS(TypeError, bits(type) == 8 && (!c.has_input(zero_index) || c.input(zero_index).type() == type),
                 "input {} and its zero point must be of one 8-bit type, but the input is {}", index, name(type));
  const Tensor real = to(x, DType::Float32);
  return c.has_input(zero_index) ? real - spread(c.tensor(zero_index), x, axis) : real;
}

DynamicQuantization::DynamicQuantization(const Tensor& input) {
  const Tensor x = to(input.detach(), DType::Float32);
  const Tensor least = x.numel() > 0 ? clamp_max(amin(x), 0) : new_zeros(x, {});
  const Tensor range = (x.numel() > 0 ? clamp_min(amax(x), 0) : least) - least;
  scale = masked_fill(range / 255, eq(range, 0), 1);
  zero_point = round(clamp(-least / scale, 0, 255));
  values = clamp(round(x / scale) + zero_point, 0, 255);
}

}  // namespace sorus::onnx
