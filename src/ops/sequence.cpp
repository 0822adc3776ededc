// Ranges and window functions.
#include "primitives/sequence.h"

#include <cmath>
#include <numbers>

#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/creation.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

Tensor make_sequence(const char* op, const Blueprint& blueprint, prim::Spacing spacing, const Operand& first,
                     const Operand& second, double base = 0) {
  SORUS_CHECK_AS(NotImplementedError, blueprint.layout.dtype != DType::Bool, "{}: cannot make a bool tensor", op);
  return blueprint.finish(run_as({.primitive = prim::sequence,
                                  .attributes = prim::SequenceAttributes{spacing},
                                  .inputs = {first.tensor(), second.tensor()},
                                  .scalars = {first.scalar(), second.scalar(), base}},
                                 blueprint.layout, blueprint.device));
}

int64_t range_length(Scalar start, Scalar end, Scalar step, DType dtype) {
  const double from = start.to_double();
  const double to = end.to_double();
  const double by = step.to_double();
  SORUS_CHECK(by > 0 || by < 0, "arange: the step must be a number other than zero, not {}", step);
  SORUS_CHECK(std::isfinite(from) && std::isfinite(to), "arange: cannot count from {} to {}", start, end);
  SORUS_CHECK(by > 0 ? to >= from : to <= from, "arange: a step of {} does not lead from {} to {}", step, start, end);
  const double length = std::ceil((to - from) / by);
  SORUS_CHECK(length < 0x1p63, "arange: there are too many steps of {} from {} to {}", step, start, end);
  if (dtype != DType::Int64) return static_cast<int64_t>(length);

  // Exactly, since a double does not hold every int64.
  const __int128 stride = step.to_int();
  SORUS_CHECK_AS(ValueError, stride != 0, "arange: a step of {} is zero as an int64", step);
  const __int128 distance = __int128{end.to_int()} - start.to_int();
  return static_cast<int64_t>((distance + stride - (stride > 0 ? 1 : -1)) / stride);
}

Tensor spaced(const char* op, prim::Spacing spacing, const Operand& start, const Operand& end, int64_t steps,
              double base, const TensorOptions& options) {
  SORUS_CHECK(steps >= 0, "{}: the number of steps must not be negative, got {}", op, steps);
  const Blueprint blueprint = Blueprint::of(op, {steps}, options);
  const auto checked = [&](const Operand& bound) -> Operand {
    if (!bound.is_tensor()) {
      if (steps > 1) check_representable(op, bound.scalar(), blueprint.layout.dtype);
      return bound;
    }
    SORUS_CHECK(bound.tensor().dim() == 0, "{}: the start and the end must be 0-d, not of shape {}", op,
                bound.tensor().sizes());
    return to(bound.tensor().detach(), {.device = blueprint.device});
  };
  return make_sequence(op, blueprint, spacing, checked(start), checked(end), base);
}

/// `shape` gives the window's values, in float64, at angles from 0 to 2 pi.
template <class F>
Tensor window(const char* op, int64_t length, bool periodic, const TensorOptions& options, const F& shape) {
  const Blueprint blueprint = Blueprint::of(op, {length}, options);
  const DType dtype = blueprint.layout.dtype;
  SORUS_CHECK(is_floating_point(dtype), "{}: the dtype must be floating-point, not {}", op, dtype);
  if (length <= 1) return ones({length}, options);
  const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? length : length - 1);
  const Tensor angles = arange(length, {.dtype = DType::Float64, .device = blueprint.device}) * step;
  return blueprint.finish(to(shape(angles), dtype));
}

Tensor raised_cosine(const char* op, int64_t length, bool periodic, double alpha, double beta,
                     const TensorOptions& options) {
  return window(op, length, periodic, options, [=](const Tensor& angles) { return alpha - beta * cos(angles); });
}

}  // namespace

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool real = start.is_floating_point() || end.is_floating_point() || step.is_floating_point();
  const DType dtype = options.dtype.value_or(real ? get_default_dtype() : DType::Int64);
  const Blueprint blueprint = Blueprint::of("arange", {range_length(start, end, step, dtype)}, options, dtype);
  return make_sequence("arange", blueprint, prim::Spacing::Step, start, step);
}

Tensor linspace(const Operand& start, const Operand& end, int64_t steps, const TensorOptions& options) {
  return spaced("linspace", prim::Spacing::Linear, start, end, steps, 0, options);
}

Tensor logspace(const Operand& start, const Operand& end, int64_t steps, double base, const TensorOptions& options) {
  return spaced("logspace", prim::Spacing::Logarithmic, start, end, steps, base, options);
}

Tensor bartlett_window(int64_t length, bool periodic, const TensorOptions& options) {
  return window("bartlett_window", length, periodic, options,
                [](const Tensor& angles) { return 1 - abs(angles / std::numbers::pi - 1); });
}

Tensor blackman_window(int64_t length, bool periodic, const TensorOptions& options) {
  return window("blackman_window", length, periodic, options,
                [](const Tensor& angles) { return 0.42 - 0.5 * cos(angles) + 0.08 * cos(2 * angles); });
}

Tensor hann_window(int64_t length, bool periodic, const TensorOptions& options) {
  return raised_cosine("hann_window", length, periodic, 0.5, 0.5, options);
}

Tensor hamming_window(int64_t length, bool periodic, double alpha, double beta, const TensorOptions& options) {
  return raised_cosine("hamming_window", length, periodic, alpha, beta, options);
}

namespace {

const schema::Rows kRows = {
    {"arange(end, *, step=1, **options)", kFunction | kOut,
     +[](Scalar end, Scalar step, const TensorOptions& options) { return arange(0, end, step, options); }},
    {"arange(start, end, step=1, **options)", kFunction | kOut,
     +[](Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
       return arange(start, end, step, options);
     }},
    {"linspace(start, end, steps, **options)", kFunction | kOut, linspace},
    {"logspace(start, end, steps, base=10.0, **options)", kFunction | kOut, logspace},
    {"bartlett_window(window_length, periodic=True, **options)", kFunction, bartlett_window},
    {"blackman_window(window_length, periodic=True, **options)", kFunction, blackman_window},
    {"hann_window(window_length, periodic=True, **options)", kFunction, hann_window},
    {"hamming_window(window_length, periodic=True, alpha=0.54, beta=0.46, **options)", kFunction, hamming_window},
};

}  // namespace
}  // namespace sorus
