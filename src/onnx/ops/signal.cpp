// Fourier transforms, as matrix products, and the windows and filters that go with them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/autocast.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// A longer transform is split by a factor of its length.
constexpr int64_t kLongestDirect = 128;
/// A prime length cannot be split, and takes a square matrix of that size.
constexpr int64_t kLongestPrime = 4096;

/// `imag` is undefined for real numbers.
struct Complex {
  Tensor real;
  Tensor imag = {};

  Complex map(FunctionRef<Tensor(const Tensor&)> function) const {
    return {function(real), imag.defined() ? function(imag) : Tensor()};
  }
};

Complex times(const Complex& a, const Complex& b, Tensor (*product)(const Tensor&, const Tensor&)) {
  if (!a.imag.defined()) return {product(a.real, b.real), product(a.real, b.imag)};
  return {product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real)};
}

/// exp(sign * 2 pi i * row * column / length).
Complex roots(int64_t rows, int64_t columns, int64_t length, int sign, const Tensor& like) {
  const Tensor turns = remainder(unsqueeze(positions(rows, like), 1) * positions(columns, like), length);
  const Tensor angles = to(turns, DType::Float64) * (sign * kTurn / static_cast<double>(length));
  return {to(cos(angles), like.dtype()), to(sin(angles), like.dtype())};
}

/// Along the last dimension, by Cooley and Tukey's split into rows and columns.
Complex transformed(const Complex& x, int sign) {
  const int64_t length = x.real.size(-1);
  auto rows = length <= kLongestDirect ? 1 : static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % rows != 0) --rows;
  if (rows == 1) {
    SORUS_CHECK_AS(NotImplementedError, length <= kLongestPrime,
                   "a length with the prime factor {} is not supported; the limit is {}", length, kLongestPrime);
    return times(x, roots(length, length, length, sign, x.real), matmul);
  }
  const int64_t columns = length / rows;
  const Complex down =
      transformed(x.map([&](const Tensor& part) { return adjoint(unflatten(part, -1, {rows, columns})); }), sign);
  const Complex turned =
      times(down, roots(columns, rows, length, sign, x.real), [](const Tensor& a, const Tensor& b) { return a * b; });
  const Complex across = transformed(turned.map([](const Tensor& part) { return adjoint(part); }), sign);
  return across.map([](const Tensor& part) { return flatten(adjoint(part), -2); });
}

Complex parts_of(const Tensor& x) {
  SORUS_EXPECT(x.dim() >= 2 && (x.size(-1) == 1 || x.size(-1) == 2),
               "the last dimension must hold a real or a complex number, but the shape is {}", x.sizes());
  const Tensor wide = widened(x);
  return {select(wide, -1, 0), x.size(-1) == 2 ? select(wide, -1, 1) : Tensor()};
}

Tensor forward(const Complex& x, bool onesided) {
  const Autocast off(std::nullopt);
  SORUS_EXPECT(!onesided || !x.imag.defined(), "only a real signal has a one-sided transform");
  const Complex y = transformed(x, -1);
  return slice(stack({y.real, y.imag}, -1), -2, 0, onesided ? x.real.size(-1) / 2 + 1 : INT64_MAX);
}

/// With `onesided`, `x` is zero after its middle, and stands for a spectrum that is mirrored there.
Tensor inverse(Complex x, bool onesided) {
  const Autocast off(std::nullopt);
  const int64_t length = x.real.size(-1);
  if (onesided) {
    const Tensor bin = positions(length, x.real),
                 copies = 2 - to(logical_or(eq(bin, 0), eq(bin * 2, length)), DType::Int64);
    x = x.map([&](const Tensor& part) { return part * copies; });
  }
  const Complex y = transformed(x, 1);
  return (onesided ? unsqueeze(y.real, -1) : stack({y.real, y.imag}, -1)) / length;
}

void dft(Context& c) {
  const Tensor& x = real_input(c, 0);
  const Complex given = parts_of(x);
  const int64_t axis =
      axis_of(c.has_input(2) ? int_input(c, 2) : c.int_attribute("axis", c.opset() < 20 ? 1 : -2), x.dim());
  SORUS_EXPECT(axis < x.dim() - 1, "the axis must not be the last");
  const bool inverts = flag(c, "inverse"), onesided = flag(c, "onesided"), unfolds = inverts && onesided;
  const int64_t size = x.size(axis), length = c.has_input(1) ? int_input(c, 1)
                                              : unfolds      ? checked_mul("DFT", 2, size - 1)
                                                             : size;
  SORUS_EXPECT(length >= 1 && length <= kLargestExtent, "the length must be between 1 and {}, but is {}",
               kLargestExtent, length);
  const int64_t used = std::min(size, unfolds ? length / 2 + 1 : length);
  const Complex signal = given.map(
      [&](const Tensor& part) { return pad_axis(narrow(movedim(part, axis, -1), -1, 0, used), -1, 0, length - used); });
  c.output(to(movedim(inverts ? inverse(signal, onesided) : forward(signal, onesided), -2, axis), x.dtype()));
}

