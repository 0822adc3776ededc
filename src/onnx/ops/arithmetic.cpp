// Arithmetic, and the elementary functions.
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

/// Drops the excess bits of a carried type. Any other result keeps its dtype, which autocast may have changed.
void output_number(Context& c, const Tensor& result) {
  const ElementType type = common_type(c);
  SORUS_CHECK_AS(TypeError, type != ElementType::Bool, "the inputs must be numbers, not bool");
  c.output(is_carried(type) ? wrapped(result, type) : Value(result));
}

/// A result is laid out like its first operand. ONNX has no strides, so the one with dense rows goes first: a
/// transposed tensor then does not pass its layout down a whole residual stream.
void commute(Context& c, Tensor (*combine)(const Tensor&, const Tensor&)) {
  const Tensor &a = c.tensor(0), &b = c.tensor(1);
  const bool swaps = a.dim() > 0 && b.dim() > 0 && a.numel() == b.numel() && a.stride(-1) != 1 && b.stride(-1) == 1;
  output_number(c, swaps ? combine(b, a) : combine(a, b));
}

bool is_uint64(const Context& c) { return common_type(c) == ElementType::UInt64; }

/// Signed division of half the dividend leaves the quotient short by at most one.
Tensor divide_uint64(const Tensor& a, const Tensor& b) {
  const auto at_least = [](const Tensor& x, const Tensor& y) {
    return to(ge(ordered(x, ElementType::UInt64), ordered(y, ElementType::UInt64)), DType::Int64);
  };
  const Tensor half = bitwise_and(bitwise_right_shift(a, 1), INT64_MAX);
  const Tensor estimate = masked_fill(div(half, b, RoundingMode::Trunc) * 2, lt(b, 0), 0);
  return estimate + at_least(a - estimate * b, b);
}

void div_op(Context& c) {
  const Tensor &a = c.tensor(0), &b = c.tensor(1);
  output_number(c, a.is_floating_point() ? a / b : is_uint64(c) ? divide_uint64(a, b) : div(a, b, RoundingMode::Trunc));
}

void mod(Context& c) {
  const Tensor &a = c.tensor(0), &b = c.tensor(1);
  const bool truncates = flag(c, "fmod");
  if (is_uint64(c)) return output_number(c, a - divide_uint64(a, b) * b);
  if (truncates) return output_number(c, fmod(a, b));
  const Tensor rest = remainder(a, b);
  output_number(c, rest.is_floating_point() ? where(eq(rest, 0), copysign(rest, b), rest) : rest);
}

/// The result has the base's type, whatever that of the exponent.
void pow_op(Context& c) {
  const Tensor &base = c.tensor(0), &exponent = c.tensor(1);
  SORUS_CHECK_AS(TypeError, !is_carried(c.input(0).type()) && base.dtype() != DType::Bool, "the base must not be {}",
                 name(c.input(0).type()));
  const bool is_number =
      c.input(1).is_constant && exponent.numel() == 1 && exponent.dim() <= base.dim() && !is_carried(c.input(1).type());
  if (base.is_floating_point() && is_number) return c.output(pow(base, c.scalar(1).to_double()));
  // An integer exponent must stay exact, since its parity gives the sign.
  const bool real_base = base.is_floating_point(), real_exponent = exponent.is_floating_point();
  const DType dtype = real_base != real_exponent ? DType::Float64
                      : real_base                ? promote_types(base.dtype(), exponent.dtype())
                                                 : DType::Int64;
  c.output(to(pow(to(base, dtype), converted(c.input(1), element_type(dtype)).tensor()), base.dtype()));
}

void extreme(Context& c, Tensor (*pick)(const Operand&, const Operand&)) {
  const ElementType type = common_type(c);
  Tensor result;
  for (const Tensor& x : c.tensors()) result = result.defined() ? pick(result, ordered(x, type)) : ordered(x, type);
  output_number(c, ordered(result, type));
}

Tensor total(const Context& c) {
  Tensor result;
  for (const Tensor& x : c.tensors()) result = plus(x, result);
  return result;
}

void clip(Context& c) {
  const ElementType type = common_type(c);
  const auto bound = [&](size_t index) -> std::optional<Operand> {
    if (!c.has_input(index)) return {};
    return type == ElementType::UInt64 ? ordered(scalar_input(c, index), type) : operand_input(c, index);
  };
  if (!c.has_input(1) && !c.has_input(2)) return output_number(c, c.tensor(0));
  output_number(c, ordered(clamp(ordered(c.tensor(0), type), bound(1), bound(2)), type));
}

