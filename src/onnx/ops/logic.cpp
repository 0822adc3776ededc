// Comparisons, logic and bits.
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

template <Binary relation>
void compare(Context& c) {
  const ElementType type = common_type(c);
  c.output(relation(ordered(c.tensor(0), type), ordered(c.tensor(1), type)));
}

const Tensor& truth(const Context& c, size_t index) {
  SORUS_CHECK_AS(TypeError, c.tensor(index).dtype() == DType::Bool, "input {} must be bool, but is {}", index,
                 name(c.input(index).type()));
  return c.tensor(index);
}

template <Tensor (*connective)(const Tensor&, const Tensor&)>
void connect(Context& c) {
  c.output(connective(truth(c, 0), truth(c, 1)));
}

template <Binary combine>
void bitwise(Context& c) {
  const ElementType type = common_type(c);
  c.output({combine(c.tensor(0), c.tensor(1)), type});
}

/// Shifting by a negative number, or by the type's width or more, leaves only copies of the sign bit.
void bit_shift(Context& c) {
  SORUS_EXPECT(c.has_attribute("direction"), "the attribute 'direction' is missing");
  const bool left = position_among(c, "direction", {"LEFT", "RIGHT"}) == 0;
  const ElementType type = common_type(c);
  const Tensor &x = c.tensor(0), &amounts = c.tensor(1);
  const int64_t last = bits(type) - 1;
  const Tensor too_far = logical_or(lt(amounts, 0), gt(amounts, last));
  const Tensor places = masked_fill(amounts, too_far, last);
  const Tensor shifted = left                          ? bitwise_left_shift(x, places)
                         : type == ElementType::UInt64 ? shift_right_unsigned(x, places)
                                                       : bitwise_right_shift(x, places);
  c.output(wrapped(!left && integer_range(type).first < 0 ? shifted : where(too_far, 0, shifted), type));
}

void is_inf(Context& c) {
  const Tensor& x = real_input(c, 0);
  const bool negative = flag(c, "detect_negative", true), positive = flag(c, "detect_positive", true);
  if (negative != positive) return c.output(negative ? isneginf(x) : isposinf(x));
  c.output(negative ? isinf(x) : zeros_like(x, {.dtype = DType::Bool}));
}

void where_op(Context& c) {
  const ElementType type = common_type(c, 1);
  const Tensor result = where(truth(c, 0), c.tensor(1), c.tensor(2));
  c.output(is_carried(type) ? Value(result, type) : Value(result));
}

constexpr Operator::Traits kAny = {.flags = kAnyType};

const Registration kRows({
    {"Equal", 7, {2}, "", compare<eq>, kAny},
    {"Less", 7, {2}, "", compare<lt>, kAny},
    {"LessOrEqual", 12, {2}, "", compare<le>, kAny},
    {"Greater", 7, {2}, "", compare<gt>, kAny},
    {"GreaterOrEqual", 12, {2}, "", compare<ge>, kAny},
    {"Not", 1, {1}, "", [](Context& c) { c.output(logical_not(truth(c, 0))); }},
    {"And", 7, {2}, "", connect<logical_and>},
    {"Or", 7, {2}, "", connect<logical_or>},
    {"Xor", 7, {2}, "", connect<logical_xor>},
    {"BitwiseNot", 18, {1}, "", [](Context& c) { c.output(wrapped(bitwise_not(c.tensor(0)), common_type(c))); }, kAny},
    {"BitwiseAnd", 18, {2}, "", bitwise<bitwise_and>, kAny},
    {"BitwiseOr", 18, {2}, "", bitwise<bitwise_or>, kAny},
    {"BitwiseXor", 18, {2}, "", bitwise<bitwise_xor>, kAny},
    {"BitShift", 11, {2}, "direction", bit_shift, kAny},
    {"IsNaN", 9, {1}, "", [](Context& c) { c.output(isnan(real_input(c, 0))); }, kAny},
    {"IsInf", 10, {1}, "detect_negative detect_positive", is_inf, kAny},
    {"Where", 9, {3}, "", where_op, kAny},
});

}  // namespace
}  // namespace sorus::onnx
