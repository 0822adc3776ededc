// Largest and smallest elements.
#include "core/check.h"
#include "ops/reducing.h"
#include "ops/schema/row.h"
#include "primitives/sort.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

using prim::Fold;

Tensor fold_extreme(const char* op, Fold fold, const Tensor& input, IntList dims, bool keepdim) {
  const ReducedDims reduced(op, input, dims, keepdim);
  for (const int64_t dim : dims) nonempty_dim(op, input, dim);
  SORUS_CHECK(reduced.count() > 0, "{}: a tensor of shape {} has no elements; give a dimension that is not empty", op,
              input.sizes());
  Tensor out = reduced.fold(fold, input, input.dtype());
  reduced.record_shared(fold == Fold::Max ? "AmaxBackward" : "AminBackward", input, out);
  return out;
}

std::pair<Tensor, Tensor> find_extreme(const char* op, bool largest, const Tensor& input, int64_t dim, bool keepdim) {
  dim = nonempty_dim(op, input, dim);
  return run_selection(largest ? "MaxBackward" : "MinBackward",
                       {.primitive = prim::extreme,
                        .attributes = prim::ExtremeAttributes{static_cast<int32_t>(dim), largest},
                        .inputs = {input}},
                       dim, keepdim);
}

Tensor index_of_extreme(const char* op, bool largest, const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  SORUS_CHECK(input.dtype() != DType::Bool, "{}: bool is not supported; convert the input to an integer dtype", op);
  if (dim) return find_extreme(op, largest, input.detach(), *dim, keepdim).second;
  const Tensor index = find_extreme(op, largest, flatten(input.detach()), 0, false).second;
  return keepdim ? view(index, Shape(input.dim(), 1)) : index;
}

}  // namespace

Tensor amax(const Tensor& input, IntList dims, bool keepdim) {
  return fold_extreme("amax", Fold::Max, input, dims, keepdim);
}

Tensor amin(const Tensor& input, IntList dims, bool keepdim) {
  return fold_extreme("amin", Fold::Min, input, dims, keepdim);
}

std::pair<Tensor, Tensor> aminmax(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  return {fold_extreme("aminmax", Fold::Min, input, dim_list(dim), keepdim),
          fold_extreme("aminmax", Fold::Max, input, dim_list(dim), keepdim)};
}

Tensor max(const Tensor& input) { return fold_extreme("max", Fold::Max, input, {}, false); }
Tensor min(const Tensor& input) { return fold_extreme("min", Fold::Min, input, {}, false); }

std::pair<Tensor, Tensor> max(const Tensor& input, int64_t dim, bool keepdim) {
  return find_extreme("max", true, input, dim, keepdim);
}

std::pair<Tensor, Tensor> min(const Tensor& input, int64_t dim, bool keepdim) {
  return find_extreme("min", false, input, dim, keepdim);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  return index_of_extreme("argmax", true, input, dim, keepdim);
}

Tensor argmin(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  return index_of_extreme("argmin", false, input, dim, keepdim);
}

namespace {

constexpr uint32_t kForms = kFunction | kMethod | kOut;
using OfAll = Tensor (*)(const Tensor&);
using AlongDim = std::pair<Tensor, Tensor> (*)(const Tensor&, int64_t, bool);

const schema::Rows kRows = {
    {"amax(input, dim=None, keepdim=False)", kForms, amax},
    {"amin(input, dim=None, keepdim=False)", kForms, amin},
    {"aminmax(input, *, dim=None, keepdim=False) -> (min, max)", kForms, aminmax},
    {"max(input)", kForms, OfAll{max}},
    {"max(input, other)", kForms, +[](const Tensor& input, const Tensor& other) { return maximum(input, other); }},
    {"max(input, dim, keepdim=False) -> (values, indices)", kForms, AlongDim{max}},
    {"min(input)", kForms, OfAll{min}},
    {"min(input, other)", kForms, +[](const Tensor& input, const Tensor& other) { return minimum(input, other); }},
    {"min(input, dim, keepdim=False) -> (values, indices)", kForms, AlongDim{min}},
    {"argmax(input, dim=None, keepdim=False)", kForms, argmax},
    {"argmin(input, dim=None, keepdim=False)", kForms, argmin},
};

}  // namespace
}  // namespace sorus
