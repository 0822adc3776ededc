// Pointwise ops whose result is one of their operands.
#include <limits>

#include "core/check.h"
#include "core/element.h"
#include "ops/pointwise_op.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/view.h"

namespace sorus {

using namespace pointwise;

namespace {

/// The gradient where `condition` holds, or where it does not.
Tensor only(At p, const Tensor& condition) { return where(condition, p.grad, 0); }
Tensor except(At p, const Tensor& condition) { return where(condition, 0, p.grad); }
/// Operands that tie share the gradient.
Tensor shared_unless(At p, const Tensor& loses) { return where(loses, 0, where(eq(p.a, p.b), p.grad / 2, p.grad)); }
Tensor or_second_is_nan(At p, const Tensor& wins) { return logical_or(wins, isnan(tensor_like(p.b, p.grad))); }

constexpr PointwiseOp kWhere = {
    Formula::where,
    "WhereBackward",
    {{}, {kA, [](At p) { return only(p, p.x); }}, {kA, [](At p) { return except(p, p.x); }}}};
constexpr PointwiseOp kMaskedFill = {Formula::masked_fill,
                                     "MaskedFillBackward",
                                     {{kB, [](At p) { return masked_fill(p.grad, p.b.tensor(), 0); }},
                                      {},
                                      {kB, [](At p) { return only(p, p.b.tensor()); }}}};
constexpr PointwiseOp kMaximum = {Formula::maximum,
                                  "MaximumBackward",
                                  {{kA | kB, [](At p) { return shared_unless(p, lt(p.a, p.b)); }},
                                   {kA | kB, [](At p) { return shared_unless(p, gt(p.a, p.b)); }}}};
constexpr PointwiseOp kMinimum = {
    Formula::minimum, "MinimumBackward", {kMaximum.derivatives[1], kMaximum.derivatives[0]}};
constexpr PointwiseOp kFmax = {Formula::fmax,
                               "FmaxBackward",
                               {{kA | kB, [](At p) { return only(p, or_second_is_nan(p, ge(p.a, p.b))); }},
                                {kA | kB, [](At p) { return except(p, or_second_is_nan(p, ge(p.a, p.b))); }}}};
constexpr PointwiseOp kFmin = {Formula::fmin,
                               "FminBackward",
                               {{kA | kB, [](At p) { return only(p, or_second_is_nan(p, le(p.a, p.b))); }},
                                {kA | kB, [](At p) { return except(p, or_second_is_nan(p, le(p.a, p.b))); }}}};
constexpr PointwiseOp kClampMin = {
    Formula::maximum,
    "ClampMinBackward",
    {{kA | kB, [](At p) { return only(p, ge(p.a, p.b)); }}, {kA | kB, [](At p) { return only(p, lt(p.a, p.b)); }}}};
constexpr PointwiseOp kClampMax = {
    Formula::minimum,
    "ClampMaxBackward",
    {{kA | kB, [](At p) { return only(p, le(p.a, p.b)); }}, {kA | kB, [](At p) { return only(p, gt(p.a, p.b)); }}}};
constexpr PointwiseOp kClamp = {Formula::clamp,
                                "ClampBackward",
                                {{kA | kB | kC, [](At p) { return only(p, logical_and(ge(p.a, p.b), le(p.a, p.c))); }},
                                 {kA | kB | kC, [](At p) { return only(p, logical_and(lt(p.a, p.b), lt(p.b, p.c))); }},
                                 {kA | kB | kC, [](At p) { return only(p, logical_or(gt(p.a, p.c), lt(p.c, p.b))); }}}};
constexpr PointwiseOp kNanToNum = {
    Formula::nan_to_num, "NanToNumBackward", {{kA, [](At p) { return p.grad * isfinite(p.x); }}}};
constexpr PointwiseOp kHeaviside = {Formula::heaviside, "HeavisideBackward"};

Argument bound(const Tensor& input, const Operand& limit) {
  check_does_not_wrap("clamp", limit, input, limit);
  return limit;
}

Tensor clamp_between(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max,
                     bool in_place) {
  SORUS_CHECK(min || max, "clamp: at least one of min and max must not be None");
  if (min && max) return apply(kClamp, {input, bound(input, *min), bound(input, *max)}, in_place);
  return apply(min ? kClampMin : kClampMax, {input, bound(input, min ? *min : *max)}, in_place);
}

Tensor fill_where(const Tensor& input, const Tensor& mask, const Operand& value, bool in_place) {
  SORUS_CHECK(mask.dtype() == DType::Bool, "masked_fill: the mask must be bool, but is {}", mask.dtype());
  if (value.is_tensor()) {
    SORUS_CHECK(value.tensor().dim() == 0, "masked_fill: the value must be a number or a 0-d tensor, but has shape {}",
                value.tensor().sizes());
  } else {
    check_representable("masked_fill", value.scalar(), input.dtype());
  }
  return apply(kMaskedFill, {input, mask, parameter(value)}, in_place);
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

template <bool kWrites>
Tensor replace_non_finite(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                          std::optional<double> neginf) {
  if (!input.is_floating_point()) return kWrites ? input : clone(input);
  const double largest = largest_finite(input.dtype());
  return apply(
      kNanToNum,
      {input, parameter(nan.value_or(0)), parameter(posinf.value_or(largest)), parameter(neginf.value_or(-largest))},
      kWrites);
}

}  // namespace

Tensor where(const Tensor& condition, const Operand& input, const Operand& other) {
  SORUS_CHECK(condition.dtype() == DType::Bool || condition.dtype() == DType::UInt8,
              "where: the condition must be bool, but is {}", condition.dtype());
  for (const Operand* operand : {&input, &other}) check_does_not_wrap("where", *operand, input, other);
  return apply(kWhere, {parameter(condition), input, other});
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value) {
  return contiguous(fill_where(input, mask, value, false));
}

const Tensor& masked_fill_(const Tensor& target, const Tensor& mask, const Operand& value) {
  fill_where(target, mask, value, true);
  return target;
}

Tensor maximum(const Operand& input, const Operand& other) { return apply(kMaximum, {input, other}); }
Tensor minimum(const Operand& input, const Operand& other) { return apply(kMinimum, {input, other}); }
Tensor fmax(const Operand& input, const Operand& other) { return apply(kFmax, {input, other}); }
Tensor fmin(const Operand& input, const Operand& other) { return apply(kFmin, {input, other}); }

Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  return clamp_between(input, min, max, false);
}

const Tensor& clamp_(const Tensor& target, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  clamp_between(target, min, max, true);
  return target;
}

Tensor clamp_min(const Tensor& input, const Operand& min) { return clamp(input, min); }
Tensor clamp_max(const Tensor& input, const Operand& max) { return clamp(input, {}, max); }

Tensor nan_to_num(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  return replace_non_finite<false>(input, nan, posinf, neginf);
}

Tensor heaviside(const Tensor& input, const Tensor& values) {
  SORUS_CHECK(input.dtype() == values.dtype(), "heaviside: the dtypes must be equal, but are {} and {}", input.dtype(),
              values.dtype());
  return apply(kHeaviside, {input, values});
}

namespace {

std::vector<Tensor> indices_of_true(const Tensor& condition) {
  return unbind(nonzero(condition.dim() == 0 ? unsqueeze(condition, 0) : condition), 1);
}

const schema::Rows kRows = {
    {"where(condition, @input, other)", kWithOut, where},
    {"where(condition)", kFunction, indices_of_true},
    {"masked_fill(input, mask, value)", kBothForms, masked_fill},
    {"masked_fill_(input, mask, value)", kMethod, masked_fill_},
    {"maximum(input, other)", kWithOut, maximum},
    {"minimum(input, other)", kWithOut, minimum},
    {"fmax(input, other)", kWithOut, fmax},
    {"fmin(input, other)", kWithOut, fmin},
    {"clamp|clip(input, min=None, max=None)", kWithOut, clamp},
    {"clamp_|clip_(input, min=None, max=None)", kBothForms, clamp_},
    {"clamp_min(input, min)", kWithOut, clamp_min},
    {"clamp_max(input, max)", kWithOut, clamp_max},
    {"clamp_min_(input, min)", kBothForms,
     +[](const Tensor& target, const Operand& min) -> const Tensor& { return clamp_(target, min); }},
    {"clamp_max_(input, max)", kBothForms,
     +[](const Tensor& target, const Operand& max) -> const Tensor& { return clamp_(target, {}, max); }},
    {"nan_to_num(input, nan=None, posinf=None, neginf=None)", kWithOut, nan_to_num},
    {"nan_to_num_(input, nan=None, posinf=None, neginf=None)", kBothForms, replace_non_finite<true>},
    {"heaviside(input, values)", kAllForms, heaviside},
};

}  // namespace
}  // namespace sorus
