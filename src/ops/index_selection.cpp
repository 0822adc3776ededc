#include "ops/index_selection.h"

#include <cstring>
#include <limits>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "dispatch/quantized.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

using Tensors = SmallVector<Tensor, 6>;

/// `tensor` as the primitives take their table: the indexed dimensions, then the selection's.
Tensor as_table(const Tensor& tensor, const Selection& selection) {
  const Layout& layout = layout_of(tensor);
  Layout table{layout.dtype};
  const auto add = [&](int64_t size, int64_t stride) {
    table.sizes.push_back(size);
    table.strides.push_back(stride);
  };
  if (layout.dim() == 0) add(1, 1);
  for (int64_t dim = 0; dim < layout.dim(); ++dim) {
    if (selection.is_indexed(dim)) add(layout.sizes[dim], layout.strides[dim]);
  }
  for (size_t dim = 0; dim < selection.sizes.size(); ++dim) {
    const int64_t walked = selection.walks[dim];
    if (walked == Selection::kByIndex) {
      add(layout.numel() == 0 && selection.sizes[dim] == 0 ? 0 : 1, 0);  // an empty tensor has no element to repeat
    } else {
      add(selection.sizes[dim], layout.strides[walked]);
    }
  }
  return alias(tensor, std::move(table), impl(tensor).offset);
}

/// `first`, then the indices on `device`: those from a list are on the CPU, whatever they index.
Tensors operands(Tensor first, TensorList indices, Device device) {
  Tensors all;
  all.push_back(std::move(first));
  for (const Tensor& index : indices) all.push_back(index.device() == kCpu ? to(index, {.device = device}) : index);
  return all;
}

Tensors saved_indices(const Backward& back, size_t count) {
  Tensors indices;
  for (size_t i = 0; i < count; ++i) indices.push_back(back.saved(i));
  return indices;
}

void run_scatter(const Tensor& target, const Selection& selection, TensorList indices, const Operand& values,
                 Combine combine) {
  prim::IndexAttributes attributes = selection.attributes;
  attributes.combine = combine;
  run_into({.primitive = prim::scatter,
            .attributes = attributes,
            .inputs = operands(values.tensor(), indices, target.device()),
            .scalars = values.scalar()},
           as_table(target, selection));
}

Scalar identity(Combine combine, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (combine == Combine::Max) return is_floating_point(dtype) ? Scalar(-kInfinity) : Scalar(INT64_MIN);
  if (combine == Combine::Min) return is_floating_point(dtype) ? Scalar(kInfinity) : Scalar(INT64_MAX);
  return combine == Combine::Multiply ? 1 : 0;
}

/// Narrow dtypes are reduced in a wide copy, so that a sum is rounded once.
void run_reduction(const Tensor& target, const Selection& selection, TensorList indices, const Operand& values,
                   Combine combine, bool include_self) {
  const NoGrad no_grad;
  const DType dtype = compute_dtype(target.dtype());
  const Tensor wide = to(target, dtype);
  const Operand wide_values = values.is_tensor() ? Operand(preserve(to(values.tensor(), dtype), wide)) : values;
  Tensors kept;
  for (const Tensor& index : indices) kept.push_back(preserve(index, wide));
  if (!include_self) run_scatter(wide, selection, kept, identity(combine, dtype), Combine::Assign);
  run_scatter(wide, selection, kept, wide_values, combine);
  if (!wide.is_same(target)) copy_(target.detach(), wide);
}

/// The gradient of `scatter_selection_`. It saves the indices and, unless it is linear, the target before the write,
/// the values, and for extremes the target after it.
class ScatterGradient {
 public:
  ScatterGradient(Selection selection, size_t num_indices, Combine combine, bool include_self)
      : selection_(std::move(selection)),
        num_indices_(num_indices),
        combine_(combine),
        replaces_(combine == Combine::Assign || !include_self) {}

  void operator()(Backward& back) const {
    const Tensors indices = saved_indices(back, num_indices_);
    Tensor to_target = back.grad(), to_values;
    if (combine_ == Combine::Multiply) {
      std::tie(to_target, to_values) = of_product(back, indices);
    } else if (combine_ == Combine::Max || combine_ == Combine::Min) {
      std::tie(to_target, to_values) = of_extreme(back, indices);
    } else if (back.needs(1)) {
      to_values = gather_selection(back.grad(), selection_, indices);
    }
    if (back.needs(0)) back.set(0, replaces_ ? scatter(clone(to_target), indices, 0, Combine::Assign) : to_target);
    if (back.needs(1)) back.set(1, to_values);
  }

 private:
  Tensor scatter(const Tensor& target, TensorList indices, const Operand& values, Combine combine) const {
    return scatter_selection_(target, selection_, indices, values, combine);
  }

  /// A value's gradient is the product of the others at its element. Zeros cannot be divided out, so they are counted
  /// apart; where exactly one of the others is zero, that one stays in the product for the second gradient's sake.
  std::pair<Tensor, Tensor> of_product(const Backward& back, TensorList indices) const {
    const Tensor before = back.saved(num_indices_), values = back.saved(num_indices_ + 1);
    const Tensor start = replaces_ ? scatter(clone(before), indices, 1, Combine::Assign) : clone(before);
    const Tensor is_zero = eq(values, 0), nonzero = where(is_zero, 1, values);
    const auto sum_of_others = [&](const Tensor& terms) {
      return gather_selection(sum_into_selection(before.sizes(), selection_, indices, terms), selection_, indices) -
             terms;
    };
    const Tensor other_zeros = sum_of_others(to(is_zero, DType::Int64));
    const Tensor zero_factor = where(eq(other_zeros, 1), sum_of_others(where(is_zero, values, 0)), eq(other_zeros, 0));
    const Tensor product = back.grad() * scatter(start, indices, nonzero, Combine::Multiply);
    return {back.grad() * scatter(ones_like(before), indices, values, Combine::Multiply),
            gather_selection(product, selection_, indices) / nonzero * zero_factor};
  }

