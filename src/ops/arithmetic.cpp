#include "core/check.h"
#include "core/tensor_impl.h"
#include "ops/pointwise_op.h"
#include "ops/promotion.h"
#include "sorus/ops/copy.h"

namespace sorus {

using namespace pointwise;

namespace {

constexpr Derivative kMinusOne = {kNothing, [](At p) { return -p.grad; }};

constexpr PointwiseOp kAdd = {Formula::add, "AddBackward", {kOne, kOne}};
constexpr PointwiseOp kSub = {Formula::sub, "SubBackward", {kOne, kMinusOne}};
constexpr PointwiseOp kAddWithAlpha = {
    Formula::add_with_alpha, "AddBackward", {kOne, {kNothing, [](At p) { return p.grad * p.c; }}}};
constexpr PointwiseOp kSubWithAlpha = {Formula::sub_with_alpha,
                                       "SubBackward",
                                       {kOne, {kNothing, [](At p) { return p.grad * -p.c.scalar().to_double(); }}}};
constexpr PointwiseOp kMul = {
    Formula::mul, "MulBackward", {{kB, [](At p) { return p.grad * p.b; }}, {kA, [](At p) { return p.grad * p.a; }}}};
constexpr PointwiseOp kDiv = {
    Formula::div,
    "DivBackward",
    {{kB, [](At p) { return p.grad / p.b; }}, {kA | kB, [](At p) { return -p.grad * (p.a / p.b / p.b); }}}};
constexpr PointwiseOp kDivTrunc = {Formula::div_trunc, "DivBackward", {kZero, kZero}};
constexpr PointwiseOp kDivFloor = {Formula::floor_divide, "DivBackward", {kZero, kZero}};
constexpr PointwiseOp kRemainder = {
    Formula::remainder, "RemainderBackward", {kOne, {kA | kB, [](At p) { return -p.grad * floor_divide(p.a, p.b); }}}};
constexpr PointwiseOp kFmod = {Formula::fmod,
                               "FmodBackward",
                               {kOne, {kA | kB, [](At p) { return -p.grad * div(p.a, p.b, RoundingMode::Trunc); }}}};
constexpr PointwiseOp kNeg = {Formula::neg, "NegBackward", {kMinusOne}};
constexpr PointwiseOp kAbs = {Formula::abs, "AbsBackward", {{kA, [](At p) { return p.grad * sign(p.x); }}}};
constexpr PointwiseOp kReciprocal = {
    Formula::reciprocal, "ReciprocalBackward", {{kResult, [](At p) { return -p.grad * square(p.result); }}}};
constexpr PointwiseOp kAddcmul = {
    Formula::addcmul,
    "AddcmulBackward",
    {kOne, {kC, [](At p) { return p.grad * p.d * p.c; }}, {kB, [](At p) { return p.grad * p.d * p.b; }}}};
constexpr PointwiseOp kAddcdiv = {Formula::addcdiv,
                                  "AddcdivBackward",
                                  {kOne,
                                   {kC, [](At p) { return p.grad * p.d / p.c; }},
                                   {kB | kC, [](At p) { return -p.grad * p.d * (p.b / p.c / p.c); }}}};
constexpr PointwiseOp kLerp = {Formula::lerp,
                               "LerpBackward",
                               {{kC, [](At p) { return p.grad * (1 - tensor_like(p.c, p.grad)); }},
                                {kC, [](At p) { return p.grad * p.c; }},
                                {kA | kB, [](At p) { return p.grad * (p.b - p.a); }}}};

Tensor gradient_of_base(At p) {
  if (p.b.is_tensor()) {
    const Tensor exponent = tensor_like(p.b, p.grad);
    return where(eq(exponent, 0), 0, p.grad * (exponent * pow(p.a, exponent - 1)));
  }
  const double exponent = p.b.scalar().to_double();
  if (exponent == 0) return zero_gradient(p);
  return p.grad * (exponent * (exponent == 2 ? p.x : pow(p.x, exponent - 1)));
}

Tensor gradient_of_exponent(At p) {
  const Tensor base = tensor_like(p.a, p.grad);
  return p.grad * where(logical_and(eq(base, 0), ge(p.b, 0)), 0, p.result * log(base));
}

template <Formula kFormula>
constexpr PointwiseOp kPow = {
    kFormula, "PowBackward", {{kA | kB, gradient_of_base}, {kA | kB | kResult, gradient_of_exponent}}};

/// The usual exponents have formulas that are many times faster than the general one.
const PointwiseOp& choose_pow(const Operand& input, const Operand& exponent) {
  if (exponent.is_tensor() || !input.is_tensor()) return kPow<Formula::pow>;
  const double value = exponent.scalar().to_double();
  SORUS_CHECK(value >= 0 || is_floating_point(result_type(input, exponent)),
              "pow: integers to negative integer powers are not allowed, and the exponent is {}", exponent.scalar());
  check_does_not_wrap("pow", exponent, input, exponent);
  if (value == 1) return kPow<Formula::identity>;
  if (value == 2) return kPow<Formula::square>;
  if (value == 3) return kPow<Formula::cube>;
  if (value == 0.5) return kPow<Formula::sqrt>;
  if (value == -0.5) return kPow<Formula::rsqrt>;
  if (value == -1) return kPow<Formula::reciprocal>;
  if (value == -2) return kPow<Formula::inverse_square>;
  return kPow<Formula::pow>;
}

const PointwiseOp& choose_div(std::optional<RoundingMode> mode) {
  return !mode ? kDiv : *mode == RoundingMode::Trunc ? kDivTrunc : kDivFloor;
}

/// Whether `alpha` scales anything. Throws if it is of a kind that the result cannot take.
bool needs_alpha(const char* op, const Operand& input, const Operand& other, Scalar alpha) {
  if (alpha.is_integer()) return alpha.to_int() != 1;
  const DType dtype = result_type(input, other);
  SORUS_CHECK(alpha.is_bool() ? dtype == DType::Bool : is_floating_point(dtype),
              "{}: alpha is {}, which does not suit a result of dtype {}", op, alpha, dtype);
  return true;
}

void check_no_bools(const Operand& input, const Operand& other) {
  for (const Operand* operand : {&input, &other}) {
    const bool is_bool =
        operand->is_tensor() ? layout_of(operand->tensor()).dtype == DType::Bool : operand->scalar().is_bool();
    SORUS_CHECK_AS(NotImplementedError, !is_bool,
                   "sub: bools cannot be subtracted; use ~ or logical_not to invert a mask, ^ to compare two");
  }
}

void check_addcdiv(const Tensor& tensor1, const Tensor& tensor2) {
  SORUS_CHECK(tensor1.is_floating_point() || tensor2.is_floating_point(),
              "addcdiv: it does not divide integers, and got {} and {}", tensor1.dtype(), tensor2.dtype());
}

/// Only a weight with dimensions must have the others' dtype.
Argument lerp_weight(const Tensor& input, const Tensor& end, const Operand& weight) {
  SORUS_CHECK(end.dtype() == input.dtype(), "lerp: expected dtype {} for end, but got {}", input.dtype(), end.dtype());
  if (!weight.is_tensor() || weight.tensor().dim() == 0) return parameter(weight);
  SORUS_CHECK(weight.tensor().dtype() == input.dtype(), "lerp: expected dtype {} for weight, but got {}", input.dtype(),
              weight.tensor().dtype());
  return weight;
}

Operand in_float64(const Operand& operand) {
  return operand.is_tensor() ? Operand(to(operand.tensor(), DType::Float64)) : Operand(operand.scalar().to_double());
}

}  // namespace

Tensor add(const Operand& input, const Operand& other, Scalar alpha) {
  if (needs_alpha("add", input, other, alpha)) return apply(kAddWithAlpha, {input, other, parameter(alpha)});
  return apply(kAdd, {input, other});
}

const Tensor& add_(const Tensor& target, const Operand& other, Scalar alpha) {
  if (needs_alpha("add_", target, other, alpha)) return apply_(kAddWithAlpha, {target, other, parameter(alpha)});
  return apply_(kAdd, {target, other});
}

Tensor sub(const Operand& input, const Operand& other, Scalar alpha) {
  check_no_bools(input, other);
  if (needs_alpha("sub", input, other, alpha)) return apply(kSubWithAlpha, {input, other, parameter(alpha)});
  return apply(kSub, {input, other});
}

const Tensor& sub_(const Tensor& target, const Operand& other, Scalar alpha) {
  check_no_bools(target, other);
  if (needs_alpha("sub_", target, other, alpha)) return apply_(kSubWithAlpha, {target, other, parameter(alpha)});
  return apply_(kSub, {target, other});
}

Tensor mul(const Operand& input, const Operand& other) { return apply(kMul, {input, other}); }
const Tensor& mul_(const Tensor& target, const Operand& other) { return apply_(kMul, {target, other}); }

Tensor div(const Operand& input, const Operand& other, std::optional<RoundingMode> rounding_mode) {
  return apply(choose_div(rounding_mode), {input, other});
}

const Tensor& div_(const Tensor& target, const Operand& other, std::optional<RoundingMode> rounding_mode) {
  return apply_(choose_div(rounding_mode), {target, other});
}

Tensor floor_divide(const Operand& input, const Operand& other) { return apply(kDivFloor, {input, other}); }
Tensor remainder(const Operand& input, const Operand& other) { return apply(kRemainder, {input, other}); }
Tensor fmod(const Operand& input, const Operand& other) { return apply(kFmod, {input, other}); }

Tensor pow(const Operand& input, const Operand& exponent) {
  return apply(choose_pow(input, exponent), {input, exponent});
}

const Tensor& pow_(const Tensor& target, const Operand& exponent) {
  return apply_(choose_pow(target, exponent), {target, exponent});
}

Tensor float_power(const Operand& input, const Operand& exponent) {
  return pow(in_float64(input), in_float64(exponent));
}

Tensor neg(const Tensor& input) { return apply(kNeg, {input}); }
const Tensor& neg_(const Tensor& target) { return apply_(kNeg, {target}); }
Tensor abs(const Tensor& input) { return apply(kAbs, {input}); }
Tensor square(const Tensor& input) { return pow(input, 2); }
Tensor reciprocal(const Tensor& input) { return apply(kReciprocal, {input}); }

Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return apply(kAddcmul, {input, tensor1, tensor2, parameter(value)});
}

