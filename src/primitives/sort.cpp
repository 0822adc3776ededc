#include "primitives/sort.h"

#include "core/check.h"
#include "core/element.h"
#include "primitives/inference.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

/// Infers values and indices that have `count` elements along `dim`, where the input must have `needed` or more.
void infer_selection(const char* op, Signature& signature, int64_t dim, int64_t count, int64_t needed) {
  const Layout& input = signature.inputs.at(0);
  Shape sizes = input.sizes;
  const int64_t length = sizes.empty() ? 1 : std::exchange(sizes[dim], count);
  SORUS_CHECK(needed <= length, "{}: dimension {} of shape {} has fewer than {} elements", op, dim, input.sizes,
              needed);
  infer_outputs(op, signature, {Layout::contiguous(input.dtype, sizes), Layout::contiguous(DType::Int64, sizes)});
}

void infer_sort(Signature& signature) {
  const auto [count, dim, descending, stable] = signature.attributes.as<SortAttributes>();
  if (count != SortAttributes::kAll) return infer_selection("sort", signature, dim, count, count);
  const Layout& input = signature.inputs.at(0);
  infer_outputs("sort", signature, {Layout::like(input, input.dtype), Layout::like(input, DType::Int64)});
}

void infer_order_statistic(Signature& signature) {
  const auto attributes = signature.attributes.as<OrderStatisticAttributes>();
  infer_selection("order_statistic", signature, attributes.dim, 1, attributes.rank + 1);
}

void infer_extreme(Signature& signature) {
  infer_selection("extreme", signature, signature.attributes.as<ExtremeAttributes>().dim, 1, 1);
}

void infer_search_sorted(Signature& signature) {
  const Layout& sequence = signature.inputs.at(0);
  const Layout& values = signature.inputs.at(1);
  SORUS_CHECK(sequence.dim() == 1 || (sequence.dim() > 1 && sequence.dim() == values.dim() &&
                                      IntList(sequence.sizes).drop_last(1) == IntList(values.sizes).drop_last(1)),
              "searchsorted: the sequence must have one dimension, or match the values in all but the last, but their "
              "shapes are {} and {}",
              sequence.sizes, values.sizes);
  check_packed("searchsorted", sequence, compute_dtype(values.dtype), sequence.numel());
  check_packed("searchsorted", values, sequence.dtype, values.numel());
  const DType dtype = signature.attributes.as<SearchAttributes>().dtype;
  SORUS_CHECK(dtype == DType::Int64 || sequence.sizes.back() < INT32_MAX,
              "searchsorted: positions among {} elements do not fit int32", sequence.sizes.back());
  infer_outputs("searchsorted", signature, {Layout::contiguous(dtype, values.sizes)});
}

}  // namespace

const Primitive sort = {"sort", 0, infer_sort};
const Primitive order_statistic = {"order_statistic", 0, infer_order_statistic};
const Primitive extreme = {"extreme", 0, infer_extreme, split_extreme};
const Primitive search_sorted = {"search_sorted", 0, infer_search_sorted};

}  // namespace sorus::prim
