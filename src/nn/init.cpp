#include "sorus/nn/init.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/check.h"
#include "nn/parameters.h"
#include "sorus/autograd.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/random.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus::nn::init {
namespace {

void check_matrix(const char* op, const Tensor& tensor) {
  SORUS_CHECK_AS(ValueError, tensor.dim() >= 2, "{}: expected at least 2 dimensions, but got {}", op, tensor.sizes());
}

/// At least one, so that an empty tensor divides nothing by zero.
double fan(const char* op, const Tensor& tensor, FanMode mode) {
  check_matrix(op, tensor);
  const int64_t count = fan_in((mode == FanMode::FanIn ? tensor : transpose(tensor, 0, 1)).sizes());
  return static_cast<double>(std::max<int64_t>(count, 1));
}

double xavier_deviation(const char* op, const Tensor& tensor, double gain) {
  return gain * std::sqrt(2 / (fan(op, tensor, FanMode::FanIn) + fan(op, tensor, FanMode::FanOut)));
}

double kaiming_deviation(const char* op, const Tensor& tensor, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(op, tensor, options.mode));
}

const Tensor& uniform_with_deviation(const Tensor& tensor, double deviation) {
  const double bound = std::numbers::sqrt3 * deviation;
  return init::uniform_(tensor, -bound, bound);
}

const Tensor& assign(const Tensor& tensor, const Tensor& values) {
  const NoGrad no_grad;
  return copy_(tensor, values);
}

TensorOptions in_float64(const Tensor& tensor) { return {.dtype = DType::Float64, .device = tensor.device()}; }

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::Tanh: return 5.0 / 3;
    case Nonlinearity::ReLU: return std::numbers::sqrt2;
    case Nonlinearity::LeakyReLU: return std::sqrt(2 / (1 + negative_slope * negative_slope));
    case Nonlinearity::SELU: return 0.75;
    case Nonlinearity::Linear:
    case Nonlinearity::Sigmoid: break;
  }
  return 1;
}

const Tensor& constant_(const Tensor& tensor, Scalar value) {
  const NoGrad no_grad;
  return fill_(tensor, value);
}

const Tensor& zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
const Tensor& ones_(const Tensor& tensor) { return constant_(tensor, 1); }

const Tensor& eye_(const Tensor& tensor) {
  SORUS_CHECK_AS(ValueError, tensor.dim() == 2, "eye_: expected 2 dimensions, but got {}", tensor.sizes());
  return assign(tensor, eye(tensor.size(0), tensor.size(1), tensor.options()));
}

const Tensor& uniform_(const Tensor& tensor, double a, double b) {
  const NoGrad no_grad;
  return sorus::uniform_(tensor, a, b);
}

const Tensor& normal_(const Tensor& tensor, double mean, double std) {
  const NoGrad no_grad;
  return sorus::normal_(tensor, mean, std);
}

const Tensor& trunc_normal_(const Tensor& tensor, double mean, double std, double a, double b) {
  SORUS_CHECK_AS(ValueError, std > 0 && a <= b, "trunc_normal_: expected std > 0 and a <= b, but got {}, {} and {}",
                 std, a, b);
  // The inverse of the distribution function, on the part of its range that [a, b] maps to.
  const double scale = std * std::numbers::sqrt2;
  const Tensor levels = empty(tensor.sizes(), in_float64(tensor));
  sorus::uniform_(levels, std::erf((a - mean) / scale), std::erf((b - mean) / scale));
  return assign(tensor, clamp(erfinv(levels) * scale + mean, a, b));
}

const Tensor& xavier_uniform_(const Tensor& tensor, double gain) {
  return uniform_with_deviation(tensor, xavier_deviation("xavier_uniform_", tensor, gain));
}

const Tensor& xavier_normal_(const Tensor& tensor, double gain) {
  return init::normal_(tensor, 0, xavier_deviation("xavier_normal_", tensor, gain));
}

const Tensor& kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_deviation(tensor, kaiming_deviation("kaiming_uniform_", tensor, options));
}

const Tensor& kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return init::normal_(tensor, 0, kaiming_deviation("kaiming_normal_", tensor, options));
}

const Tensor& orthogonal_(const Tensor& tensor, double gain) {
  check_matrix("orthogonal_", tensor);
  const int64_t rows = tensor.size(0);
  const int64_t columns = fan_in(tensor.sizes());
  // Gram-Schmidt on Gaussian vectors, which in float64 loses far less than a float32 weight can show.
  const Tensor basis = randn({std::min(rows, columns), std::max(rows, columns)}, in_float64(tensor));
  for (int64_t i = 0; i < basis.size(0); ++i) {
    const Tensor row = select(basis, 0, i);
    const Tensor earlier = slice(basis, 0, 0, i);
    row -= matmul(matmul(earlier, row), earlier);
    row /= vector_norm(row);
  }
  return assign(tensor, reshape(rows <= columns ? basis : t(basis), tensor.sizes()) * gain);
}

}  // namespace sorus::nn::init