void clip_by_attributes(Context& c) {
  constexpr double kLargest = 0x1.fffffep127;
  const Tensor& x = real_input(c, 0);
  c.output(to(clamp(widened(x), c.float_attribute("min", -kLargest), c.float_attribute("max", kLargest)), x.dtype()));
}

void sign_op(Context& c) {
  const Tensor& x = c.tensor(0);
  if (is_uint64(c)) return output_number(c, ne(x, 0));
  output_number(c, x.is_floating_point() ? where(isnan(x), x, sign(x)) : sign(x));
}

template <Tensor (*function)(const Tensor&)>
void real_function(Context& c) {
  c.output(function(real_input(c, 0)));
}

constexpr Operator::Traits kAny = {.flags = kAnyType};
constexpr Operator::Arity kSeveral = {1, Operator::kAnyNumber};

const Registration kRows({
    {"Add", 7, {2}, "", [](Context& c) { commute(c, [](const Tensor& a, const Tensor& b) { return a + b; }); }, kAny},
    {"Sub", 7, {2}, "", [](Context& c) { output_number(c, c.tensor(0) - c.tensor(1)); }, kAny},
    {"Mul", 7, {2}, "", [](Context& c) { commute(c, [](const Tensor& a, const Tensor& b) { return a * b; }); }, kAny},
    {"Div", 7, {2}, "", div_op, kAny},
    {"Mod", 10, {2}, "fmod", mod, kAny},
    {"Pow", 7, {2}, "", pow_op, {.flags = kAnyType, .settings = inputs({1})}},
    {"Max", 6, kSeveral, "", [](Context& c) { extreme(c, maximum); }, kAny},
    {"Min", 6, kSeveral, "", [](Context& c) { extreme(c, minimum); }, kAny},
    {"Sum", 6, kSeveral, "", [](Context& c) { output_number(c, total(c)); }},
    {"Mean", 6, kSeveral, "",
     [](Context& c) {
       real_input(c, 0);
       output_number(c, total(c) / c.num_inputs());
     }},
    {"Clip", 6, {1}, "min max", clip_by_attributes},
    {"Clip", 11, {1, 3}, "", clip, {.flags = kAnyType, .settings = inputs({1, 2})}},
    {"Abs", 6, {1}, "", [](Context& c) { output_number(c, is_uint64(c) ? c.tensor(0) : abs(c.tensor(0))); }, kAny},
    {"Neg", 6, {1}, "", [](Context& c) { output_number(c, -c.tensor(0)); }},
    {"Sign", 9, {1}, "", sign_op, kAny},
    {"Round", 11, {1}, "", [](Context& c) { c.output(round(real_input(c, 0))); }},
    {"Floor", 6, {1}, "", real_function<floor>},
    {"Ceil", 6, {1}, "", real_function<ceil>},
    {"Reciprocal", 6, {1}, "", real_function<reciprocal>},
    {"Sqrt", 6, {1}, "", real_function<sqrt>},
    {"Exp", 6, {1}, "", real_function<exp>},
    {"Expm1", 29, {1}, "", real_function<expm1>},
    {"Log", 6, {1}, "", real_function<log>},
    {"Log1p", 29, {1}, "", real_function<log1p>},
    {"Erf", 9, {1}, "", real_function<erf>},
    {"Sin", 7, {1}, "", real_function<sin>},
    {"Cos", 7, {1}, "", real_function<cos>},
    {"Tan", 7, {1}, "", real_function<tan>},
    {"Asin", 7, {1}, "", real_function<asin>},
    {"Acos", 7, {1}, "", real_function<acos>},
    {"Atan", 7, {1}, "", real_function<atan>},
    {"Sinh", 9, {1}, "", real_function<sinh>},
    {"Cosh", 9, {1}, "", real_function<cosh>},
    {"Tanh", 6, {1}, "", real_function<tanh>},
    {"Asinh", 9, {1}, "", real_function<asinh>},
    {"Acosh", 9, {1}, "", real_function<acosh>},
    {"Atanh", 9, {1}, "", real_function<atanh>},
    {"Sigmoid", 6, {1}, "", real_function<sigmoid>},
});

}  // namespace
}  // namespace sorus::onnx
