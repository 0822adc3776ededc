// Triangles and diagonals of matrices, and copies with one view replaced.
#include <algorithm>

#include "core/check.h"
#include "core/function_ref.h"
#include "core/layout.h"
#include "dispatch/exporter.h"
#include "ops/rearrange.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

enum class Triangle : uint8_t { Lower, Upper };

/// A matrix that is true outside the triangle.
Tensor outside(Triangle triangle, const Tensor& input, int64_t diagonal) {
  SORUS_CHECK(input.dim() >= 2, "{}: the input needs at least 2 dimensions, but its shape is {}",
              triangle == Triangle::Lower ? "tril" : "triu", input.sizes());
  if (input.numel() == 0) return new_zeros(input, {}, {.dtype = DType::Bool});
  const int64_t rows = input.size(-2), columns = input.size(-1);
  // An exported file serves other sizes too.
  const bool may_grow = active_exporter() != nullptr;
  constexpr int64_t kFar = int64_t{1} << 40;
  const int64_t first = may_grow ? std::clamp(diagonal, -kFar, kFar) : std::clamp(diagonal, -rows, columns);
  // float32 is the dtype that compares fastest, and it holds small positions exactly.
  const bool is_small = rows + columns < (1 << 24) && !may_grow;
  const TensorOptions options = {.dtype = is_small ? DType::Float32 : DType::Int64, .device = input.device()};
  const Tensor column = arange(columns, options), edge = unsqueeze(arange(first, first + rows, options), 1);
  return triangle == Triangle::Lower ? gt(column, edge) : lt(column, edge);
}

template <Triangle kTriangle>
const Tensor& keep_triangle_(const Tensor& target, int64_t diagonal) {
  return masked_fill_(target, outside(kTriangle, target, diagonal), false);
}

Tensor triangle_indices(const char* op, Triangle triangle, int64_t rows, int64_t columns, int64_t offset,
                        const TensorOptions& options) {
  checked_numel(op, {rows, columns});
  // Row r's triangle ends (lower) or starts (upper) at column r + shift, clamped to the matrix.
  const bool lower = triangle == Triangle::Lower;
  const int64_t shift = std::clamp(offset, -rows, columns) + (lower ? 1 : 0);
  const int64_t first_row = lower ? std::clamp<int64_t>(1 - shift, 0, rows) : 0;
  const int64_t end_row = columns == 0 ? first_row : lower ? rows : std::clamp<int64_t>(columns - shift, 0, rows);
  const Tensor row = arange(first_row, end_row, {.device = options.device});
  const Tensor edge = clamp(row + shift, 0, columns), lengths = lower ? edge : columns - edge;
  int64_t total = 0;
  for (int64_t r = first_row; r < end_row; ++r) {
    const int64_t at = std::clamp<int64_t>(r + shift, 0, columns);
    total += lower ? at : columns - at;
  }
  const Tensor owner = repeat_positions(lengths, total);
  // Each row's columns count up to its last: the edge, or the end of the matrix.
  const Tensor to_column = (lower ? Operand(edge) : Operand(columns)) - cumsum(lengths, 0);
  const Tensor column = arange(total, row.options()) + index_select(to_column, 0, owner);
  return to(stack({owner + first_row, column}), options.dtype.value_or(DType::Int64))
      .requires_grad_(options.requires_grad);
}

/// A copy of `input` in which `source` replaces what `part` views.
Tensor with_part_replaced(const char* op, const Tensor& input, const Tensor& source,
                          FunctionRef<Tensor(const Tensor&)> part) {
  Tensor out = clone(input);
  const Tensor target = part(out);
  SORUS_CHECK(target.sizes() == source.sizes(), "{}: the source has shape {}, but the part it replaces has shape {}",
              op, source.sizes(), target.sizes());
  copy_(target, source);
  return out;
}

}  // namespace

Tensor tril(const Tensor& input, int64_t diagonal) {
  return contiguous(masked_fill(input, outside(Triangle::Lower, input, diagonal), false));
}

Tensor triu(const Tensor& input, int64_t diagonal) {
  return contiguous(masked_fill(input, outside(Triangle::Upper, input, diagonal), false));
}

Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset, const TensorOptions& options) {
  return triangle_indices("tril_indices", Triangle::Lower, rows, columns, offset, options);
}

Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset, const TensorOptions& options) {
  return triangle_indices("triu_indices", Triangle::Upper, rows, columns, offset, options);
}

