#include "ops/reducing.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// Off the tape, so that the op's results are no views.
Tensor without_dim(const Tensor& tensor, int64_t dim) {
  Layout layout = layout_of(tensor);
  layout.sizes.erase(layout.sizes.begin() + dim);
  layout.strides.erase(layout.strides.begin() + dim);
  return alias(tensor, std::move(layout), 0);
}

}  // namespace

ReducedDims::ReducedDims(const char* op, const Tensor& input, IntList dims, bool keepdim)
    : rank_(input.dim()), keepdim_(keepdim) {
  for (const int64_t dim : wrap_dims(op, dims, rank_)) mask_ |= uint64_t{1} << dim;
  if (dims.empty()) mask_ = UINT64_MAX;
  const IntList sizes = input.sizes();
  for (int64_t d = 0; d < rank_; ++d) {
    if ((mask_ >> d & 1U) != 0) count_ = checked_mul(op, count_, sizes[d]);
  }
}

Shape ReducedDims::list() const {
  Shape dims;
  for (int64_t d = 0; d < rank_; ++d) {
    if ((mask_ >> d & 1U) != 0) dims.push_back(d);
  }
  return dims;
}

Tensor ReducedDims::fold(prim::Fold fold, const Tensor& input, DType dtype, const FoldOptions& options) const {
  const Scalar divisor = options.divisor.value_or(1);
  return run_one({.primitive = prim::reduce,
                  .attributes = prim::ReduceAttributes{mask_, fold, dtype, keepdim_, options.root},
                  .inputs = {input, options.centers},
                  .scalars = ListView<Scalar>(&divisor, options.divisor ? 1 : 0)});
}

Tensor ReducedDims::restore(const Tensor& result) const {
  if (keepdim_ || result.dim() == 0) return result;
  Shape sizes = result.sizes();
  for (const int64_t dim : list()) sizes.insert(sizes.begin() + dim, 1);
  return view(result, sizes);
}

void ReducedDims::record_mean(const Tensor& input, const Tensor& out) const {
  if (!needs_grad({input})) return;
  record("MeanBackward", {input}, {out}, {}, [dims = *this](Backward& back) {
    back.set(0, expand(dims.restore(back.grad() / dims.count()), back.sizes(0)));
  });
}

void ReducedDims::record_shared(const char* name, const Tensor& input, const Tensor& out) const {
  if (!needs_grad({input})) return;
  record(name, {input}, {out}, {input, out}, [dims = *this](Backward& back) {
    const Tensor x = back.saved(0);
    const Tensor chosen = logical_or(eq(x, dims.restore(back.saved(1))), isnan(x));
    const Tensor ties = dims.fold(prim::Fold::Sum, chosen, compute_dtype(x.dtype()));
    back.set(0, where(chosen, dims.restore(back.grad() / ties), 0));
  });
}

int64_t nonempty_dim(const char* op, const Tensor& input, int64_t dim) {
  dim = wrap_dim(op, dim, input.dim());
  SORUS_CHECK_AS(IndexError, length_along(input, dim) > 0, "{}: dimension {} of shape {} is empty", op, dim,
                 input.sizes());
  return dim;
}

DType accumulated_dtype(const Tensor& input, std::optional<DType> requested) {
  return requested.value_or(input.is_floating_point() ? input.dtype() : DType::Int64);
}

Tensor accumulated_input(const Tensor& input, DType dtype) {
  return dtype == compute_dtype(dtype) ? input : to(input, dtype);
}

std::pair<Tensor, Tensor> run_selection(const char* name, const Call& call, int64_t dim, bool keepdim) {
  const Tensor& input = call.inputs[0];
  Outputs outputs = run(call);
  const bool dropped = !keepdim && input.dim() > 0;
  if (dropped) {
    for (Tensor& output : outputs) output = without_dim(output, dim);
  }
  if (needs_grad({input})) {
    record(name, {input}, {outputs[0]}, {outputs[1]}, [dim, dropped](Backward& back) {
      const auto restore = [&](const Tensor& result) { return dropped ? unsqueeze(result, dim) : result; };
      const Tensor zeros = new_zeros(back.grad(), back.sizes(0));
      back.set(0, scatter_add_(zeros, dim, restore(back.saved(0)), restore(back.grad())));
    });
  }
  return {std::move(outputs[0]), std::move(outputs[1])};
}

Tensor raised_for_stability(const Tensor& divisor, double eps) {
  Tensor out = clamp_min(divisor.detach(), eps);
  if (needs_grad({divisor}))
    record("CloneBackward", {divisor}, {out}, {}, [](Backward& back) { back.set(0, back.grad()); });
  return out;
}

Tensor check_range(prim::Checked checked, const Tensor& values, Scalar low, Scalar high, const Tensor& used) {
  const Tensor passed = run_one({.primitive = prim::check_range,
                                 .attributes = prim::CheckRangeAttributes{checked},
                                 .inputs = {values},
                                 .scalars = {low, high}});
  return where(passed, used.defined() ? used : values, false);
}

}  // namespace sorus
