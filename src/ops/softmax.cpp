#include "sorus/ops/softmax.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/softmax.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"

namespace sorus {
namespace {

bool is_along_rows(const Tensor& input, int64_t dim) {
  for (int64_t d = dim + 1; d < input.dim(); ++d) {
    if (input.sizes()[d] != 1) return false;
  }
  return true;
}

Tensor decomposed_softmax(const Tensor& input, int64_t dim, bool is_log) {
  const NoGrad no_grad;
  const Tensor shifted = input - amax(input, dim, true);
  const Tensor powers = exp(shifted), total = sum(powers, dim, true);
  return is_log ? shifted - log(total) : powers / total;
}

Tensor decomposed_gradient(const Tensor& grad, const Tensor& out, int64_t dim, bool is_log) {
  return is_log ? grad - exp(out) * sum(grad, dim, true) : out * (grad - sum(grad * out, dim, true));
}

Tensor any_softmax(const char* op, const Tensor& input, int64_t dim, std::optional<DType> requested, bool is_log) {
  dim = wrap_dim(op, dim, input.dim());
  const DType dtype = requested.value_or(input.dtype());
  SORUS_CHECK_AS(NotImplementedError, is_floating_point(dtype), "{}: not implemented for {}", op, dtype);
  if (input.numel() == 0) return clone(to(input, dtype), MemoryFormat::Contiguous);

  const bool along_rows = is_along_rows(input, dim), has_kernel = dtype != DType::Float64;
  const Tensor x = contiguous(to(to(input, dtype), along_rows ? dtype : compute_dtype(dtype)));
  const prim::SoftmaxAttributes attributes = {static_cast<int32_t>(dim), is_log};
  const Tensor out = has_kernel ? run_one({.primitive = prim::softmax, .attributes = attributes, .inputs = {x}})
                                : decomposed_softmax(x, dim, is_log);
  if (needs_grad({x})) {
    const bool fused = has_kernel && along_rows;
    record(is_log ? "LogSoftmaxBackward" : "SoftmaxBackward", {x}, {out}, {out}, [=](Backward& back) {
      back.set(0, fused && !back.higher_order() ? run_one({.primitive = prim::softmax_backward,
                                                           .attributes = attributes,
                                                           .inputs = {contiguous(back.grad()), back.saved(0)}})
                                                : decomposed_gradient(back.grad(), back.saved(0), dim, is_log));
    });
  }
  return to(out, dtype);
}

}  // namespace

Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  return any_softmax("softmax", input, dim, dtype, false);
}

Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  return any_softmax("log_softmax", input, dim, dtype, true);
}

Tensor softmin(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  return any_softmax("softmin", -input, dim, dtype, false);
}

namespace {

/// `nn.functional` still guesses a dimension that is left out.
template <Tensor (*op)(const Tensor&, int64_t, std::optional<DType>)>
Tensor functional_row(const Tensor& input, std::optional<int64_t> dim, int64_t, std::optional<DType> dtype) {
  if (!dim) warn("softmax: the implicit choice of a dimension is deprecated; pass dim");
  return op(input, dim.value_or(input.dim() <= 1 || input.dim() == 3 ? 0 : 1), dtype);
}

const schema::Rows kRows = {
    {"softmax(input, dim, dtype=None)", kFunction | kMethod | kOut, softmax},
    {"log_softmax(input, dim, dtype=None)", kFunction | kMethod | kOut, log_softmax},
    {"special.softmax(input, dim, dtype=None)", kFunction, softmax},
    {"special.log_softmax(input, dim, *, dtype=None)", kFunction, log_softmax},
    {"nn.functional.softmax(input, dim=None, _stacklevel=3, dtype=None)", kFunction, functional_row<softmax>},
    {"nn.functional.log_softmax(input, dim=None, _stacklevel=3, dtype=None)", kFunction, functional_row<log_softmax>},
    {"nn.functional.softmin(input, dim=None, _stacklevel=3, dtype=None)", kFunction, functional_row<softmin>},
};

}  // namespace
}  // namespace sorus
