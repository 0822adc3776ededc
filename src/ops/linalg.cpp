// Products that are composed of other ops.
#include "sorus/ops/linalg.h"

#include <algorithm>

#include "core/check.h"
#include "core/layout.h"
#include "ops/autocast.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/factorization.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {

template <>
struct schema::EnumNames<CdistMode> {
  static constexpr std::array kNames = {"use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist",
                                        "donot_use_mm_for_euclid_dist"};
};

namespace {

void check_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  SORUS_CHECK(a.dtype() == b.dtype(), "{}: the operands must have the same dtype, but are {} and {}", op, a.dtype(),
              b.dtype());
}

Tensor outer_product(const char* op, const Tensor& a, const Tensor& b) {
  SORUS_CHECK(a.dim() == 1 && b.dim() == 1, "{}: the operands must be vectors, but have shapes {} and {}", op,
              a.sizes(), b.sizes());
  return unsqueeze(a, 1) * b;
}

/// The cheapest way to bracket a chain of matrices, by dynamic programming over its runs.
class MatrixChain {
 public:
  explicit MatrixChain(std::vector<Tensor> matrices) : matrices_(std::move(matrices)), runs_(count() * count()) {
    for (size_t length = 2; length <= count(); ++length) {
      for (size_t first = 0, last = length - 1; last < count(); ++first, ++last) {
        const double results = static_cast<double>(matrices_[first].size(0)) * matrices_[last].size(1);
        for (size_t cut = first; cut < last; ++cut) {
          const double cost = run(first, cut).cost + run(cut + 1, last).cost + results * matrices_[cut].size(1);
          if (cut == first || cost < run(first, last).cost) run(first, last) = {cost, cut};
        }
      }
    }
  }

  Tensor product(size_t first, size_t last) {
    if (first == last) return matrices_[first];
    const size_t cut = run(first, last).cut;
    return mm(product(first, cut), product(cut + 1, last));
  }

 private:
  struct Run {
    double cost = 0;
    size_t cut = 0;  ///< The last matrix of the left factor.
  };

  size_t count() const { return matrices_.size(); }
  Run& run(size_t first, size_t last) { return runs_[first * count() + last]; }

  std::vector<Tensor> matrices_;
  std::vector<Run> runs_;
};

Tensor euclidean_by_product(const Tensor& x1, const Tensor& x2) {
  const Tensor squares = sum(square(x1), -1, true) + unsqueeze(sum(square(x2), -1), -2);
  const Tensor squared = add(squares, matmul(x1, adjoint(x2)), -2);
  // The root has no derivative at zero, where the distance's is taken to be zero.
  const Tensor coincide = le(squared, 0);
  return masked_fill(sqrt(masked_fill(squared, coincide, 1)), coincide, 0);
}

}  // namespace

Tensor outer(const Tensor& input, const Tensor& vec2) { return outer_product("outer", input, vec2); }

Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, Scalar beta, Scalar alpha) {
  const DType dtype = promote_types(input.dtype(), promote_types(vec1.dtype(), vec2.dtype()));
  const Tensor product = outer_product("addr", to(vec1, dtype), to(vec2, dtype));
  SORUS_CHECK(is_broadcastable_to(input.sizes(), product.sizes()),
              "addr: what is added has shape {}, which cannot be broadcast to the product's shape {}", input.sizes(),
              product.sizes());
  for (Scalar* factor : {&beta, &alpha}) {
    SORUS_CHECK(
        (is_floating_point(dtype) || !factor->is_floating_point()) && (dtype == DType::Bool || !factor->is_bool()),
        "addr: a factor of {} does not suit a result of dtype {}", *factor, dtype);
    if (dtype == DType::Bool) *factor = factor->to_bool();
  }
  const Tensor addend = to(input, dtype);
  // Selecting, unlike multiplying by zero, drops NaN.
  const Tensor kept =
      beta.to_bool() ? addend * beta : masked_fill(addend, new_ones(addend, {}, {.dtype = DType::Bool}), 0);
  return product * alpha + kept;
}

