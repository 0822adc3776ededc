// Basic and advanced indexing. Integers, slices and new axes first make a view; tensors then pick from that view.
#include <algorithm>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "dispatch/recorder.h"
#include "ops/index_selection.h"
#include "ops/schema/row.h"
#include "ops/sparse/forms.h"
#include "ops/subview.h"
#include "primitives/pointwise.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

using Kind = Index::Kind;

/// A tensor of positions in dimension `dim`, or a mask over the dimensions from `dim` on.
struct Pick {
  int64_t dim;
  Tensor tensor;
};
using Picks = SmallVector<Pick, 4>;

bool is_mask(const Tensor& tensor) { return tensor.dtype() == DType::Bool || tensor.dtype() == DType::UInt8; }

int64_t dims_consumed(const char* op, const Index& item) {
  if (item.kind() != Kind::Tensor) return item.kind() == Kind::Integer || item.kind() == Kind::Slice ? 1 : 0;
  const Tensor& tensor = item.tensor();
  if (is_mask(tensor)) return tensor.dim();
  const bool is_position = tensor.dim() == 0 && !tensor.is_floating_point();
  SORUS_CHECK_AS(IndexError, is_position || tensor.dtype() == DType::Int64 || tensor.dtype() == DType::Int32,
                 "{}: a tensor used as an index must be int64, int32, uint8 or bool, but it is {}", op, tensor.dtype());
  return 1;
}

int64_t dims_left_over(const char* op, const Tensor& input, IndexList items) {
  int64_t consumed = 0;
  for (const Index& item : items) consumed += dims_consumed(op, item);
  SORUS_CHECK_AS(IndexError, consumed <= input.dim(), "{}: too many indices ({}) for a tensor of shape {}", op,
                 consumed, input.sizes());
  return input.dim() - consumed;
}

bool changes_view(const Index& item) {
  if (item.kind() == Kind::Slice) return item.slice().start || item.slice().stop || item.slice().step != 1;
  return item.kind() == Kind::Tensor ? item.tensor().dim() == 0 : item.kind() != Kind::Ellipsis;
}

int64_t read_position(const Tensor& position) {
  return position.is_meta() ? 0 : read_item("a subscript with a 0-d tensor", position).to_int();
}

/// Narrows `subview` by the basic items, and lists the others in `picks`.
void apply_items(const char* op, IndexList items, int64_t left_over, Device device, Subview& subview, Picks& picks,
                 bool picks_positions) {
  picks.clear();
  int64_t dim = 0, source_dim = 0;
  for (const Index& item : items) {
    const Tensor& tensor = item.tensor();
    switch (item.kind()) {
      case Kind::Integer: subview.select(op, dim, item.integer(), source_dim++); break;
      case Kind::Slice: {
        const Slice& range = item.slice();
        SORUS_CHECK_AS(ValueError, range.step > 0, "{}: a slice's step must be positive, but it is {}; flip reverses",
                       op, range.step);
        subview.slice(dim++, range.start, range.stop, range.step);
        ++source_dim;
        break;
      }
      case Kind::Ellipsis:
        source_dim += left_over;
        dim += std::exchange(left_over, 0);
        break;
      case Kind::NewAxis: subview.unsqueeze(dim++); break;
      case Kind::Bool:
        subview.unsqueeze(dim);
        picks.push_back({dim++, zeros(item.integer(), {.dtype = DType::Int64, .device = device})});
        break;
      case Kind::Tensor:
        if (tensor.dim() > 0) {
          const int64_t count = dims_consumed(op, item);
          picks.push_back({dim, tensor});
          dim += count;
          source_dim += count;
        } else if (is_mask(tensor)) {
          subview.unsqueeze(dim);
          picks.push_back({dim++, unsqueeze(tensor, 0)});
        } else if (picks_positions) {
          picks.push_back({dim++, to(tensor, DType::Int64)});
          ++source_dim;
        } else {  // It counts as an integer, so the result is a view, and which one depends on the value.
          subview.select(op, dim, read_position(tensor), source_dim++);
        }
        break;
    }
  }
}

/// The view that the basic items make: `input` itself if they leave it as it is. With `picks_positions`, a 0-d
/// tensor of integers is not among them.
Tensor basic_view(const char* op, const Tensor& input, IndexList items, Picks& picks, bool picks_positions = false) {
  const int64_t left_over = dims_left_over(op, input, items);
  const auto narrow = [&](Subview& subview) {
    apply_items(op, items, left_over, input.device(), subview, picks, picks_positions);
  };
  if (std::any_of(items.begin(), items.end(), changes_view)) {
    return make_subview(items.back().kind() == Kind::Integer ? "SelectBackward" : "SliceBackward", input, narrow);
  }
  Subview whole = Subview::of(input);
  narrow(whole);
  return input;
}