const Tensor& addcmul_(const Tensor& target, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  return apply_(kAddcmul, {target, tensor1, tensor2, parameter(value)});
}

Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  check_addcdiv(tensor1, tensor2);
  return apply(kAddcdiv, {input, tensor1, tensor2, parameter(value)});
}

const Tensor& addcdiv_(const Tensor& target, const Tensor& tensor1, const Tensor& tensor2, Scalar value) {
  check_addcdiv(tensor1, tensor2);
  return apply_(kAddcdiv, {target, tensor1, tensor2, parameter(value)});
}

Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight) {
  return apply(kLerp, {input, end, lerp_weight(input, end, weight)});
}

const Tensor& lerp_(const Tensor& target, const Tensor& end, const Operand& weight) {
  return apply_(kLerp, {target, end, lerp_weight(target, end, weight)});
}

namespace {

Tensor plus(const Operand& a, const Operand& b) { return a + b; }
Tensor minus(const Operand& a, const Operand& b) { return a - b; }
Tensor over(const Operand& a, const Operand& b) { return a / b; }

std::optional<RoundingMode> parse_rounding(std::optional<std::string_view> name) {
  if (!name) return {};
  SORUS_CHECK(name == "trunc" || name == "floor", "div: rounding_mode must be None, 'trunc' or 'floor', not '{}'",
              *name);
  return name == "trunc" ? RoundingMode::Trunc : RoundingMode::Floor;
}

Tensor positive(const Tensor& input) {
  SORUS_CHECK(input.dtype() != DType::Bool, "positive: the + operator is not defined for a bool tensor");
  return input;
}

/// Every dtype is real.
Tensor itself(const Tensor& input) { return input; }

const schema::Rows kRows = {
    {"add(input, other, *, alpha=1)", kWithOut, add},
    {"add_(input, other, *, alpha=1)", kMethod, add_},
    {"__add__|__radd__(input, other)", kMethod, plus},
    {"__iadd__(input, other)", kMethod, binary_<kAdd>},
    {"sub|subtract(input, other, *, alpha=1)", kWithOut, sub},
    {"sub_|subtract_(input, other, *, alpha=1)", kMethod, sub_},
    {"rsub(input, other, *, alpha=1)", kFunction,
     +[](const Operand& input, const Operand& other, Scalar alpha) { return sub(other, input, alpha); }},
    {"__sub__(input, other)", kMethod, minus},
    {"__rsub__(input, other)", kMethod, reflected<minus>},
    {"__isub__(input, other)", kMethod,
     +[](const Tensor& target, const Operand& other) -> const Tensor& { return target -= other; }},
    {"mul|multiply(input, other)", kWithOut, mul},
    {"__mul__|__rmul__(input, other)", kMethod, mul},
    {"mul_|multiply_|__imul__(input, other)", kMethod, mul_},
    {"div|divide(input, other, *, rounding_mode=None)", kWithOut,
     +[](const Operand& input, const Operand& other, std::optional<std::string_view> mode) {
       return div(input, other, parse_rounding(mode));
     }},
    {"div_|divide_(input, other, *, rounding_mode=None)", kMethod,
     +[](const Tensor& target, const Operand& other, std::optional<std::string_view> mode) -> const Tensor& {
       return div_(target, other, parse_rounding(mode));
     }},
    {"true_divide(input, other)", kWithOut, over},
    {"__truediv__|__div__(input, other)", kMethod, over},
    {"__rtruediv__|__rdiv__(input, other)", kMethod, reflected<over>},
    {"true_divide_|__itruediv__(input, other)", kMethod, binary_<kDiv>},
    {"floor_divide(input, other)", kWithOut, floor_divide},
    {"__floordiv__(input, other)", kMethod, floor_divide},
    {"__rfloordiv__(input, other)", kMethod, reflected<floor_divide>},
    {"floor_divide_|__ifloordiv__(input, other)", kMethod, binary_<kDivFloor>},
    {"remainder(input, other)", kWithOut, remainder},
    {"__mod__(input, other)", kMethod, remainder},
    {"__rmod__(input, other)", kMethod, reflected<remainder>},
    {"remainder_|__imod__(input, other)", kMethod, binary_<kRemainder>},
    {"fmod(input, other)", kWithOut, fmod},
    {"fmod_(input, other)", kMethod, binary_<kFmod>},
    {"pow(input, exponent)", kWithOut, pow},
    {"__pow__(input, exponent)", kMethod, pow},
    {"__rpow__(input, other)", kMethod, reflected<pow>},
    {"pow_|__ipow__(input, exponent)", kMethod, pow_},
    {"float_power(input, exponent)", kAllForms, float_power},
    {"square(input)", kWithOut, square},
    {"square_(input)", kBothForms, +[](const Tensor& target) -> const Tensor& { return pow_(target, 2); }},
    {"reciprocal(input)", kWithOut, reciprocal},
    {"reciprocal_(input)", kBothForms, unary_<kReciprocal>},
    {"neg|negative(input)", kWithOut, neg},
    {"__neg__(input)", kMethod, neg},
    {"neg_|negative_(input)", kBothForms, neg_},
    {"abs|absolute(input)", kWithOut, abs},
    {"__abs__(input)", kMethod, abs},
    {"abs_|absolute_(input)", kBothForms, unary_<kAbs>},
    {"positive(input)", kBothForms, positive},
    {"__pos__(input)", kMethod, positive},
    {"conj|conj_physical|resolve_conj|resolve_neg(input)", kBothForms, itself},
    {"real(input)", kFunction | kProperty, itself},
    {"addcmul(input, tensor1, tensor2, *, value=1)", kWithOut, addcmul},
    {"addcmul_(input, tensor1, tensor2, *, value=1)", kMethod, addcmul_},
    {"addcdiv(input, tensor1, tensor2, *, value=1)", kWithOut, addcdiv},
    {"addcdiv_(input, tensor1, tensor2, *, value=1)", kMethod, addcdiv_},
    {"lerp(input, end, weight)", kWithOut, lerp},
    {"lerp_(input, end, weight)", kMethod, lerp_},
};

}  // namespace
}  // namespace sorus