Tensor kron(const Tensor& input, const Tensor& other) {
  Shape left;
  Shape right;
  Shape sizes;
  for (int64_t dim = -std::max(input.dim(), other.dim()); dim < 0; ++dim) {
    const int64_t outer_size = -dim <= input.dim() ? input.size(dim) : 1;
    const int64_t inner_size = -dim <= other.dim() ? other.size(dim) : 1;
    left.append({outer_size, 1});
    right.append({1, inner_size});
    sizes.push_back(checked_mul("kron", outer_size, inner_size));
  }
  return reshape(view(input, left) * view(other, right), sizes);
}

Tensor cross(const Tensor& input, const Tensor& other, std::optional<int64_t> dim) {
  const IntList sizes = input.sizes();
  const int64_t along =
      dim ? wrap_dim("cross", *dim, input.dim()) : std::find(sizes.begin(), sizes.end(), 3) - sizes.begin();
  SORUS_CHECK(input.dim() == other.dim() && along < input.dim() && sizes[along] == 3 && other.size(along) == 3,
              "cross: shapes {} and {} must have equally many dimensions, and size 3 in the one multiplied along",
              sizes, other.sizes());
  check_same_dtype("cross", input, other);
  const auto turned = [&](const Tensor& x) { return roll(x, {-1}, along); };
  return contiguous(turned(input * turned(other) - turned(input) * other));
}

Tensor vecdot(const Tensor& x, const Tensor& y, int64_t dim) {
  const Tensor a = autocast_narrow(x);
  const Tensor b = autocast_narrow(y);
  SORUS_CHECK(a.is_floating_point(), "vecdot: the operands must be floating-point, but are {}", a.dtype());
  check_same_dtype("vecdot", a, b);
  return a.dim() == 1 && a.sizes() == b.sizes() && (dim == 0 || dim == -1) ? dot(a, b) : sum(a * b, dim);
}

Tensor multi_dot(TensorList tensors) {
  SORUS_CHECK(tensors.size() >= 2, "multi_dot: at least 2 tensors are needed, but got {}", tensors.size());
  std::vector<Tensor> matrices(tensors.begin(), tensors.end());
  if (tensors.front().dim() == 1) matrices.front() = unsqueeze(tensors.front(), 0);
  if (tensors.back().dim() == 1) matrices.back() = unsqueeze(tensors.back(), 1);
  for (size_t i = 0; i < matrices.size(); ++i) {
    SORUS_CHECK(matrices[i].dim() == 2,
                "multi_dot: tensor {} has shape {}, but must be a matrix; only the first and the last may be vectors",
                i, tensors[i].sizes());
    SORUS_CHECK(i == 0 || matrices[i - 1].size(1) == matrices[i].size(0),
                "multi_dot: tensors {} and {} have shapes {} and {}, which cannot be multiplied", i - 1, i,
                tensors[i - 1].sizes(), tensors[i].sizes());
  }
  Tensor result = MatrixChain(std::move(matrices)).product(0, tensors.size() - 1);
  if (tensors.back().dim() == 1) result = squeeze(result, 1);
  return tensors.front().dim() == 1 ? squeeze(result, 0) : result;
}

Tensor matrix_power(const Tensor& input, int64_t n) {
  SORUS_CHECK(input.dim() >= 2 && input.size(-1) == input.size(-2),
              "matrix_power: the input must hold square matrices, but has shape {}", input.sizes());
  SORUS_CHECK(n != INT64_MIN, "matrix_power: the power {} is out of range", n);
  if (n < 0) return n == -1 ? inverse(input) : matrix_power(inverse(input), -n);
  if (n <= 1) {
    Tensor copy = clone(input, MemoryFormat::Contiguous);
    if (n == 0) copy_(copy, eye(input.size(-1), input.options()));
    return copy;
  }
  Tensor result;
  for (Tensor power = input;; power = matmul(power, power)) {
    if (n % 2 == 1) result = result.defined() ? matmul(result, power) : power;
    if ((n /= 2) == 0) return result;
  }
}

