#include "sorus/ops/gamma.h"

#include <cfloat>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/gamma.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

using prim::GammaFunction;

/// The operands as the primitives take them.
std::vector<Tensor> packed(TensorList operands) {
  std::vector<Tensor> result = broadcast_tensors(operands);
  for (Tensor& operand : result) operand = contiguous(to(operand.detach(), DType::Float64));
  return result;
}

DType checked_dtype(const char* op, DType dtype) {
  SORUS_CHECK_AS(NotImplementedError, is_floating_point(dtype), "{}: not implemented for {}", op, dtype);
  return dtype;
}

Tensor evaluate(GammaFunction function, const Tensor& a, const Tensor& x) {
  return run_one(
      {.primitive = prim::incomplete_gamma, .attributes = prim::GammaAttributes{function}, .inputs = packed({a, x})});
}

Tensor tail(const char* op, GammaFunction function, const Tensor& a, const Tensor& x) {
  Tensor out = to(evaluate(function, a, x), checked_dtype(op, result_type(a, x)));
  if (needs_grad({a, x})) {
    record("IgammaBackward", {a, x}, {out}, {a, x}, [op, function](Backward& back) {
      SORUS_CHECK_AS(NotImplementedError, !back.needs(0), "{}: there is no derivative by the first operand", op);
      const Tensor shape = to(back.saved(0), DType::Float64), point = to(back.saved(1), DType::Float64);
      const Tensor density = exp(xlogy(shape - 1, point) - point - lgamma(shape));
      back.set(1, back.grad() * (function == GammaFunction::Lower ? density : -density));
    });
  }
  return out;
}

}  // namespace

Tensor igamma(const Tensor& a, const Tensor& x) { return tail("igamma", GammaFunction::Lower, a, x); }
Tensor igammac(const Tensor& a, const Tensor& x) { return tail("igammac", GammaFunction::Upper, a, x); }

Tensor standard_gamma(const Tensor& concentration, const Generator& generator) {
  const DType dtype = checked_dtype("standard_gamma", concentration.dtype());
  const double least = dtype == DType::Float64 ? DBL_MIN : dtype == DType::Float16 ? 0x1p-14 : FLT_MIN;
  const Tensor drawn =
      run_one({.primitive = prim::random_gamma, .inputs = packed(concentration), .generator = &generator});
  Tensor out = to(clamp_min(drawn, least), dtype);
  if (needs_grad(concentration)) {
    record("StandardGammaBackward", {concentration}, {out}, {concentration, out}, [](Backward& back) {
      const Tensor slopes = evaluate(GammaFunction::SampleSlope, back.saved(0), back.saved(1));
      if (Backward::higher_order()) {
        record("StandardGammaBackwardBackward", {back.saved(0)}, {slopes}, {},
               [](Backward&) { fail<NotImplementedError>("standard_gamma: there is no second derivative"); });
      }
      back.set(0, back.grad() * slopes);
    });
  }
  return out;
}

Tensor binomial(const Tensor& count, const Tensor& probability, const Generator& generator) {
  SORUS_CHECK_AS(ValueError, count.is_floating_point() && probability.is_floating_point(),
                 "binomial: expected floating-point operands, but got {} and {}", count.dtype(), probability.dtype());
  return to(
      run_one({.primitive = prim::random_binomial, .inputs = packed({count, probability}), .generator = &generator}),
      count.dtype());
}

namespace {

const schema::Rows kRows = {
    {"igamma|special.gammainc(input, other)", kFunction | kMethod | kInPlace | kOut, igamma},
    {"igammac|special.gammaincc(input, other)", kFunction | kMethod | kInPlace | kOut, igammac},
    {"_standard_gamma(input, generator=None)", kFunction, standard_gamma},
    {"binomial(count, prob, generator=None)", kFunction, binomial},
};

}  // namespace
}  // namespace sorus
