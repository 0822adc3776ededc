// Comparison, logic and bits: the pointwise ops without gradients.
#include "core/check.h"
#include "ops/pointwise_op.h"
#include "sorus/ops/creation.h"

namespace sorus {

using namespace pointwise;

namespace {

template <Formula kFormula>
constexpr PointwiseOp kPlain = {kFormula};

/// On bools the logical formula gives the same, and has a vector loop.
template <Formula kBitwise, Formula kLogical>
Tensor bitwise(const Operand& input, const Operand& other, bool in_place = false) {
  return apply(result_type(input, other) == DType::Bool ? kPlain<kLogical> : kPlain<kBitwise>, {input, other},
               in_place);
}

template <Formula kBitwise, Formula kLogical>
Tensor bitwise_(const Tensor& target, const Operand& other) {
  return bitwise<kBitwise, kLogical>(target, other, true);
}

Tensor on_integers(const PointwiseOp& op, const Operand& input, const Operand& other) {
  SORUS_CHECK_AS(NotImplementedError, result_type(input, other) != DType::Bool, "{}: not implemented for bool",
                 prim::info(op.formula).name);
  return apply(op, {input, other});
}

}  // namespace

Tensor eq(const Operand& input, const Operand& other) { return apply(kPlain<Formula::eq>, {input, other}); }
Tensor ne(const Operand& input, const Operand& other) { return apply(kPlain<Formula::ne>, {input, other}); }
Tensor lt(const Operand& input, const Operand& other) { return apply(kPlain<Formula::lt>, {input, other}); }
Tensor le(const Operand& input, const Operand& other) { return apply(kPlain<Formula::le>, {input, other}); }
Tensor gt(const Operand& input, const Operand& other) { return apply(kPlain<Formula::gt>, {input, other}); }
Tensor ge(const Operand& input, const Operand& other) { return apply(kPlain<Formula::ge>, {input, other}); }

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  SORUS_CHECK(input.dtype() == other.dtype(), "isclose: {} did not match {}", input.dtype(), other.dtype());
  SORUS_CHECK(rtol >= 0 && atol >= 0, "isclose: rtol and atol must not be negative, but are {} and {}", rtol, atol);
  const Tensor close = apply(kPlain<Formula::isclose>, {input, other, parameter(rtol), parameter(atol)});
  return equal_nan ? logical_or(close, logical_and(isnan(input), isnan(other))) : close;
}

Tensor isnan(const Tensor& input) { return apply(kPlain<Formula::isnan>, {input}); }
Tensor isinf(const Tensor& input) { return apply(kPlain<Formula::isinf>, {input}); }
Tensor isposinf(const Tensor& input) { return input.is_floating_point() ? eq(input, kInfinity) : isinf(input); }
Tensor isneginf(const Tensor& input) { return input.is_floating_point() ? eq(input, -kInfinity) : isinf(input); }
Tensor isfinite(const Tensor& input) { return apply(kPlain<Formula::isfinite>, {input}); }
Tensor signbit(const Tensor& input) { return apply(kPlain<Formula::signbit>, {input}); }

Tensor logical_not(const Tensor& input) { return apply(kPlain<Formula::logical_not>, {input}); }
Tensor logical_and(const Tensor& input, const Tensor& other) {
  return apply(kPlain<Formula::logical_and>, {input, other});
}
Tensor logical_or(const Tensor& input, const Tensor& other) {
  return apply(kPlain<Formula::logical_or>, {input, other});
}
Tensor logical_xor(const Tensor& input, const Tensor& other) {
  return apply(kPlain<Formula::logical_xor>, {input, other});
}

Tensor bitwise_not(const Tensor& input) {
  return input.dtype() == DType::Bool ? logical_not(input) : apply(kPlain<Formula::bitwise_not>, {input});
}

Tensor bitwise_and(const Operand& input, const Operand& other) {
  return bitwise<Formula::bitwise_and, Formula::logical_and>(input, other);
}

Tensor bitwise_or(const Operand& input, const Operand& other) {
  return bitwise<Formula::bitwise_or, Formula::logical_or>(input, other);
}

