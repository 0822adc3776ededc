// The `*_copy` ops: a view's values in a new contiguous tensor.
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

Tensor copied(const Tensor& view) { return clone(view, MemoryFormat::Contiguous); }

std::vector<Tensor> copied(std::vector<Tensor> views) {
  for (Tensor& view : views) view = copied(view);
  return views;
}

template <class Result, class... Args>
struct View {
  template <Result (*view)(const Tensor&, Args...)>
  static Result copy(const Tensor& input, Args... args) {
    return copied(view(input, args...));
  }
};

using Int = int64_t;
using OptionalInt = std::optional<int64_t>;
using Tensors = std::vector<Tensor>;

constexpr uint32_t kForms = kFunction | kOut;

const schema::Rows kRows = {
    {"alias_copy(input)", kForms, View<Tensor>::copy<alias>},
    {"as_strided_copy(input, size, stride, storage_offset=None)", kForms,
     View<Tensor, IntList, IntList, OptionalInt>::copy<as_strided>},
    {"diagonal_copy(input, offset=0, dim1=0, dim2=1)", kForms, View<Tensor, Int, Int, Int>::copy<diagonal>},
    {"expand_copy(input, size)", kForms, View<Tensor, IntList>::copy<expand>},
    {"narrow_copy(input, dim, start, length)", kForms | kMethod, View<Tensor, Int, Int, Int>::copy<narrow>},
    {"permute_copy(input, dims)", kForms, View<Tensor, IntList>::copy<permute>},
    {"select_copy(input, dim, index)", kForms, View<Tensor, Int, Int>::copy<select>},
    {"slice_copy(input, dim=0, start=None, end=None, step=1)", kForms,
     View<Tensor, Int, OptionalInt, OptionalInt, Int>::copy<slice>},
    {"split_copy(input, split_size, dim=0)", kFunction, View<Tensors, Int, Int>::copy<split>},
    {"split_with_sizes_copy(input, split_sizes, dim=0)", kFunction,
     View<Tensors, IntList, Int>::copy<split_with_sizes>},
    {"squeeze_copy(input)", kForms, View<Tensor>::copy<squeeze>},
    {"squeeze_copy(input, dim)", kForms, View<Tensor, IntList>::copy<squeeze>},
    {"t_copy(input)", kForms, View<Tensor>::copy<t>},
    {"transpose_copy(input, dim0, dim1)", kForms, View<Tensor, Int, Int>::copy<transpose>},
    {"unbind_copy(input, dim=0)", kFunction, View<Tensors, Int>::copy<unbind>},
    {"unfold_copy(input, dimension, size, step)", kForms, View<Tensor, Int, Int, Int>::copy<unfold>},
    {"unsqueeze_copy(input, dim)", kForms, View<Tensor, Int>::copy<unsqueeze>},
    {"view_copy(input, size)", kForms, View<Tensor, IntList>::copy<reshape>},
    {"view_copy(input, dtype)", kForms, View<Tensor, DType>::copy<view_dtype>},
};

}  // namespace
}  // namespace sorus
