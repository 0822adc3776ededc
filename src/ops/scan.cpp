// Running folds along a dimension, and differences and integrals of neighbours.
#include "primitives/scan.h"

#include <limits>

#include "autograd/tape.h"
#include "core/check.h"
#include "ops/reducing.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

using prim::Scan;

Tensor run_scan(Scan scan, const Tensor& input, int64_t dim, DType dtype, const Tensor& factors = {},
                bool reverse = false) {
  return run({.primitive = prim::scan,
              .attributes = prim::ScanAttributes{static_cast<int32_t>(dim), scan, dtype, reverse},
              .inputs = {input, factors}})[0];
}

/// Each element's predecessor along `dim`, and `first` for the first.
Tensor previous(const Tensor& input, int64_t dim, Scalar first) {
  if (length_along(input, dim) <= 1) return full_like(input, first);
  return cat({full_like(slice(input, dim, 0, 1), first), slice(input, dim, 0, -1)}, dim);
}

/// A running sum whose total is multiplied by `factors`, if given, from step to step. The gradients of `cumprod` and
/// `logcumsumexp` are such sums, and so is its own.
Tensor running_sum(const Tensor& input, const Tensor& factors, int64_t dim, bool reverse, DType dtype) {
  Tensor out = run_scan(Scan::Sum, input, dim, dtype, factors, reverse);
  if (needs_grad({input, factors})) {
    const Tensor saved_out = needs_grad({factors}) ? out : Tensor();
    record("CumsumBackward", {input, factors}, {out}, {factors, saved_out}, [dim, reverse](Backward& back) {
      const Tensor grad = running_sum(back.grad(), back.saved(0), dim, !reverse, back.grad().dtype());
      if (back.needs(0)) back.set(0, grad);
      if (!back.needs(1)) return;
      back.set(1, reverse ? previous(grad, dim, 0) * back.saved(1) : grad * previous(back.saved(1), dim, 0));
    });
  }
  return out;
}

std::pair<Tensor, Tensor> running_extreme(const char* op, Scan scan, const Tensor& input, int64_t dim) {
  dim = wrap_dim(op, dim, input.dim());
  return run_selection(scan == Scan::Max ? "CummaxBackward" : "CumminBackward",
                       {.primitive = prim::scan,
                        .attributes = prim::ScanAttributes{static_cast<int32_t>(dim), scan, input.dtype()},
                        .inputs = {input, Tensor()}},
                       dim, true);
}

Tensor difference(const Tensor& input, int64_t dim) {
  const Tensor later = slice(input, dim, 1), earlier = slice(input, dim, 0, -1);
  return input.dtype() == DType::Bool ? logical_xor(later, earlier) : later - earlier;
}

/// The area over each interval. `dim` comes in as the caller's, and goes out as a dimension of the result.
Tensor trapezoid_areas(const char* op, const Tensor& y, const Operand& spacing, int64_t& dim) {
  dim = wrap_dim(op, dim, y.dim());
  SORUS_CHECK_AS(IndexError, y.dim() > 0, "{}: expected at least one dimension", op);
  const Tensor& x = spacing.tensor();
  SORUS_CHECK(y.dtype() != DType::Bool && (!x.defined() || x.dtype() != DType::Bool), "{}: bool is not supported", op);
  const Tensor heights = slice(y, dim, 1) + slice(y, dim, 0, -1);
  if (!spacing.is_tensor()) return heights * (spacing.scalar().to_double() / 2);

  Shape sizes = x.sizes();
  while (static_cast<int64_t>(sizes.size()) < y.dim()) sizes.insert(sizes.begin(), 1);
  if (x.dim() == 1) {
    SORUS_CHECK(x.size(0) == y.size(dim), "{}: got {} sample points for {} values", op, x.size(0), y.size(dim));
    std::swap(sizes[dim], sizes.back());
  }
  return heights * difference(view(x, sizes), dim) / 2.0;
}

}  // namespace

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  const DType result = accumulated_dtype(input, dtype);
  return running_sum(accumulated_input(input, result), {}, wrap_dim("cumsum", dim, input.dim()), false, result);
}

Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  dim = wrap_dim("cumprod", dim, input.dim());
  const Tensor x = to(input, accumulated_dtype(input, dtype));
  Tensor out = run_scan(Scan::Prod, x, dim, x.dtype());
  if (needs_grad({x})) {
    record("CumprodBackward", {x}, {out}, {x, out}, [dim](Backward& back) {
      const Tensor later = running_sum(back.grad(), back.saved(0), dim, true, back.grad().dtype());
      back.set(0, previous(back.saved(1), dim, 1) * later);
    });
  }
  return out;
}