Tensor bitwise_xor(const Operand& input, const Operand& other) {
  return bitwise<Formula::bitwise_xor, Formula::logical_xor>(input, other);
}

Tensor bitwise_left_shift(const Operand& input, const Operand& other) {
  return on_integers(kPlain<Formula::bitwise_left_shift>, input, other);
}

Tensor bitwise_right_shift(const Operand& input, const Operand& other) {
  return on_integers(kPlain<Formula::bitwise_right_shift>, input, other);
}

Tensor gcd(const Tensor& input, const Tensor& other) { return on_integers(kPlain<Formula::gcd>, input, other); }
Tensor lcm(const Tensor& input, const Tensor& other) { return on_integers(kPlain<Formula::lcm>, input, other); }

namespace {

const schema::Rows kRows = {
    {"eq(input, other)", kAllForms, eq},
    {"ne|not_equal(input, other)", kAllForms, ne},
    {"lt|less(input, other)", kAllForms, lt},
    {"le|less_equal(input, other)", kAllForms, le},
    {"gt|greater(input, other)", kAllForms, gt},
    {"ge|greater_equal(input, other)", kAllForms, ge},
    {"__eq__(input, other)", kMethod, eq},
    {"__ne__(input, other)", kMethod, ne},
    {"__lt__(input, other)", kMethod, lt},
    {"__le__(input, other)", kMethod, le},
    {"__gt__(input, other)", kMethod, gt},
    {"__ge__(input, other)", kMethod, ge},
    {"isclose(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", kBothForms, isclose},
    {"isnan(input)", kBothForms, isnan},
    {"isinf(input)", kBothForms, isinf},
    {"isposinf(input)", kWithOut, isposinf},
    {"isneginf(input)", kWithOut, isneginf},
    {"isfinite(input)", kBothForms, isfinite},
    {"isreal(input)", kBothForms, +[](const Tensor& input) { return ones_like(input, {.dtype = DType::Bool}); }},
    {"signbit(input)", kWithOut, signbit},
    {"logical_not(input)", kAllForms, logical_not},
    {"logical_and(input, other)", kAllForms, logical_and},
    {"logical_or(input, other)", kAllForms, logical_or},
    {"logical_xor(input, other)", kAllForms, logical_xor},
    {"bitwise_not(input)", kAllForms, bitwise_not},
    {"__invert__(input)", kMethod, bitwise_not},
    {"bitwise_and(input, other)", kWithOut, bitwise_and},
    {"__and__|__rand__(input, other)", kMethod, bitwise_and},
    {"bitwise_and_|__iand__(input, other)", kMethod, bitwise_<Formula::bitwise_and, Formula::logical_and>},
    {"bitwise_or(input, other)", kWithOut, bitwise_or},
    {"__or__|__ror__(input, other)", kMethod, bitwise_or},
    {"bitwise_or_|__ior__(input, other)", kMethod, bitwise_<Formula::bitwise_or, Formula::logical_or>},
    {"bitwise_xor(input, other)", kWithOut, bitwise_xor},
    {"__xor__|__rxor__(input, other)", kMethod, bitwise_xor},
    {"bitwise_xor_|__ixor__(input, other)", kMethod, bitwise_<Formula::bitwise_xor, Formula::logical_xor>},
    {"bitwise_left_shift(input, other)", kWithOut, bitwise_left_shift},
    {"__lshift__(input, other)", kMethod, bitwise_left_shift},
    {"__rlshift__(input, other)", kMethod, reflected<bitwise_left_shift>},
    {"bitwise_left_shift_|__ilshift__(input, other)", kMethod, binary_<kPlain<Formula::bitwise_left_shift>>},
    {"bitwise_right_shift(input, other)", kWithOut, bitwise_right_shift},
    {"__rshift__(input, other)", kMethod, bitwise_right_shift},
    {"__rrshift__(input, other)", kMethod, reflected<bitwise_right_shift>},
    {"bitwise_right_shift_|__irshift__(input, other)", kMethod, binary_<kPlain<Formula::bitwise_right_shift>>},
    {"gcd(input, other)", kAllForms, gcd},
    {"lcm(input, other)", kAllForms, lcm},
};

}  // namespace
}  // namespace sorus