void stft(Context& c) {
  const Tensor &x = real_input(c, 0), window = c.optional_tensor(2);
  const Complex signal = x.dim() == 2 ? Complex{widened(x)} : parts_of(x);  // PyTorch's exporter omits the last axis.
  expect_rank("the signal", signal.real, 2);
  const int64_t step = int_input(c, 1), length = c.has_input(3)     ? int_input(c, 3)
                                                 : window.defined() ? window.numel()
                                                                    : x.size(1);
  SORUS_EXPECT(step >= 1 && length >= 1 && length <= std::min(x.size(1), kLargestExtent),
               "frames of {} in steps of {} do not fit a signal of shape {}", length, step, x.sizes());
  expect_shape("the window", window, {length});
  const Complex frames = signal.map([&](const Tensor& part) {
    const Tensor plain = unfold(part, 1, length, std::min(step, x.size(1)));
    return window.defined() ? plain * window : plain;
  });
  c.output(to(forward(frames, flag(c, "onesided", true)), x.dtype()));
}

void output_table(Context& c, const Tensor& table) {
  c.output(converted(table, type_attribute(c, "output_datatype", ElementType::Float32)));
}

/// `constant - first * cos(angle) + second * cos(2 * angle)`.
void cosine_window(Context& c, double constant, double first, double second = 0) {
  const int64_t size = int_input(c, 0);
  SORUS_EXPECT(size >= 0, "the size must not be negative, but is {}", size);
  const Tensor angles = arange(size, {.dtype = DType::Float64}) * kTurn / (flag(c, "periodic", true) ? size : size - 1);
  output_table(c, constant - first * cos(angles) + second * cos(2 * angles));
}

void hamming(Context& c) { cosine_window(c, c.float_attribute("alpha", 0.54F), c.float_attribute("beta", 0.46F)); }

/// Triangles between frequencies that are evenly spaced in mels, each rounded down to a bin.
void mel_weight_matrix(Context& c) {
  const int64_t filters = int_input(c, 0), length = int_input(c, 1), rate = int_input(c, 2);
  SORUS_EXPECT(std::min({filters, length, rate}) >= 1 && std::max(filters, length) <= kLargestExtent,
               "{} filters for a length of {} at a rate of {} are not possible", filters, length, rate);
  const double lowest = c.scalar(3).to_double(), highest = c.scalar(4).to_double();
  SORUS_EXPECT(lowest >= 0 && lowest <= highest && 2 * highest <= static_cast<double>(rate),
               "the edges {} and {} do not fit a rate of {}", lowest, highest, rate);
  const double low = std::log1p(lowest / 700),
               step = (std::log1p(highest / 700) - low) / static_cast<double>(filters + 2);
  const TensorOptions wide = {.dtype = DType::Float64};
  const Tensor edges = floor(expm1(arange(filters + 2, wide) * step + low) * 700 * (length + 1) / rate);
  const Tensor left = narrow(edges, 0, 0, filters), centre = narrow(edges, 0, 1, filters),
               right = narrow(edges, 0, 2, filters);
  const Tensor bin = unsqueeze(arange(length / 2 + 1, wide), 1);
  const Tensor slopes =
      where(lt(bin, centre), (bin - left) / clamp_min(centre - left, 1), (right - bin) / clamp_min(right - centre, 1));
  output_table(c, masked_fill(clamp_min(slopes, 0), eq(bin, centre), 1));
}

constexpr Operator::Traits kSized = {.settings = inputs({0})};

const Registration kRows({
    {"DFT", 17, {1, 2}, "axis inverse onesided", dft, {.settings = inputs({1})}},
    {"DFT", 20, {1, 3}, "inverse onesided", dft, {.settings = inputs({1, 2})}},
    {"STFT", 17, {2, 4}, "onesided", stft, {.settings = inputs({1, 3}), .statistics = inputs({2})}},
    {"HannWindow", 17, {1}, "output_datatype periodic", [](Context& c) { cosine_window(c, 0.5, 0.5); }, kSized},
    {"BlackmanWindow",
     17,
     {1},
     "output_datatype periodic",
     [](Context& c) { cosine_window(c, 0.42, 0.5, 0.08); },
     kSized},
    {"HammingWindow",
     17,
     {1},
     "output_datatype periodic",
     [](Context& c) { cosine_window(c, 25.0 / 46, 21.0 / 46); },
     kSized},
    {"HammingWindow", 29, {1}, "output_datatype periodic alpha beta", hamming, kSized},
    {"MelWeightMatrix", 17, {5}, "output_datatype", mel_weight_matrix, {.settings = inputs({0, 1, 2, 3, 4})}},
});

}  // namespace
}  // namespace sorus::onnx
