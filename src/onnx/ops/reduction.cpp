// Reductions and scans.
#include "sorus/ops/reduction.h"

#include <algorithm>
#include <cmath>

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

/// A reduction that keeps its dimensions. `axes` is not empty.
using Reducer = Tensor (*)(const Tensor& x, IntList axes, ElementType type);

template <Reducer reducer>
void reduce(Context& c) {
  Tensor x = c.tensor(0);
  const ElementType type = c.input(0).type();
  Shape axes = axes_of(c.has_input(1) ? c.ints(1) : c.ints_attribute("axes"), x.dim());
  bool keeps = flag(c, "keepdims", true);
  if (axes.empty() && !flag(c, "noop_with_empty_axes")) axes = all_axes(x.dim());
  if (axes.empty()) {  // The other steps still apply, such as the square of ReduceSumSquare.
    x = unsqueeze(x, 0);
    axes = {0};
    keeps = false;
  }
  const Tensor result = reducer(x, axes, type);
  c.output(wrapped(keeps ? result : squeeze(result, axes), type));
}

Shape kept_sizes(const Tensor& x, IntList axes) {
  Shape sizes = x.sizes();
  for (const int64_t axis : axes) sizes[axis] = 1;
  return sizes;
}

Tensor as_real(const Tensor& x, ElementType type) {
  return x.is_floating_point() ? widened(x) : converted({x, type}, ElementType::Float64).tensor();
}

Tensor sum_of(const Tensor& x, IntList axes, ElementType) { return sum(x, axes, true); }

Tensor mean_of(const Tensor& x, IntList axes, ElementType type) {
  if (x.is_floating_point()) return mean(x, axes, true);
  SORUS_CHECK_AS(NotImplementedError, type != ElementType::UInt64, "not implemented for uint64");
  const Tensor sums = sum(x, axes, true);
  return x.numel() == 0 ? sums : div(sums, x.numel() / sums.numel(), RoundingMode::Trunc);
}

Tensor product_of(const Tensor& x, IntList axes, ElementType) {
  Tensor result = widened(x);
  for (const int64_t axis : axes) result = prod(result, axis, true);
  return result;
}

template <bool largest>
Tensor extreme_of(const Tensor& x, IntList axes, ElementType type) {
  if (x.numel() > 0)
    return ordered(largest ? amax(ordered(x, type), axes, true) : amin(ordered(x, type), axes, true), type);
  if (x.is_floating_point()) return new_full(x, kept_sizes(x, axes), largest ? -INFINITY : INFINITY);
  return new_full(x, kept_sizes(x, axes), largest ? integer_range(type).first : integer_range(type).second);
}

Tensor l1_of(const Tensor& x, IntList axes, ElementType type) {
  return sum(type == ElementType::UInt64 ? x : abs(x), axes, true);
}

Tensor l2_of(const Tensor& x, IntList axes, ElementType type) { return vector_norm(as_real(x, type), 2, axes, true); }

Tensor squares_of(const Tensor& x, IntList axes, ElementType) { return sum(square(widened(x)), axes, true); }

Tensor log_sum_of(const Tensor& x, IntList axes, ElementType type) { return log(sum(as_real(x, type), axes, true)); }

Tensor log_sum_exp_of(const Tensor& x, IntList axes, ElementType type) {
  const Tensor real = as_real(x, type);
  return x.numel() == 0 ? new_full(real, kept_sizes(x, axes), -INFINITY) : logsumexp(real, axes, true);
}

template <Tensor (*find)(const Tensor&, std::optional<int64_t>, bool)>
void arg_extreme(Context& c) {
  const Tensor x = ordered(c.tensor(0), c.input(0).type());
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim());
  const bool keeps = flag(c, "keepdims", true);
  c.output(flag(c, "select_last_index") ? (x.size(axis) - 1) - find(flip(x, axis), axis, keeps) : find(x, axis, keeps));
}

template <Tensor (*scan)(const Tensor&, int64_t, std::optional<DType>), int identity>
void accumulate(Context& c) {
  Tensor x = c.tensor(0);
  const int64_t axis = axis_of(int_input(c, 1), x.dim());
  const bool reverses = flag(c, "reverse");
  if (reverses) x = flip(x, axis);
  if (flag(c, "exclusive") && x.numel() > 0) x = pad_axis(x, axis, 1, -1, identity);
  x = scan(x, axis, {});
  c.output(wrapped(reverses ? flip(x, axis) : x, c.input(0).type()));
}

void log_cum_sum_exp(Context& c) {
  const Tensor& x = real_input(c, 0);
  c.output(to(logcumsumexp(widened(x), axis_of(c.int_attribute("axis", 0), x.dim())), x.dtype()));
}

constexpr std::string_view kByAttribute = "axes keepdims";
constexpr std::string_view kByInput = "keepdims noop_with_empty_axes";
constexpr Operator::Traits kAny = {.flags = kAnyType, .settings = inputs({1})};

const Registration kRows({
    {"ReduceSum", 1, {1}, kByAttribute, reduce<sum_of>, kAny},
    {"ReduceSum", 13, {1, 2}, kByInput, reduce<sum_of>, kAny},
    {"ReduceMean", 1, {1}, kByAttribute, reduce<mean_of>, kAny},
    {"ReduceMean", 18, {1, 2}, kByInput, reduce<mean_of>, kAny},
    {"ReduceProd", 1, {1}, kByAttribute, reduce<product_of>, kAny},
    {"ReduceProd", 18, {1, 2}, kByInput, reduce<product_of>, kAny},
    {"ReduceMax", 1, {1}, kByAttribute, reduce<extreme_of<true>>, kAny},
    {"ReduceMax", 18, {1, 2}, kByInput, reduce<extreme_of<true>>, kAny},
    {"ReduceMin", 1, {1}, kByAttribute, reduce<extreme_of<false>>, kAny},
    {"ReduceMin", 18, {1, 2}, kByInput, reduce<extreme_of<false>>, kAny},
    {"ReduceL1", 1, {1}, kByAttribute, reduce<l1_of>, kAny},
    {"ReduceL1", 18, {1, 2}, kByInput, reduce<l1_of>, kAny},
    {"ReduceL2", 1, {1}, kByAttribute, reduce<l2_of>, kAny},
    {"ReduceL2", 18, {1, 2}, kByInput, reduce<l2_of>, kAny},
    {"ReduceSumSquare", 1, {1}, kByAttribute, reduce<squares_of>, kAny},
    {"ReduceSumSquare", 18, {1, 2}, kByInput, reduce<squares_of>, kAny},
    {"ReduceLogSum", 1, {1}, kByAttribute, reduce<log_sum_of>, kAny},
    {"ReduceLogSum", 18, {1, 2}, kByInput, reduce<log_sum_of>, kAny},
    {"ReduceLogSumExp", 1, {1}, kByAttribute, reduce<log_sum_exp_of>, kAny},
    {"ReduceLogSumExp", 18, {1, 2}, kByInput, reduce<log_sum_exp_of>, kAny},
    {"ArgMax", 1, {1}, "axis keepdims select_last_index", arg_extreme<argmax>, kAny},
    {"ArgMin", 1, {1}, "axis keepdims select_last_index", arg_extreme<argmin>, kAny},
    {"CumSum", 11, {2}, "exclusive reverse", accumulate<cumsum, 0>, kAny},
    {"CumProd", 26, {2}, "exclusive reverse", accumulate<cumprod, 1>, kAny},
    {"LogCumSumExp", 29, {1}, "axis", log_cum_sum_exp},
});

}  // namespace
}  // namespace sorus::onnx
