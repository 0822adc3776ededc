// The functions in the unnamed namespace take and return float64.
#include "sorus/ops/factorization.h"

#include <cmath>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "ops/autocast.h"
#include "ops/schema/row.h"
#include "primitives/factorization.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

using Pair = std::pair<Tensor, Tensor>;

/// The square matrices of a call, which widens its operands and narrows its results.
class System {
 public:
  System(const char* op, const Tensor& given) : op_(op), dtype_(autocast_wide(given).dtype()) {
    SORUS_CHECK(given.dim() >= 2 && given.size(-1) == given.size(-2), "{}: expected square matrices, but got shape {}",
                op, given.sizes());
    SORUS_CHECK(dtype_ == DType::Float32 || dtype_ == DType::Float64, "{}: expected float32 or float64, but got {}", op,
                dtype_);
    a = to(given, DType::Float64);
  }

  /// The right-hand sides, as columns.
  Tensor columns(const Tensor& b, bool left = true) const {
    SORUS_CHECK(autocast_wide(b).dtype() == dtype_, "{}: the operands must have the same dtype, but are {} and {}", op_,
                dtype_, b.dtype());
    SORUS_CHECK(b.dim() >= 2 && b.size(left ? -2 : -1) == a.size(-1),
                "{}: matrices of shape {} do not fit right-hand sides of shape {}", op_, a.sizes(), b.sizes());
    broadcast_sizes(op_, a.sizes().drop_last(2), b.sizes().drop_last(2));
    return to(left ? b : adjoint(b), DType::Float64);
  }
  Tensor identity() const { return eye(a.size(-1), a.options()); }

  Tensor narrowed(const Tensor& x) const { return to(x, dtype_); }
  /// Column-major, as PyTorch's are.
  Tensor matrices(const Tensor& x) const { return adjoint(contiguous(narrowed(adjoint(x)))); }

  Tensor a;

 private:
  const char* op_;
  DType dtype_;
};

/// `x` with the leading sizes that it and `other` broadcast to.
Tensor in_step_with(const Tensor& x, const Tensor& other) {
  Shape sizes = broadcast_sizes("solve", x.sizes().drop_last(2), other.sizes().drop_last(2));
  sizes.append(x.sizes().last(2));
  return expand(x, sizes);
}

/// Off the tape. With many right-hand sides, halving the system leaves most of the work to matrix products.
Tensor substitute_by_halves(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  constexpr int64_t kFewRows = 32, kFewColumns = 8;
  const int64_t n = a.size(-1);
  if (n <= kFewRows || b.size(-1) <= kFewColumns) {
    return run_one({.primitive = prim::substitute,
                    .attributes = prim::SubstituteAttributes{upper, unit},
                    .inputs = {contiguous(in_step_with(a, b)), contiguous(in_step_with(b, a))}});
  }
  const auto half = [&](const Tensor& x, int64_t dim, bool is_solved_first) {
    return is_solved_first == upper ? slice(x, dim, n / 2) : slice(x, dim, 0, n / 2);
  };
  const Tensor early = substitute_by_halves(half(half(a, -2, true), -1, true), half(b, -2, true), upper, unit);
  const Tensor rows = half(a, -2, false), rest = half(b, -2, false) - matmul(half(rows, -1, true), early);
  const Tensor late = substitute_by_halves(half(rows, -1, false), rest, upper, unit);
  return upper ? cat({late, early}, -2) : cat({early, late}, -2);
}

Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool unit = false) {
  if (a.dim() == 2 && b.dim() > 2) {
    // One matrix for many right-hand sides: those join its columns, and it is not repeated.
    const Tensor rows_first = movedim(b, -2, 0);
    return movedim(reshape(substitute(a, flatten(rows_first, 1), upper, unit), rows_first.sizes()), 0, -2);
  }
  Tensor x = substitute_by_halves(a.detach(), b.detach(), upper, unit);
  if (needs_grad({a, b})) {
    record("LinalgSolveTriangularBackward", {a, b}, {x}, {a, x}, [upper, unit](Backward& back) {
      const Tensor of_b = substitute(adjoint(back.saved(0)), back.grad(), !upper, unit);
      if (back.needs(1)) back.set(1, of_b);
      if (!back.needs(0)) return;
      const Tensor of_a = -matmul(of_b, adjoint(back.saved(1)));
      back.set(0, upper ? triu(of_a, unit ? 1 : 0) : tril(of_a, unit ? -1 : 0));
    });
  }
  return x;
}

