#include "ops/pool_windows.h"

#include <cmath>

#include "core/check.h"
#include "core/element.h"
#include "ops/resample.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

using prim::Resampling;
using prim::Windows;

Tensor reduce_windows(const Tensor& input, ListView<Windows> windows, Resampling kind, MemoryFormat format) {
  std::vector<prim::ResampleAttributes> steps;
  int64_t dim = input.dim() - std::ssize(windows);
  for (const Windows& along : windows) {
    steps.push_back({kind, dim, input.size(dim), along});
    ++dim;
  }
  return resample(input, steps, format);
}

/// What each window's sum is divided by.
Tensor window_counts(const Tensor& input, ListView<Windows> given, Resampling kind) {
  std::vector<Windows> windows(given.begin(), given.end());
  Shape sizes = input.sizes().last(windows.size());
  for (size_t axis = 0; kind == Resampling::PaddedMean && axis < windows.size(); ++axis) {
    sizes[axis] += 2 * std::exchange(windows[axis].padding, 0);
  }
  return reduce_windows(ones(sizes, input.options()), windows, Resampling::Sum, MemoryFormat::Contiguous);
}

}  // namespace

Windows fit_windows(const char* op, Windows windows, int64_t size, bool ceil_mode, const Tensor& input) {
  SORUS_CHECK(windows.padding <= windows.kernel / 2, "{}: padding {} must be at most half of kernel_size {}", op,
              windows.padding, windows.kernel);
  const int64_t span = (windows.kernel - 1) * windows.dilation + 1;
  const int64_t room = checked_add(op, size - span, 2 * windows.padding + (ceil_mode ? windows.stride - 1 : 0));
  SORUS_CHECK(room >= 0, "{}: a window spans {} elements, which is too many for an input of shape {}", op, span,
              input.sizes());
  // A window that ceil_mode adds must start inside the input.
  windows.count =
      std::min(room / windows.stride + 1, ceil_mode ? ceil_div(size + windows.padding, windows.stride) : INT64_MAX);
  return windows;
}

Tensor window_means(const char* op, const Tensor& input, ListView<Windows> windows, Resampling kind,
                    std::optional<int64_t> divisor, MemoryFormat format) {
  const DType dtype = input.dtype();
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point() || dtype == DType::Int64, "{}: not implemented for {}",
                 op, dtype);
  SORUS_CHECK(divisor != 0, "{}: divisor_override must not be zero", op);
  if (input.is_floating_point() && !divisor) return reduce_windows(input, windows, kind, format);
  const Tensor sums = reduce_windows(to(input, compute_dtype(dtype)), windows, Resampling::Sum, format);
  const auto rounding = input.is_floating_point() ? std::nullopt : std::optional(RoundingMode::Trunc);
  return to(div(sums, divisor ? Operand(*divisor) : window_counts(input, windows, kind), rounding), dtype);
}

Tensor window_norms(const char* op, const Tensor& input, double p, FunctionRef<Tensor(const Tensor&)> maxima,
                    FunctionRef<Tensor(const Tensor&)> sums) {
  if (p == INFINITY) return maxima(abs(input));
  if (p == -INFINITY) return -maxima(-abs(input));
  SORUS_CHECK_AS(ValueError, p != 0, "{}: norm_type must not be zero", op);
  const Tensor totals = sums(pow(input, p));
  // The root has no finite slope at zero, so a window whose sum is zero passes no gradient on.
  return pow(where(eq(totals, 0), 0, totals), 1 / p);
}

}  // namespace sorus
