// Layers between quantized tensors, as ONNX Runtime's quantizer writes them. Each computes in float32.
#include "onnx/ops/common.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/windows.h"
#include "sorus/ops/activation.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/softmax.h"

namespace sorus::onnx {
namespace {

/// Inputs `first` to `first + 2` are a tensor, its scale and its zero point.
Tensor dequantized(const Context& c, size_t first) { return centred(c, first, first + 2) * scalar_input(c, first + 1); }

/// The result has the type of input 0.
void output_quantized(Context& c, const Tensor& y, size_t scale) {
  c.output(quantized(y / scalar_input(c, scale), c.has_input(scale + 1) ? scalar_input(c, scale + 1) : Tensor(),
                     c.input(0).type()));
}

void quantized_global_average_pool(Context& c) {
  const Tensor x = dequantized(c, 0);
  SORUS_EXPECT(x.dim() >= 3, "the input must have a batch, channels and more, but has shape {}", x.sizes());
  const Shape axes = all_axes(x.dim());
  output_quantized(
      c,
      mean(x, flag(c, "channels_last") ? IntList(axes).drop_first(1).drop_last(1) : IntList(axes).drop_first(2), true),
      3);
}

void quantized_average_pool(Context& c) {
  const Tensor x = dequantized(c, 0);
  output_quantized(c, flag(c, "channels_last") ? movedim(averaged(c, movedim(x, -1, 1)), 1, -1) : averaged(c, x), 3);
}

void quantized_leaky_relu(Context& c) {
  output_quantized(c, leaky_relu(dequantized(c, 0), c.float_attribute("alpha", 0.01F)), 3);
}

/// Before `opset` 13, it spans all the axes from `axis` on.
void quantized_softmax(Context& c) {
  const Tensor x = dequantized(c, 0);
  const bool spans_rest = c.int_attribute("opset") < 13;
  const int64_t axis = c.int_attribute("axis", -1);
  output_quantized(c, spans_rest ? reshape(softmax(flatten(x, axis), -1), x.sizes()) : softmax(x, axis), 3);
}

/// The result's scale and zero point come first.
void quantized_concat(Context& c) {
  std::vector<Tensor> parts;
  for (size_t first = 2; first < c.num_inputs(); first += 3) parts.push_back(dequantized(c, first));
  c.output(quantized(cat(parts, c.int_attribute("axis")) / scalar_input(c, 0), scalar_input(c, 1), c.input(1).type()));
}

constexpr Operator::Traits kQuantizedBinary = {.settings = inputs({1, 2, 4, 5, 6, 7}), .domain = kMicrosoft};
constexpr Operator::Traits kQuantizedUnary = {.settings = inputs({1, 2, 3, 4}), .domain = kMicrosoft};

const Registration kRows({
    {"QLinearAdd",
     1,
     {2, 8},
     "",
     [](Context& c) { output_quantized(c, dequantized(c, 0) + dequantized(c, 3), 6); },
     kQuantizedBinary},
    {"QLinearMul",
     1,
     {2, 8},
     "",
     [](Context& c) { output_quantized(c, dequantized(c, 0) * dequantized(c, 3), 6); },
     kQuantizedBinary},
    {"QLinearSigmoid",
     1,
     {2, 5},
     "",
     [](Context& c) { output_quantized(c, sigmoid(dequantized(c, 0)), 3); },
     kQuantizedUnary},
    {"QLinearGlobalAveragePool", 1, {5}, "channels_last", quantized_global_average_pool, kQuantizedUnary},
    {"QLinearAveragePool",
     1,
     {2, 5},
     "auto_pad ceil_mode kernel_shape pads strides count_include_pad channels_last",
     quantized_average_pool,
     kQuantizedUnary},
    {"QLinearLeakyRelu", 1, {2, 5}, "alpha", quantized_leaky_relu, kQuantizedUnary},
    {"QLinearSoftmax", 1, {5}, "axis opset", quantized_softmax, kQuantizedUnary},
    {"QLinearConcat",
     1,
     {5, Operator::kAnyNumber},
     "axis",
     quantized_concat,
     {.settings = UINT32_MAX, .domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