Pair lower_factor(const Tensor& a, bool must_succeed) {
  const Outputs outputs = run({.primitive = prim::cholesky,
                               .attributes = prim::FactorAttributes{must_succeed},
                               .inputs = {contiguous(a.detach())}});
  if (needs_grad(a)) {
    record("LinalgCholeskyBackward", {a}, {outputs[0]}, {outputs[0]}, [](Backward& back) {
      const Tensor upper = adjoint(back.saved(0)), half = tril(matmul(upper, back.grad())) / 2;
      const Tensor symmetric = half + adjoint(tril(half, -1));
      back.set(0, substitute(upper, adjoint(substitute(upper, symmetric, true)), true));
    });
  }
  return {outputs[0], outputs[1]};
}

/// LU factors, off the tape.
struct Elimination {
  Elimination(const Tensor& a, bool must_succeed)
      : outputs(run({.primitive = prim::lu,
                     .attributes = prim::FactorAttributes{must_succeed},
                     .inputs = {contiguous(a.detach())}})) {}

  Tensor pivots() const { return diagonal(outputs[0], 0, -2, -1); }
  const Tensor& sign() const { return outputs[2]; }
  const Tensor& info() const { return outputs[3]; }

  Tensor solve(const Tensor& b) const {
    const Tensor sides = in_step_with(b, outputs[0]);
    const Tensor exchanged = gather(sides, -2, expand_as(unsqueeze(outputs[1], -1), sides));
    return substitute(outputs[0], substitute(outputs[0], exchanged, false, true), true);
  }

  Outputs outputs;
};

Pair solution(const Tensor& a, const Tensor& b, bool must_succeed) {
  const Elimination factors(a, must_succeed);
  const Tensor x = factors.solve(b.detach()).detach();
  if (needs_grad({a, b})) {
    record("LinalgSolveBackward", {a, b}, {x}, {a, x}, [](Backward& back) {
      const Tensor of_b = solution(adjoint(back.saved(0)), back.grad(), false).first;
      if (back.needs(1)) back.set(1, of_b);
      if (back.needs(0)) back.set(0, -matmul(of_b, adjoint(back.saved(1))));
    });
  }
  return {x, factors.info()};
}

Tensor inverse_transpose(const Tensor& a) { return solution(adjoint(a), eye(a.size(-1), a.options()), false).first; }

Tensor as_matrices(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

/// The gradient of the determinant. It is continuous, so for a singular matrix that of a close neighbour serves.
Tensor cofactors(const Tensor& a) {
  constexpr double kTinyPivot = 1e-20;
  const Elimination factors(a, false);
  const Tensor pivots = factors.pivots();
  masked_fill_(pivots, eq(pivots, 0), kTinyPivot);
  return as_matrices(factors.sign() * prod(pivots, -1)) * adjoint(factors.solve(eye(a.size(-1), a.options())));
}

Pair cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  const System system("cholesky", a);
  const auto [lower, info] = lower_factor(upper ? adjoint(system.a) : system.a, check_errors);
  return {system.matrices(upper ? adjoint(lower) : lower), info};
}

Pair solve_ex(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  const System system("solve", a);
  const bool vectors = b.dim() == 1 || b.sizes() == a.sizes().drop_last(1);
  SORUS_CHECK(left || !vectors, "solve: with left=False, b must hold matrices, but has shape {}", b.sizes());
  const Tensor sides = system.columns(vectors ? unsqueeze(b, -1) : b, left);
  const auto [x, info] = solution(left ? system.a : adjoint(system.a), sides, check_errors);
  if (!left) return {adjoint(system.matrices(x)), info};
  return {vectors ? squeeze(system.matrices(x), -1) : system.matrices(x), info};
}

Pair inv_ex(const Tensor& a, bool check_errors) {
  const System system("inv", a);
  const auto [x, info] = solution(system.a, system.identity(), check_errors);
  return {system.matrices(x), info};
}

/// As in PyTorch, the gradient is that of `lower` as a full matrix.
Tensor solve_by_lower(const Tensor& lower, const Tensor& b) {
  const Tensor x = substitute(adjoint(lower.detach()), substitute(lower.detach(), b.detach(), false), true).detach();
  if (needs_grad({lower, b})) {
    record("CholeskySolveBackward", {lower, b}, {x}, {lower, x}, [](Backward& back) {
      const Tensor of_b = solve_by_lower(back.saved(0), back.grad());
      if (back.needs(1)) back.set(1, of_b);
      if (!back.needs(0)) return;
      const Tensor of_product = -matmul(of_b, adjoint(back.saved(1)));
      back.set(0, matmul(of_product + adjoint(of_product), back.saved(0)));
    });
  }
  return x;
}