Tensor diag_embed(const Tensor& input, int64_t offset, int64_t dim1, int64_t dim2) {
  SORUS_CHECK_AS(IndexError, input.dim() > 0, "diag_embed: a 0-d tensor has no dimension to put on a diagonal");
  const Shape dims = wrap_dims("diag_embed", {dim1, dim2}, input.dim() + 1);
  const int64_t side =
      checked_add("diag_embed", input.size(-1), checked_mul("diag_embed", offset, offset < 0 ? -1 : 1));
  Shape sizes = input.sizes().drop_last(1);
  sizes.insert(sizes.begin() + std::min(dims[0], dims[1]), side);
  sizes.insert(sizes.begin() + std::max(dims[0], dims[1]), side);
  Tensor out = new_zeros(input, sizes);
  copy_(diagonal(out, offset, dim1, dim2), input);
  return out;
}

Tensor diag(const Tensor& input, int64_t diagonal) {
  SORUS_CHECK(input.dim() == 1 || input.dim() == 2, "diag: the input must be a vector or a matrix, but its shape is {}",
              input.sizes());
  return input.dim() == 1 ? diag_embed(input, diagonal) : clone(sorus::diagonal(input, diagonal));
}

Tensor diagflat(const Tensor& input, int64_t offset) { return diag_embed(flatten(input), offset); }

const Tensor& fill_diagonal_(const Tensor& target, Scalar value, bool wrap) {
  const IntList sizes = target.sizes();
  SORUS_CHECK(
      target.dim() == 2 || (target.dim() > 2 && std::count(sizes.begin(), sizes.end(), sizes[0]) == target.dim()),
      "fill_diagonal_: the input must be a matrix, or have more dimensions all of one size; its shape is {}", sizes);
  Tensor line = target;
  while (line.dim() > 1) line = diagonal(line);
  fill_(line, value);
  // In a tall matrix the diagonal can start again, one row after it has reached the last column.
  for (int64_t row = sizes[1] + 1; wrap && sizes[1] > 0 && row < sizes[0]; row += sizes[1] + 1) {
    fill_(diagonal(target, -row), value);
  }
  return target;
}

Tensor slice_scatter(const Tensor& input, const Tensor& source, int64_t dim, std::optional<int64_t> start,
                     std::optional<int64_t> end, int64_t step) {
  return with_part_replaced("slice_scatter", input, source,
                            [&](const Tensor& x) { return slice(x, dim, start, end, step); });
}

Tensor select_scatter(const Tensor& input, const Tensor& source, int64_t dim, int64_t index) {
  return with_part_replaced("select_scatter", input, source, [&](const Tensor& x) { return select(x, dim, index); });
}

Tensor diagonal_scatter(const Tensor& input, const Tensor& source, int64_t offset, int64_t dim1, int64_t dim2) {
  return with_part_replaced("diagonal_scatter", input, source,
                            [&](const Tensor& x) { return diagonal(x, offset, dim1, dim2); });
}

namespace {

constexpr uint32_t kBoth = kFunction | kMethod;

const schema::Rows kRows = {
    {"tril(input, diagonal=0)", kBoth | kOut, tril},
    {"triu(input, diagonal=0)", kBoth | kOut, triu},
    {"tril_(input, diagonal=0)", kMethod, keep_triangle_<Triangle::Lower>},
    {"triu_(input, diagonal=0)", kMethod, keep_triangle_<Triangle::Upper>},
    {"tril_indices(row, col, offset=0, **options)", kFunction, tril_indices},
    {"triu_indices(row, col, offset=0, **options)", kFunction, triu_indices},
    {"diag(input, diagonal=0)", kBoth | kOut, diag},
    {"diag_embed(input, offset=0, dim1=-2, dim2=-1)", kBoth, diag_embed},
    {"diagflat(input, offset=0)", kBoth, diagflat},
    {"fill_diagonal_(input, fill_value, wrap=False)", kMethod, fill_diagonal_},
    {"slice_scatter(input, src, dim=0, start=None, end=None, step=1)", kBoth, slice_scatter},
    {"select_scatter(input, src, dim, index)", kBoth, select_scatter},
    {"diagonal_scatter(input, src, offset=0, dim1=0, dim2=1)", kBoth, diagonal_scatter},
};

}  // namespace
}  // namespace sorus
