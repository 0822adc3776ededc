// The pointwise table's vocabulary for vectors of floats, and the loops made from it. Whoever includes it names the
// `Element` type, and as `math` the namespace of its vector functions.

using math::kLanes;

/// A vector that a literal converts to.
struct Value {
  HWY_INLINE Value(math::Vec vector) : v(vector) {}
  HWY_INLINE Value(double literal) : v(math::splat(static_cast<Element>(literal))) {}
  math::Vec v;
};

struct Condition {
  hn::Mask<math::Tag> mask;
};

HWY_INLINE Value operator+(Value a, Value b) { return a.v + b.v; }
HWY_INLINE Value operator-(Value a, Value b) { return a.v - b.v; }
HWY_INLINE Value operator*(Value a, Value b) { return a.v * b.v; }
HWY_INLINE Value operator/(Value a, Value b) { return a.v / b.v; }
HWY_INLINE Value operator-(Value a) { return hn::Neg(a.v); }
HWY_INLINE Condition operator==(Value a, Value b) { return {a.v == b.v}; }
// Highway's own `!=` is false for NaN on x86.
HWY_INLINE Condition operator!=(Value a, Value b) { return {hn::Not(a.v == b.v)}; }
HWY_INLINE Condition operator<(Value a, Value b) { return {a.v < b.v}; }
HWY_INLINE Condition operator<=(Value a, Value b) { return {a.v <= b.v}; }
HWY_INLINE Condition operator>(Value a, Value b) { return {a.v > b.v}; }
HWY_INLINE Condition operator>=(Value a, Value b) { return {a.v >= b.v}; }
HWY_INLINE Condition operator&&(Condition a, Condition b) { return {hn::And(a.mask, b.mask)}; }
HWY_INLINE Condition operator||(Condition a, Condition b) { return {hn::Or(a.mask, b.mask)}; }
HWY_INLINE Condition operator!(Condition a) { return {hn::Not(a.mask)}; }

HWY_INLINE Value select(Condition c, Value yes, Value no) { return hn::IfThenElse(c.mask, yes.v, no.v); }
HWY_INLINE Value mul_add(Value a, Value b, Value c) { return hn::MulAdd(a.v, b.v, c.v); }
HWY_INLINE Value abs(Value a) { return hn::Abs(a.v); }
HWY_INLINE Condition is_nan(Value a) { return {hn::IsNaN(a.v)}; }
HWY_INLINE Value maximum(Value a, Value b) { return select(is_nan(b), b, math::at_least(a.v, b.v)); }
HWY_INLINE Value minimum(Value a, Value b) { return select(is_nan(b), b, math::at_most(a.v, b.v)); }
HWY_INLINE Value copysign(Value a, Value b) { return hn::CopySign(a.v, b.v); }
HWY_INLINE Condition signbit(Value a) { return copysign(1, a) < 0; }
// The baseline's versions lose the sign of zero.
HWY_INLINE Value floor(Value a) { return copysign(hn::Floor(a.v), a); }
HWY_INLINE Value ceil(Value a) { return copysign(hn::Ceil(a.v), a); }
HWY_INLINE Value trunc(Value a) { return hn::Trunc(a.v); }
HWY_INLINE Value nearbyint(Value a) { return copysign(hn::Round(a.v), a); }
HWY_INLINE Value sqrt(Value a) { return hn::Sqrt(a.v); }
HWY_INLINE Value exp(Value a) { return math::exp(a.v); }
HWY_INLINE Value expm1(Value a) { return math::expm1(a.v); }
HWY_INLINE Value log(Value a) { return math::log(a.v); }
HWY_INLINE Value log1p(Value a) { return math::log1p(a.v); }
HWY_INLINE Value exp2(Value a) { return math::exp2(a.v); }
HWY_INLINE Value log2(Value a) { return math::log2(a.v); }
HWY_INLINE Value log10(Value a) { return math::log10(a.v); }
HWY_INLINE Value pow(Value a, Value b) { return math::pow(a.v, b.v); }
HWY_INLINE Value sin(Value a) { return math::sin(a.v); }
HWY_INLINE Value cos(Value a) { return math::cos(a.v); }
HWY_INLINE Value tanh(Value a) { return math::tanh(a.v); }
HWY_INLINE Value sigmoid(Value a) { return math::sigmoid(a.v); }
HWY_INLINE Value erf(Value a) { return math::erf(a.v); }
HWY_INLINE Value normal_cdf(Value a) { return math::normal_cdf(a.v); }

HWY_INLINE math::Vec as_vector(Value a) { return a.v; }
HWY_INLINE math::Vec as_vector(Condition c) { return hn::IfThenElseZero(c.mask, math::splat(1)); }

#include "backends/cpu/pointwise_rows.inc"

template <prim::Formula kFormula>
constexpr PointwiseLoop loop_if_wanted() {
  constexpr prim::FormulaInfo kInfo = prim::info(kFormula);
  if constexpr (takes_floats(kInfo.rule) && kInfo.cost != prim::Cost::Rare) {
    return run<Body<kFormula>, kInfo.arity, kStep<kInfo.cost>>;
  }
  return nullptr;
}

PointwiseLoop find_loop(prim::Formula formula) {
  static constexpr PointwiseLoop kLoops[] = {
#define SORUS_FORMULA(name, ...) loop_if_wanted<prim::Formula::name>(),
#include "primitives/pointwise_table.inc"
#undef SORUS_FORMULA
  };
  return kLoops[static_cast<size_t>(formula)];
}