Tensor solve_by_factor(const System& system, const Tensor& b, bool upper) {
  return system.matrices(solve_by_lower(upper ? adjoint(system.a) : system.a, b));
}

}  // namespace

Tensor cholesky(const Tensor& a, bool upper) { return cholesky_ex(a, upper, true).first; }
Tensor solve(const Tensor& a, const Tensor& b, bool left) { return solve_ex(a, b, left, true).first; }
Tensor inverse(const Tensor& a) { return inv_ex(a, true).first; }

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  const System system("cholesky_solve", factor);
  return solve_by_factor(system, system.columns(b), upper);
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  const System system("cholesky_inverse", factor);
  return solve_by_factor(system, system.identity(), upper);
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  const System system("solve_triangular", a);
  const Tensor x = substitute(options.left ? system.a : adjoint(system.a), system.columns(b, options.left),
                              options.upper == options.left, options.unitriangular);
  return system.matrices(options.left ? x : adjoint(x));
}

Tensor det(const Tensor& a) {
  const System system("det", a);
  const Elimination factors(system.a, false);
  const Tensor out = factors.sign() * prod(factors.pivots(), -1);
  if (needs_grad(system.a)) {
    record("LinalgDetBackward", {system.a}, {out}, {system.a}, [](Backward& back) {
      const Tensor x = back.saved(0);
      back.set(0, as_matrices(back.grad()) *
                      (Backward::higher_order() ? as_matrices(det(x)) * inverse_transpose(x) : cofactors(x)));
    });
  }
  return system.narrowed(out);
}

std::pair<Tensor, Tensor> slogdet(const Tensor& a) {
  const System system("slogdet", a);
  const Elimination factors(system.a, false);
  const Tensor signs = factors.sign() * prod(sign(factors.pivots()), -1), logs = sum(log(abs(factors.pivots())), -1);
  if (needs_grad(system.a)) {
    record("LinalgSlogdetBackward", {system.a}, {signs, logs}, {system.a}, [](Backward& back) {
      if (back.grad(1).defined()) back.set(0, as_matrices(back.grad(1)) * inverse_transpose(back.saved(0)));
    });
  }
  return {system.narrowed(signs), system.narrowed(logs)};
}

Tensor logdet(const Tensor& a) {
  const auto [signs, logs] = slogdet(a);
  return where(lt(signs, 0), NAN, logs);
}

namespace {

constexpr uint32_t kWithOut = kFunction | kOut, kEveryForm = kWithOut | kMethod;

const schema::Rows kRows = {
    {"cholesky(input, upper=False)", kEveryForm, cholesky},
    {"linalg.cholesky(input, *, upper=False)", kWithOut, cholesky},
    {"linalg.cholesky_ex(input, *, upper=False, check_errors=False) -> (L, info)", kWithOut, cholesky_ex},
    {"cholesky_solve(input, input2, upper=False)", kEveryForm, cholesky_solve},
    {"cholesky_inverse(input, upper=False)", kEveryForm, cholesky_inverse},
    {"linalg.solve_triangular(input, B, *, upper, left=True, unitriangular=False)", kWithOut,
     +[](const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular) {
       return solve_triangular(a, b, {upper, left, unitriangular});
     }},
    {"linalg.solve(A, B, *, left=True)", kWithOut, solve},
    {"linalg.solve_ex(A, B, *, left=True, check_errors=False) -> (result, info)", kWithOut, solve_ex},
    {"inverse(input)", kEveryForm, inverse},
    {"linalg.inv(A)", kWithOut, inverse},
    {"linalg.inv_ex(A, *, check_errors=False) -> (inverse, info)", kWithOut, inv_ex},
    {"det(input)", kFunction | kMethod, det},
    {"linalg.det(A)", kWithOut, det},
    {"slogdet(input) -> (sign, logabsdet)", kEveryForm, slogdet},
    {"linalg.slogdet(A) -> (sign, logabsdet)", kWithOut, slogdet},
    {"logdet(input)", kFunction | kMethod, logdet},
};

}  // namespace
}  // namespace sorus