void check_mask(const char* op, const Tensor& input, const Pick& pick) {
  SORUS_CHECK_AS(IndexError, input.sizes().drop_first(pick.dim).first(pick.tensor.dim()) == pick.tensor.sizes(),
                 "{}: a mask of shape {} does not match the indexed shape {} from dimension {} on", op,
                 pick.tensor.sizes(), input.sizes(), pick.dim);
}

struct Advanced {
  Selection selection;
  SmallVector<Tensor, 4> indices = {};
};

Shape broadcast_indices(const char* op, TensorList indices) {
  Shape sizes = indices[0].sizes();
  for (const Tensor& index : indices.drop_first(1)) {
    try {
      sizes = broadcast_sizes(op, sizes, index.sizes());
    } catch (const Error&) {
      fail<IndexError>("{}: index tensors of shapes {} and {} cannot be broadcast together",
                       {op, sizes, index.sizes()});
    }
  }
  return sizes;
}

/// The indices' shape takes the place of the dimensions that they index, or comes first if those are not neighbours.
Advanced select_advanced(const char* op, const Tensor& input, const Picks& picks) {
  Advanced result{Selection(op, BadIndex::WrapOrIndexError)};
  auto& [selection, indices] = result;
  int64_t end = 0;
  for (const Pick& pick : picks) {
    end = pick.dim;
    if (is_mask(pick.tensor)) check_mask(op, input, pick);
    for (const Tensor& index : is_mask(pick.tensor) ? unbind(nonzero(pick.tensor), 1) : std::vector{pick.tensor}) {
      selection.mark_indexed(end++);
      indices.push_back(index);
    }
  }
  const Shape picked = broadcast_indices(op, indices);
  const int64_t place = end - picks[0].dim == indices.size() ? picks[0].dim : 0;
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    if (dim == place) {
      for (const int64_t size : picked) selection.add_dim(size);
    }
    if (!selection.is_indexed(dim)) selection.add_dim(input.sizes()[dim], dim);
  }
  const auto trailing = static_cast<int64_t>(selection.sizes.size() - picked.size()) - place;
  for (Tensor& index : indices) index = with_trailing_dims(index, trailing);
  return result;
}

/// The dimensions lie in memory in the order that they have in `input` and in the indices.
Shape result_strides(const Tensor& input, const Advanced& advanced) {
  const Selection& selection = advanced.selection;
  checked_numel("index", selection.sizes);
  SmallVector<Layout, 4> models(1, Layout{input.dtype(), selection.sizes});
  for (const int64_t dim : selection.walks)
    models[0].strides.push_back(dim == Selection::kByIndex ? 0 : input.stride(dim));
  for (const Tensor& index : advanced.indices) models.push_back(layout_of(index));
  return prim::result_strides(models, selection.sizes);
}

/// Assignment, unlike broadcasting, drops leading dimensions of size 1. A number too large for a float is infinite.
Operand assignable(const Operand& values, const Tensor& target, int64_t rank) {
  if (!values.is_tensor()) {
    if (!target.is_floating_point()) return values;
    alignas(8) char element[8];
    store_element(element, target.dtype(), values.scalar());
    return load_element(element, target.dtype());
  }
  Tensor tensor = values.tensor();
  while (tensor.dim() > rank && tensor.size(0) == 1) tensor = squeeze(tensor, 0);
  return tensor;
}