Tensor cdist(const Tensor& x1, const Tensor& x2, double p, CdistMode mode) {
  const Tensor a = autocast_wide(x1);
  const Tensor b = autocast_wide(x2);
  const Autocast off(std::nullopt);
  SORUS_CHECK(a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == b.size(-1),
              "cdist: the operands must have shapes [..., p, m] and [..., r, m], but have {} and {}", a.sizes(),
              b.sizes());
  SORUS_CHECK(a.is_floating_point(), "cdist: the operands must be floating-point, but are {}", a.dtype());
  check_same_dtype("cdist", a, b);
  SORUS_CHECK(p >= 0, "cdist: p must not be negative, but is {}", p);
  constexpr int64_t kManyPoints = 25;
  const bool is_large = std::max(a.size(-2), b.size(-2)) > kManyPoints;
  const bool by_product = p == 2 && (mode == CdistMode::Product || (mode == CdistMode::ProductIfLarge && is_large));
  if (by_product || a.size(-1) == 0) return euclidean_by_product(a, b);
  return contiguous(vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), p, -1));
}

namespace {

Tensor pdist(const Tensor& input, double p) {
  SORUS_CHECK(input.dim() == 2 && input.is_floating_point(),
              "pdist: expected a matrix of floats, but got {} of shape {}", input.dtype(), input.sizes());
  SORUS_CHECK(p >= 0, "pdist: p must not be negative, but is {}", p);
  const Tensor pairs = triu_indices(input.size(0), input.size(0), 1, {.device = input.device()});
  const Tensor differences = index_select(input, 0, select(pairs, 0, 0)) - index_select(input, 0, select(pairs, 0, 1));
  return input.size(1) == 0 ? sum(differences, 1) : vector_norm(differences, p, 1);
}

Tensor renorm(const Tensor& input, double p, int64_t dim, double maxnorm) {
  SORUS_CHECK(p > 0 && maxnorm >= 0 && input.dim() >= 2,
              "renorm: expected a positive p, a maxnorm from 0 up and two or more dimensions, but got {}, {} and {}", p,
              maxnorm, input.sizes());
  Shape others;
  for (int64_t other = 0; other < input.dim(); ++other) {
    if (other != wrap_dim("renorm", dim, input.dim())) others.push_back(other);
  }
  const Tensor norms = vector_norm(input, p, others, true);
  return contiguous(input * where(gt(norms, maxnorm), maxnorm / (clamp_min(norms, maxnorm) + 1e-7), 1));
}

/// The powers of each element from 0 up, along a new last dimension.
Tensor powers(const Tensor& x, std::optional<int64_t> count) {
  const Tensor column = unsqueeze(atleast_1d(x), -1);
  Shape sizes = column.sizes();
  const int64_t columns = count.value_or(column.size(-2));
  SORUS_CHECK(columns >= 0, "vander: N must not be negative, but is {}", columns);
  sizes.back() = std::max<int64_t>(columns - 1, 0);
  return constant_pad_nd(cumprod(expand(column, sizes), -1), {columns > 0 ? 1 : 0, 0}, 1);
}

const schema::Rows kRows = {
    {"pdist|nn.functional.pdist(input, p=2.0)", kFunction, pdist},
    {"renorm(input, p, dim, maxnorm)", kFunction | kMethod | kInPlace | kOut, renorm},
    {"linalg.vander(x, *, N=None)", kFunction, powers},
    {"vander(x, N=None, increasing=False)", kFunction,
     +[](const Tensor& x, std::optional<int64_t> count, bool increasing) {
       SORUS_CHECK(x.dim() == 1, "vander: expected a vector, but got shape {}", x.sizes());
       return increasing ? powers(x, count) : flip(powers(x, count), 1);
     }},
    {"outer|ger(input, vec2)", kFunction | kMethod | kOut, outer},
    {"addr(input, vec1, vec2, *, beta=1, alpha=1)", kFunction | kMethod | kInPlace | kOut, addr},
    {"kron(input, other)", kFunction | kMethod | kOut, kron},
    {"cross(input, other, dim=None)", kFunction | kMethod | kOut, cross},
    {"linalg.cross(input, other, *, dim=-1)", kFunction | kOut, cross},
    {"linalg.vecdot(x, y, *, dim=-1)", kFunction | kOut, vecdot},
    {"linalg.multi_dot(tensors)", kFunction | kOut, multi_dot},
    {"matrix_power(input, n)", kFunction | kMethod | kOut, matrix_power},
    {"linalg.matrix_power(input, n)", kFunction | kOut, matrix_power},
    {"cdist(x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary')", kFunction, cdist},
};

}  // namespace
}  // namespace sorus
