#include "ops/quantization.h"

#include <numbers>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "dispatch/recorder.h"
#include "ops/schema/row.h"
#include "primitives/quantized.h"
#include "sorus/autocast.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/quantization.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/sort.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// The golden ratio's multiples spread evenly, and unlike a stride they keep in step with no pattern in the rows.
Tensor sample_of_rows(const Tensor& matrix) {
  constexpr int64_t kSampledRows = 127;
  if (matrix.size(0) <= kSampledRows) return matrix;
  const Tensor places = frac(arange(kSampledRows, {.dtype = DType::Float64, .device = kCpu}) * std::numbers::phi);
  return index_select(matrix, 0, to(places * matrix.size(0), {.dtype = DType::Int64, .device = matrix.device()}));
}

/// A column's centre is its median, if five sixths of it are nearer to that than zero is: a needless centre would
/// swamp small rows. Its spread is its mean share of the rows' distances from the centres, so that a few huge rows
/// decide neither.
std::pair<Tensor, Tensor> centres_and_spreads(const Tensor& matrix) {
  constexpr int64_t kChunkElements = 1 << 18;
  constexpr double kLargest = 1e30;
  constexpr double kMostOverSpread = 12;
  const int64_t rows = matrix.size(0), chunk = ceil_div(kChunkElements, matrix.size(1));
  const Tensor sample = to(sample_of_rows(matrix), DType::Float32);
  const Tensor medians = median(sample, 0).first;
  const Tensor deviations = kthvalue(abs(sample - medians), ceil_div(5 * sample.size(0), 6), 0).first;
  const Tensor centres = where(gt(abs(medians), deviations), medians, 0);
  Tensor sums = zeros_like(centres), largest = sums;
  for (int64_t row = 0; row < rows; row += chunk) {
    const Tensor distances = abs(slice(matrix, 0, row, row + chunk) - centres);
    SORUS_CHECK_AS(ValueError, amax(distances).item<double>() < kLargest,
                   "quantize: the matrix holds NaN, an infinity or a number beyond 1e30");
    const Tensor shares = distances / clamp_min(mean(distances, 1, true), 1 / kLargest);
    sums = sums + sum(shares, 0);
    largest = maximum(largest, amax(shares, 0));
  }
  // A rare entry of an otherwise quiet column would get a huge code, and leave no steps for the rest of its group.
  return {centres, maximum(sums / rows, clamp(largest / kMostOverSpread, 0x1p-10, 1))};
}

Tensor times_codes(const Tensor& input, const Tensor& codes, prim::QuantizedAttributes format, const Tensor& addend) {
  Tensor result =
      run_one({.primitive = prim::quantized_matmul, .attributes = format, .inputs = {input, codes, addend}});
  if (needs_grad({input, addend})) {
    format.transposed = 1 - format.transposed;
    record("MatmulBackward", {input, addend}, {result}, {codes}, [format](Backward& back) {
      if (back.needs(0)) back.set(0, times_codes(back.grad(), back.saved(0), format, {}));
      if (back.needs(1)) back.set(1, back.grad());
    });
  }
  return result;
}

}  // namespace

void check_quantizing(int64_t bits) {
  check_quantized_bits(bits);
  SORUS_CHECK(active_recorder() == nullptr, "quantize: call it before the compiled function, not inside");
}

Tensor quantize(const Tensor& matrix, int64_t bits) {
  check_quantizing(bits);
  SORUS_CHECK_AS(ValueError, matrix.dim() == 2 && matrix.numel() > 0,
                 "quantize: expected a matrix with elements, but the shape is {}", matrix.sizes());
  SORUS_CHECK_AS(TypeError, matrix.is_floating_point() && matrix.dtype() != DType::Float64,
                 "quantize: the matrix must be float32, float16 or bfloat16, but is {}", matrix.dtype());
  SORUS_CHECK_AS(ValueError, !matrix.is_meta(), "quantize: a meta tensor has no values; load the weights first");
  if (quantized_bits(matrix) == bits) return matrix.detach();

  const bool is_column_major = !matrix.is_contiguous() && matrix.stride(0) == 1;
  const Tensor values = decoded(is_column_major ? t(matrix.detach()) : matrix.detach());
  const auto [centres, spreads] = centres_and_spreads(values);
  const LongLivedScope long_lived;
  const Tensor statistics = stack({centres, spreads});
  const Tensor codes = run_one({.primitive = prim::quantize,
                                .attributes = prim::QuantizedAttributes{bits, values.size(1)},
                                .inputs = {values, statistics}});
  leave_in_file(matrix);
  put_away({codes});
  return make_quantized({bits, codes, statistics, matrix.dtype()}, is_column_major);
}

Tensor dequantize(const Tensor& input) { return quantized_bits(input) ? clone(input) : to(input, DType::Float32); }

std::optional<int64_t> quantized_bits(const Tensor& input) {
  const QuantizedMatrix* matrix = quantized_matrix(input);
  return matrix ? std::optional(matrix->bits) : std::nullopt;
}

Tensor quantized_product(const Tensor& input, const QuantizedWindow& window, const Tensor& addend) {
  const Autocast off(std::nullopt);
  const Tensor& statistics = window.matrix.statistics;
  const auto statistic = [&](int64_t row) {
    return alias(statistics, Layout::contiguous(DType::Float32, window.columns),
                 impl(statistics).offset + row * statistics.size(1) + window.column);
  };
  const Tensor centres = statistic(0), spreads = statistic(1);
  const Tensor x = to(input, DType::Float32), bias = addend.defined() ? to(addend, DType::Float32) : addend;
  const prim::QuantizedAttributes format = {window.matrix.bits, window.columns, window.transposed};
  if (window.transposed) {
    return to(times_codes(x * spreads, window.codes(), format, bias) + matmul(x, unsqueeze(centres, 1)), input.dtype());
  }
  const Tensor total = sum(x, -1, true);
  const Tensor rest = bias.defined() ? addcmul(bias, total, centres) : total * centres;
  return to(addcmul(rest, times_codes(x, window.codes(), format, {}), spreads), input.dtype());
}

void replace_values(const Tensor& target, const Tensor& values) {
  target.set_data(values);
  ++impl(target).version();
}

void load_values(const Tensor& target, const Tensor& source) {
  const NoGrad no_grad;
  if (const std::optional<int64_t> bits = quantized_bits(target)) {
    const std::optional<QuantizedWindow> window = quantized_window(source);
    if (!window || !window->is_whole() || window->matrix.bits != bits) {
      return replace_values(target, quantize(to(source, target.dtype()), *bits));
    }
    QuantizedMatrix matrix = window->matrix;
    matrix.dtype = target.dtype();
    return replace_values(target, make_quantized(std::move(matrix), window->transposed));
  }
  copy_(target, source);
  put_away({target});
  leave_in_file(source);
}

namespace {

const schema::Rows kRows = {
    {"dequantize(tensor)", kFunction | kMethod, dequantize},
    {"is_quantized(input)", kProperty, +[](const Tensor& input) { return quantized_bits(input).has_value(); }},
};

}  // namespace
}  // namespace sorus