void put_advanced(const Tensor& target, const Picks& picks, const Operand& values, bool accumulate) {
  const char* op = "index_put";
  const Pick& first = picks[0];
  const bool is_one_value = !values.is_tensor() || values.tensor().numel() == 1;
  if (picks.size() == 1 && is_mask(first.tensor) && is_one_value && !accumulate) {  // This needs no count of the mask.
    check_mask(op, target, first);
    const Tensor mask = to(preserve(first.tensor, target), {.dtype = DType::Bool, .device = target.device()});
    const Operand value = assignable(values, target, 0);
    masked_fill_(target, with_trailing_dims(mask, target.dim() - first.dim - mask.dim()),
                 value.is_tensor() ? preserve(value.tensor(), target) : value);
    return;
  }
  if (picks.size() == 1 && is_mask(first.tensor) && !accumulate && active_recorder() != nullptr) {
    // Nor does one row for all places. It touches every element, so it pays only in a plan.
    const int64_t trailing = target.dim() - first.dim - first.tensor.dim();
    const Tensor& row = values.tensor();
    if (row.dtype() == target.dtype() && is_broadcastable_to(row.sizes(), target.sizes().last(trailing))) {
      check_mask(op, target, first);
      const Tensor mask = to(first.tensor, {.dtype = DType::Bool, .device = target.device()}, true);
      copy_(target, where(with_trailing_dims(mask, trailing), row, target));
      return;
    }
  }
  const Advanced advanced = select_advanced(op, target, picks);
  Operand fitted = assignable(values, target, static_cast<int64_t>(advanced.selection.sizes.size()));
  if (fitted.is_tensor() && fitted.tensor().dim() == 0) fitted = to(fitted.tensor(), {.device = target.device()});
  scatter_selection_(target, advanced.selection, advanced.indices, fitted, accumulate ? Combine::Add : Combine::Assign);
}

/// Whether some items are 0-d tensors of integers, and all others are basic.
bool has_only_positions(IndexList items) {
  bool has_one = false;
  for (const Index& item : items) {
    if (item.kind() == Kind::Bool) return false;
    if (item.kind() != Kind::Tensor) continue;
    if (item.tensor().dim() > 0 || is_mask(item.tensor())) return false;
    has_one = true;
  }
  return has_one;
}

/// What assignment to a view does, but without reading the positions on the host.
void put_at_positions(const Tensor& target, IndexList items, const Operand& values) {
  Picks picks;
  const Tensor view = basic_view("index_put", target, items, picks, true);
  if (!values.is_tensor()) return put_advanced(view, picks, values, false);
  put_advanced(view, picks, to(values.tensor(), {.dtype = target.dtype()}, true), false);
}

}  // namespace

Tensor index(const Tensor& input, IndexList indices) {
  if (is_sparse(input) && !indices.empty() && indices[0].kind() == Index::Kind::Integer) {
    const Tensor picked = select(input, 0, indices[0].integer());
    return indices.size() == 1 ? picked : index(picked, indices.drop_first(1));
  }
  const Recorder* const recorder = active_recorder();
  const bool picks_positions = recorder != nullptr && recorder->is_sealed(input) && has_only_positions(indices);
  Picks picks;
  Tensor view = basic_view("index", input, indices, picks, picks_positions);
  if (picks.empty()) return view.is_same(input) ? alias(input) : std::move(view);
  const Advanced advanced = select_advanced("index", view, picks);
  Tensor result = gather_selection(view, advanced.selection, advanced.indices, result_strides(view, advanced));
  // A write to it would have been one to the input.
  if (picks_positions) impl(result).storage->read_only = true;
  return result;
}

const Tensor& index_put_(const Tensor& target, IndexList indices, const Operand& values, bool accumulate) {
  if (active_recorder() != nullptr && !accumulate && has_only_positions(indices)) {
    put_at_positions(target, indices, values);
    return target;
  }
  Picks picks;
  const Tensor view = basic_view("index_put", target, indices, picks);
  if (!picks.empty()) {
    put_advanced(view, picks, values, accumulate);
    return target;
  }
  const Operand fitted = assignable(values, view, view.dim());
  if (accumulate) {
    add_(view, fitted);
  } else if (fitted.is_tensor()) {
    copy_(view, fitted.tensor());
  } else {
    fill_(view, fitted);
  }
  return target;
}

Tensor index_put(const Tensor& input, IndexList indices, const Operand& values, bool accumulate) {
  return index_put_(clone(input), indices, values, accumulate);
}

namespace {

/// Python's `index_put_`. Unlike a subscript, it does not read a 0-d index on the host.
const Tensor& put_tensors_(const Tensor& target, TensorList indices, const Tensor& values, bool accumulate) {
  SmallVector<Index, 4> items;
  for (const Tensor& index : indices) items.push_back(is_mask(index) ? index : atleast_1d(index));
  return index_put_(target, items, values, accumulate);
}

const schema::Rows kRows = {
    {"index_put_(input, indices, values, accumulate=False)", kFunction | kMethod, put_tensors_},
    {"index_put(input, indices, values, accumulate=False)", kFunction | kMethod,
     +[](const Tensor& input, TensorList indices, const Tensor& values, bool accumulate) {
       return put_tensors_(clone(input), indices, values, accumulate);
     }},
};

}  // namespace
}  // namespace sorus