  /// Ties share equally. As in PyTorch, the target's old value counts among them even if it took no part.
  std::pair<Tensor, Tensor> of_extreme(const Backward& back, TensorList indices) const {
    const Tensor result = back.saved(num_indices_ + 2);
    const Tensor target_wins = eq(back.saved(num_indices_), result);
    const Tensor value_wins = eq(back.saved(num_indices_ + 1), gather_selection(result, selection_, indices));
    const Tensor share =
        back.grad() / scatter(to(target_wins, DType::Int64), indices, to(value_wins, DType::Int64), Combine::Add);
    return {share * target_wins, gather_selection(share, selection_, indices) * value_wins};
  }

  Selection selection_;
  size_t num_indices_;
  Combine combine_;
  bool replaces_;
};

/// Decodes only the rows that are looked up. Undefined if the selection is anything else.
Tensor gather_quantized_rows(const Tensor& input, const Selection& selection, TensorList indices) {
  const std::optional<QuantizedWindow> window = quantized_window(input);
  if (!window || window->transposed || window->columns != window->matrix.columns() || needs_grad(input) ||
      indices.size() != 1 || !selection.is_indexed(0) || selection.walks.empty() || selection.walks.back() != 1 ||
      selection.sizes.back() != window->columns || (indices[0].dim() > 0 && indices[0].size(-1) != 1)) {
    return {};
  }
  const Tensor codes = window->codes();
  Selection rows = selection;
  rows.sizes.back() = codes.size(1);
  const Tensor picked = gather_selection(codes, rows, indices);
  const Layout matrix = Layout::contiguous(picked.dtype(), {picked.numel() / codes.size(1), codes.size(1)});
  return decode_rows(window->matrix, alias(picked, matrix, 0));
}

}  // namespace

Selection::Selection(const char* op, BadIndex bad_index) : op(op) {
  std::memcpy(attributes.op, op, std::min(std::strlen(op), sizeof(attributes.op) - 1));
  attributes.wraps_negative = bad_index == BadIndex::WrapOrIndexError;
  attributes.raises_index_error = bad_index != BadIndex::Error;
}

Selection::Selection(const char* op, BadIndex bad_index, IntList sizes, int64_t dim) : Selection(op, bad_index) {
  mark_indexed(dim);
  for (int64_t d = 0; d < sizes.size(); ++d) add_dim(sizes[d], d == dim ? kByIndex : d);
}

Tensor with_trailing_dims(const Tensor& index, int64_t count) {
  if (count == 0) return index;
  Layout layout = layout_of(index);
  layout.sizes.resize(layout.sizes.size() + count, 1);
  layout.strides.resize(layout.sizes.size(), 1);
  return alias(index, std::move(layout), impl(index).offset);
}

Tensor gather_selection(const Tensor& input, const Selection& selection, TensorList indices, IntList strides) {
  checked_numel(selection.op, selection.sizes);
  const Layout layout{input.dtype(), selection.sizes,
                      strides.empty() ? contiguous_strides(selection.sizes) : Shape(strides)};
  if (quantized_matrix(input) && layout.is_contiguous()) {
    if (const Tensor rows = gather_quantized_rows(input, selection, indices); rows.defined())
      return alias(rows, layout, 0);
  }
  Tensor out = run_as({.primitive = prim::gather,
                       .attributes = selection.attributes,
                       .inputs = operands(as_table(input, selection), indices, input.device())},
                      layout, input.device());
  if (needs_grad(input)) {
    record("GatherBackward", input, out, indices, [selection, count = indices.size()](Backward& back) {
      back.set(0, sum_into_selection(back.sizes(0), selection, saved_indices(back, count), back.grad()));
    });
  }
  return out;
}

const Tensor& scatter_selection_(const Tensor& target, const Selection& selection, TensorList indices,
                                 const Operand& values, Combine combine, bool include_self) {
  if (values.is_tensor()) {
    SORUS_CHECK(values.tensor().dtype() == target.dtype(), "{}: the source is {}, but the destination is {}",
                selection.op, values.tensor().dtype(), target.dtype());
  } else {
    check_representable(selection.op, values.scalar(), target.dtype());
  }
  const bool records = begin_write(selection.op, target, values.tensor());
  Tensors saved;
  if (records) {
    saved.append(indices);
    if (combine != Combine::Assign && combine != Combine::Add) {
      saved.append({preserve(target, target), preserve(values.tensor(), target)});
      if (combine != Combine::Multiply) saved.push_back(target);
    }
  }
  if (combine == Combine::Assign) {
    run_scatter(target, selection, indices, values, combine);
  } else {
    run_reduction(target, selection, indices, values, combine, include_self);
  }
  if (records) {
    record("ScatterBackward", {target, values.tensor()}, target, saved,
           ScatterGradient(selection, indices.size(), combine, include_self));
  }
  return target;
}

Tensor sum_into_selection(IntList sizes, const Selection& selection, TensorList indices, const Tensor& values) {
  const Tensor wide = to(values, compute_dtype(values.dtype()));
  return scatter_selection_(new_zeros(wide, sizes), selection, indices, wide, Combine::Add);
}

}  // namespace sorus
