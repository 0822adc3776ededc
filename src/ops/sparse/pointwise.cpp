// Pointwise ops with a sparse operand.
#include <algorithm>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/recorder.h"
#include "ops/index_selection.h"
#include "ops/pointwise_op.h"
#include "ops/sparse/entries.h"
#include "ops/sparse/forms.h"
#include "ops/sparse/row_table.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/sparse.h"
#include "sorus/ops/view.h"

namespace sorus::sparsity {
namespace {

using pointwise::Argument;
using pointwise::Formula;
using pointwise::PointwiseOp;
using Arguments = ListView<Argument>;

bool holds_sparse(const Argument& argument) { return argument.tensor != nullptr && is_sparse(*argument.tensor); }

bool is_sum(Formula formula) {
  return formula == Formula::add || formula == Formula::sub || formula == Formula::add_with_alpha ||
         formula == Formula::sub_with_alpha;
}

/// The op on the same arguments, but for those of the first that are given anew.
Tensor apply_to(const PointwiseOp& op, Arguments arguments, TensorList replacements) {
  std::vector<Argument> changed(arguments.begin(), arguments.end());
  for (size_t index = 0; index < replacements.size(); ++index) {
    if (replacements[index].defined()) changed[index].tensor = &replacements[index];
  }
  return pointwise::apply(op, changed);
}

/// What a sum makes of the entries of its second operand, where the first has zeros like `first`.
Tensor as_second_term(const PointwiseOp& op, Arguments arguments, const Tensor& first, const Tensor& values) {
  return apply_to(op, arguments, {new_zeros(first, Shape(values.dim(), 1)), values});
}

void check_terms(const Tensor& a, const Tensor& b) {
  SORUS_CHECK(parts_of(a).form.table == parts_of(b).form.table,
              "HashEmbedding: a table's weight and gradient are its own; to tie two layers, use one module twice");
  SORUS_CHECK(
      a.sizes() == b.sizes() && sparse::sparse_dim(a) == sparse::sparse_dim(b),
      "add: sparse terms must have one shape and the same sparse dimensions, but have {} with {} and {} with {}",
      a.sizes(), sparse::sparse_dim(a), b.sizes(), sparse::sparse_dim(b));
}

/// COO, with the entries of `a` and then `values` at those of `b`.
Tensor joined(const Tensor& a, const Tensor& b, const Tensor& values) {
  return assemble(a.sizes(), {.table = parts_of(a).form.table}, cat({coordinates(a), coordinates(b)}, 1),
                  cat({entries_of(a), values}));
}

Tensor add_terms(const PointwiseOp& op, Arguments arguments) {
  SORUS_CHECK_AS(NotImplementedError, arguments[0].tensor && arguments[1].tensor,
                 "add: adding a number would fill a sparse tensor; call to_dense() first");
  const Tensor &a = *arguments[0].tensor, &b = *arguments[1].tensor;
  if (!is_sparse(a) || !is_sparse(b)) return apply_to(op, arguments, {to_dense(a, false), to_dense(b, false)});
  check_terms(a, b);
  if (has_same_pattern(a, b)) return with_entries(a, apply_to(op, arguments, {entries_of(a), entries_of(b)}));
  const Tensor all = joined(a, b, as_second_term(op, arguments, a, entries_of(b)));
  return in_format(is_coalesced(a) && is_coalesced(b) ? coalesce(all) : all, a.layout());
}

/// A product, or a quotient of a sparse tensor, which is operand `side`.
Tensor scale(const PointwiseOp& op, Arguments arguments, size_t side) {
  const Tensor &input = *arguments[side].tensor, *other = arguments[1 - side].tensor;
  SmallVector<Tensor, 2> replacements(2);
  replacements[side] = entries_of(input);
  if (other != nullptr && other->dim() > 0) {
    SORUS_CHECK(
        is_sparse(*other) ? other->sizes() == input.sizes() : is_broadcastable_to(other->sizes(), input.sizes()),
        "{}: a sparse tensor is not broadcast, and shape {} does not fit its shape {}", prim::info(op.formula).name,
        other->sizes(), input.sizes());
    replacements[1 - side] = sample(is_sparse(*other) ? *other : expand(*other, input.sizes()), input);
  }
  return with_entries(input, apply_to(op, arguments, replacements));
}

bool keeps_zero(const PointwiseOp& op, Arguments arguments) {
  const auto is_number = [](const Argument& argument) { return argument.tensor == nullptr; };
  if (!holds_sparse(arguments[0]) || !std::ranges::all_of(arguments.drop_first(1), is_number)) return false;
  const RecorderScope eager(nullptr);
  return !apply_to(op, arguments, zeros({1}, {.dtype = arguments[0].tensor->dtype(), .device = kCpu})).item<bool>();
}

/// The first entry at each place gets the sum of all there, and the others zero.
Tensor merged_entries(const Tensor& input) {
  const Groups groups = Groups::of_places(input);
  const Tensor firsts = index_select(groups.order, 0, index_select(groups.starts, 0, groups.of_entry));
  const Tensor sums = index_select(groups.sums(entries_of(input)), 0, groups.of_entry);
  return masked_fill(sums, with_trailing_dims(ne(firsts, arange(firsts.size(0), firsts.options())), sums.dim() - 1), 0);
}

/// With `keeps_pattern`, a map merges entries without dropping any, so that aliases can see its result.
Tensor result_of(const PointwiseOp& op, Arguments arguments, bool keeps_pattern) {
  if (is_sum(op.formula)) return add_terms(op, arguments);
  if (op.formula == Formula::mul) return scale(op, arguments, holds_sparse(arguments[0]) ? 0 : 1);
  if (op.formula == Formula::div && !holds_sparse(arguments[1])) return scale(op, arguments, 0);
  const char* const name = prim::info(op.formula).name;
  if (!keeps_zero(op, arguments)) fail_sparse(name);
  const Tensor& given = *arguments[0].tensor;
  const std::shared_ptr<RowTable>& table = parts_of(given).form.table;
  const bool is_linear = op.formula == Formula::neg;
  SORUS_CHECK_AS(
      NotImplementedError,
      !table || table->workers().empty() || is_linear || op.formula == Formula::isnan || op.formula == Formula::isinf,
      "{}: a sharded HashEmbedding's gradient is averaged only in the step, so it can only be scaled; clip it by its "
      "norm",
      name);
  const Tensor input = is_linear || keeps_pattern ? given : coalesce(given);
  return with_entries(
      input, apply_to(op, arguments, is_linear || is_coalesced(input) ? entries_of(input) : merged_entries(input)));
}

}  // namespace

Tensor apply(const PointwiseOp& op, Arguments arguments) { return result_of(op, arguments, false); }

const Tensor& apply_(const PointwiseOp& op, Arguments arguments) {
  const char* const name = prim::info(op.formula).name;
  const Tensor& target = *arguments[0].tensor;
  const auto fitting = [&](const Tensor& result) {
    SORUS_CHECK(can_cast(result.dtype(), target.dtype()),
                "{}: result type {} can't be cast to the desired output type {}", name, result.dtype(), target.dtype());
    return to(result, target.dtype());
  };
  if (is_sparse(target)) {
    const Tensor before = needs_grad(target) ? clone(target) : target;
    std::vector<Argument> changed(arguments.begin(), arguments.end());
    changed[0].tensor = &before;
    const Tensor result = result_of(op, changed, true);
    SORUS_CHECK(is_sparse(result), "{}: the result is dense, so a sparse tensor cannot take it in place", name);
    return copy_into(target, fitting(result));
  }
  if (!is_sum(op.formula)) return copy_(target, fitting(to_dense(apply_to(op, arguments, clone(target)))));
  const Tensor& term = *arguments[1].tensor;
  if (term.sizes() != target.sizes() || needs_grad(term) || parts_of(term).form.table)
    return copy_(target, fitting(add_terms(op, arguments)));
  std::vector<Index> indices;
  for (int64_t dim = 0; dim < sparse::sparse_dim(term); ++dim) indices.emplace_back(coordinates(term, dim));
  return index_put_(target, indices, fitting(as_second_term(op, arguments, target, entries_of(term))), true);
}

Tensor gradient_sum(const Tensor& a, const Tensor& b) {
  if (!is_sparse(b) || a.layout() != StorageFormat::SparseCoo || has_same_pattern(a, b)) return add(a, b);
  if (sparse::sparse_dim(a) != sparse::sparse_dim(b)) return add(to_dense(a), b);
  check_terms(a, b);
  return joined(a, b, entries_of(b));
}

}  // namespace sorus::sparsity
