// Ops that look for values. The sizes of most of their results depend on what they find.
#include <algorithm>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "ops/index_selection.h"
#include "ops/schema/tensor_or_tuple.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/sort.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

void check_has_values(const char* op, const Tensor& tensor) {
  SORUS_CHECK_AS(NotImplementedError, !tensor.is_meta(),
                 "{}: the size of the result depends on values, and a meta tensor has none", op);
}

/// Where a vector is not zero.
Tensor true_positions(const Tensor& vector) { return select(nonzero(vector), 1, 0); }

/// The order that sorts the rows of a matrix as words: stable sorts, from the last column to the first.
Tensor lexical_order(const Tensor& rows) {
  Tensor order = argsort(select(rows, 1, -1));
  for (int64_t column = rows.size(1) - 1; column-- > 0;) {
    order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order)));
  }
  return order;
}

/// Keeps the first of each run of equal slices along dimension 0, of which there is at least one.
UniqueResult collapse_runs(const Tensor& slices) {
  const int64_t count = slices.size(0);
  const Tensor rows = reshape(slices, {count, -1});
  const Tensor differs = ne(slice(rows, 0, 1), slice(rows, 0, 0, count - 1));
  const Tensor changes = rows.size(1) == 1 ? select(differs, 1, 0) : any(differs, 1);
  const Tensor starts = true_positions(constant_pad_nd(changes, {1, 0}, true));
  return {.values = index_select(slices, 0, starts),
          .inverse = constant_pad_nd(cumsum(changes, 0), {1, 0}),
          .counts = constant_pad_nd(slice(starts, 0, 1), {0, 1}, count) - starts};
}

UniqueResult find_unique(const char* op, const Tensor& input, std::optional<int64_t> dim, bool sorts) {
  check_has_values(op, input);
  SORUS_CHECK_AS(IndexError, !dim || input.dim() > 0, "{}: a 0-d tensor has no dimension {}", op, *dim);
  const Tensor slices = dim ? movedim(input.detach(), wrap_dim(op, *dim, input.dim()), 0) : flatten(input.detach());
  SORUS_CHECK(checked_numel(op, slices.sizes().drop_first(1)) > 0,
              "{}: the slices of shape {} along dimension {} are empty", op, input.sizes(), *dim);
  UniqueResult result;
  if (slices.size(0) == 0) {
    result = {clone(slices), new_empty(input, 0, {.dtype = DType::Int64}),
              new_empty(input, 0, {.dtype = DType::Int64})};
  } else if (sorts) {
    const Tensor order = lexical_order(reshape(slices, {slices.size(0), -1}));
    result = collapse_runs(index_select(slices, 0, order));
    result.inverse = index_copy_(empty_like(order), 0, order, result.inverse);
  } else {
    result = collapse_runs(slices);
  }
  if (dim) {
    result.values = movedim(result.values, 0, *dim);
  } else {
    result.inverse = view(result.inverse, input.sizes());
  }
  if (needs_grad(input)) {
    record("UniqueBackward", input, result.values, {},
           [op](Backward&) { fail<NotImplementedError>("{}: it has no gradient; detach() the input", {op}); });
  }
  return result;
}

}  // namespace

Tensor nonzero(const Tensor& input) {
  check_has_values("nonzero", input);
  const Tensor mask = contiguous(to(input.detach(), DType::Bool));
  const int64_t count = read_item("nonzero", count_nonzero(mask)).to_int();
  // By columns, as in PyTorch, so that each makes a contiguous index.
  const Layout layout{DType::Int64, {count, input.dim()}, {1, count}};
  return run_as({.primitive = prim::nonzero, .inputs = mask}, layout, input.device());
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  SORUS_CHECK(mask.dtype() == DType::Bool, "masked_select: the mask must be bool, but it is {}", mask.dtype());
  check_has_values("masked_select", mask);
  const Shape sizes = broadcast_sizes("masked_select", input.sizes(), mask.sizes());
  return index_select(flatten(expand(input, sizes)), 0, true_positions(flatten(expand(mask, sizes))));
}