Tensor exclusive_cumprod(const Tensor& input, int64_t dim) {
  dim = wrap_dim("cumprod", dim, input.dim());
  return previous(cumprod(input, dim), dim, 1);
}

std::pair<Tensor, Tensor> cummax(const Tensor& input, int64_t dim) {
  return running_extreme("cummax", Scan::Max, input, dim);
}

std::pair<Tensor, Tensor> cummin(const Tensor& input, int64_t dim) {
  return running_extreme("cummin", Scan::Min, input, dim);
}

Tensor logcumsumexp(const Tensor& input, int64_t dim) {
  dim = wrap_dim("logcumsumexp", dim, input.dim());
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "logcumsumexp: not implemented for {}", input.dtype());
  Tensor out = run_scan(Scan::LogSumExp, input, dim, input.dtype());
  if (needs_grad({input})) {
    record("LogcumsumexpBackward", {input}, {out}, {input, out}, [dim](Backward& back) {
      const Tensor totals = back.saved(1);
      const Tensor decay = exp(previous(totals, dim, -std::numeric_limits<double>::infinity()) - totals);
      back.set(0, exp(back.saved(0) - totals) * running_sum(back.grad(), decay, dim, true, totals.dtype()));
    });
  }
  return out;
}

Tensor diff(const Tensor& input, int64_t n, int64_t dim, const Tensor& prepend, const Tensor& append) {
  SORUS_CHECK(input.dim() > 0, "diff: expected at least one dimension");
  SORUS_CHECK(n >= 0, "diff: the order must not be negative, but got {}", n);
  dim = wrap_dim("diff", dim, input.dim());
  if (n == 0) return clone(input);
  SmallVector<Tensor, 3> parts;
  for (const Tensor& part : {prepend, input, append}) {
    if (part.defined()) parts.push_back(part);
  }
  Tensor out = parts.size() > 1 ? cat(parts, dim) : input;
  do {
    out = difference(out, dim);
  } while (--n > 0 && out.size(dim) > 0);
  return out;
}

Tensor trapezoid(const Tensor& y, const Operand& spacing, int64_t dim) {
  const Tensor areas = trapezoid_areas("trapezoid", y, spacing, dim);
  if (y.size(dim) > 0) return sum(areas, dim);
  return sum(y.detach(), dim, false, y.dtype());  // PyTorch keeps the dtype here, and has no gradient
}

Tensor cumulative_trapezoid(const Tensor& y, const Operand& spacing, int64_t dim) {
  const Tensor areas = trapezoid_areas("cumulative_trapezoid", y, spacing, dim);
  return cumsum(areas, dim);
}

namespace {

constexpr uint32_t kForms = kFunction | kMethod | kOut;

template <Tensor (*op)(const Tensor&, const Operand&, int64_t), class Spacing>
Tensor trapezoid_row(const Tensor& y, Spacing spacing, int64_t dim) {
  return op(y, spacing, dim);
}

const schema::Rows kRows = {
    {"cumsum(input, dim, *, dtype=None)", kForms | kInPlace, cumsum},
    {"cumprod(input, dim, *, dtype=None)", kForms | kInPlace, cumprod},
    {"cummax(input, dim) -> (values, indices)", kForms, cummax},
    {"cummin(input, dim) -> (values, indices)", kForms, cummin},
    {"logcumsumexp(input, dim)", kForms, logcumsumexp},
    {"diff(input, n=1, dim=-1, prepend=None, append=None)", kForms, diff},
    {"trapezoid|trapz(y, x, dim=-1)", kFunction, trapezoid_row<trapezoid, const Tensor&>},
    {"trapezoid|trapz(y, *, dx=1, dim=-1)", kFunction, trapezoid_row<trapezoid, Scalar>},
    {"cumulative_trapezoid(y, x, dim=-1)", kFunction, trapezoid_row<cumulative_trapezoid, const Tensor&>},
    {"cumulative_trapezoid(y, *, dx=1, dim=-1)", kFunction, trapezoid_row<cumulative_trapezoid, Scalar>},
};

}  // namespace
}  // namespace sorus