Tensor bincount(const Tensor& input, const Tensor& weights, int64_t minlength) {
  SORUS_CHECK(input.dim() == 1, "bincount: the input must be a vector, but its shape is {}", input.sizes());
  SORUS_CHECK(minlength >= 0, "bincount: minlength must not be negative, but it is {}", minlength);
  check_has_values("bincount", input);
  if (input.numel() == 0) return new_zeros(input, minlength, {.dtype = DType::Int64});
  SORUS_CHECK_AS(NotImplementedError, !input.is_floating_point() && input.dtype() != DType::Bool,
                 "bincount: the input must hold integers, but it is {}", input.dtype());
  SORUS_CHECK(!weights.defined() || weights.sizes() == input.sizes(),
              "bincount: the weights have shape {}, but the input has shape {}", weights.sizes(), input.sizes());
  const Tensor values = !weights.defined()                  ? new_ones(input, {}, {.dtype = DType::Int64})
                        : weights.dtype() == DType::Float32 ? weights
                                                            : to(weights, DType::Float64);
  const int64_t bins =
      std::max({checked_add("bincount", read_item("bincount", max(input)).to_int(), 1), minlength, int64_t{1}});
  return sum_into_selection(bins, Selection("bincount", BadIndex::Error, input.sizes(), 0), to(input, DType::Int64),
                            values);
}

UniqueResult unique(const Tensor& input, std::optional<int64_t> dim) { return find_unique("unique", input, dim, true); }

UniqueResult unique_consecutive(const Tensor& input, std::optional<int64_t> dim) {
  return find_unique("unique_consecutive", input, dim, false);
}

Tensor isin(const Operand& elements, const Operand& test_elements, bool invert) {
  SORUS_CHECK_AS(TypeError, elements.is_tensor() || test_elements.is_tensor(), "isin: one argument must be a tensor");
  Tensor found;
  if (!elements.is_tensor()) {
    found = any(eq(elements, test_elements));
  } else if (!test_elements.is_tensor()) {
    found = eq(elements, test_elements);
  } else if (test_elements.tensor().numel() == 0) {
    found = zeros_like(elements.tensor(), {.dtype = DType::Bool});
  } else {
    const DType dtype = result_type(elements, test_elements);
    const Tensor wanted = to(elements.tensor().detach(), dtype);
    const Tensor sorted = sort(flatten(to(test_elements.tensor().detach(), dtype))).first;
    found = eq(take(sorted, clamp_max(searchsorted(sorted, wanted), sorted.numel() - 1)), wanted);
  }
  return contiguous(invert ? logical_not(found) : found);
}

namespace {

using schema::TensorOrTuple;

TensorOrTuple as_asked(const UniqueResult& result, bool inverse, bool counts) {
  if (!inverse && !counts) return {result.values};
  std::vector<Tensor> tensors = {result.values};
  if (inverse) tensors.push_back(result.inverse);
  if (counts) tensors.push_back(result.counts);
  return {tensors};
}

constexpr uint32_t kBoth = kFunction | kMethod;

const schema::Rows kRows = {
    {"nonzero(input, *, as_tuple=False)", kBoth | kOut,
     +[](const Tensor& input, bool as_tuple) {
       return as_tuple ? TensorOrTuple{unbind(nonzero(atleast_1d(input)), 1)} : TensorOrTuple{nonzero(input)};
     }},
    {"argwhere(input)", kBoth, nonzero},
    {"masked_select(input, mask)", kBoth | kOut, masked_select},
    {"bincount(input, weights=None, minlength=0)", kBoth, bincount},
    // Sorted values are also right for `sorted=False`, which allows any order.
    {"unique(input, sorted=True, return_inverse=False, return_counts=False, dim=None)", kBoth,
     +[](const Tensor& input, bool, bool inverse, bool counts, std::optional<int64_t> dim) {
       return as_asked(unique(input, dim), inverse, counts);
     }},
    {"unique_consecutive(input, return_inverse=False, return_counts=False, dim=None)", kBoth,
     +[](const Tensor& input, bool inverse, bool counts, std::optional<int64_t> dim) {
       return as_asked(unique_consecutive(input, dim), inverse, counts);
     }},
    // `assume_unique` is only a hint.
    {"isin(elements, test_elements, *, assume_unique=False, invert=False)", kFunction | kOut,
     +[](const Operand& elements, const Operand& tests, bool, bool invert) { return isin(elements, tests, invert); }},
};

}  // namespace
}  // namespace sorus
