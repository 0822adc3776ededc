// The pointwise table's vocabulary for vectors of float32, and the loops made from it.
#include "backends/cpu/pointwise_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pointwise_simd.cpp"
#include "hwy/foreach_target.h"
// The order matters: these are included once for each target.
#include "backends/cpu/simd_math-inl.h"
#include "backends/cpu/simd_pow-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using namespace prim::constants;
using simd::kLanes;

/// A vector that a literal converts to.
struct Value {
  HWY_INLINE Value(simd::Vec vector) : v(vector) {}
  HWY_INLINE Value(double literal) : v(simd::splat(static_cast<float>(literal))) {}
  simd::Vec v;
};

struct Condition {
  hn::Mask<simd::Tag> mask;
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
HWY_INLINE Value maximum(Value a, Value b) { return select(is_nan(b), b, simd::at_least(a.v, b.v)); }
HWY_INLINE Value minimum(Value a, Value b) { return select(is_nan(b), b, simd::at_most(a.v, b.v)); }
HWY_INLINE Value copysign(Value a, Value b) { return hn::CopySign(a.v, b.v); }
HWY_INLINE Condition signbit(Value a) { return copysign(1, a) < 0; }
// The baseline's versions lose the sign of zero.
HWY_INLINE Value floor(Value a) { return copysign(hn::Floor(a.v), a); }
HWY_INLINE Value ceil(Value a) { return copysign(hn::Ceil(a.v), a); }
HWY_INLINE Value trunc(Value a) { return hn::Trunc(a.v); }
HWY_INLINE Value nearbyint(Value a) { return copysign(hn::Round(a.v), a); }
HWY_INLINE Value sqrt(Value a) { return hn::Sqrt(a.v); }
HWY_INLINE Value exp(Value a) { return simd::exp(a.v); }
HWY_INLINE Value expm1(Value a) { return simd::expm1(a.v); }
HWY_INLINE Value log(Value a) { return simd::log(a.v); }
HWY_INLINE Value log1p(Value a) { return simd::log1p(a.v); }
HWY_INLINE Value exp2(Value a) { return simd::pow(simd::splat(2.0F), a.v); }
HWY_INLINE Value log2(Value a) { return simd::scaled_log2(a.v, 1); }
HWY_INLINE Value log10(Value a) { return simd::scaled_log2(a.v, kLn2 / std::numbers::ln10); }
HWY_INLINE Value pow(Value a, Value b) { return simd::pow(a.v, b.v); }
HWY_INLINE Value sin(Value a) { return simd::sin(a.v); }
HWY_INLINE Value cos(Value a) { return simd::cos(a.v); }
HWY_INLINE Value tanh(Value a) { return simd::tanh(a.v); }
HWY_INLINE Value sigmoid(Value a) { return simd::sigmoid(a.v); }
HWY_INLINE Value erf(Value a) { return simd::erf(a.v); }
HWY_INLINE Value normal_cdf(Value a) { return simd::normal_cdf(a.v); }

HWY_INLINE simd::Vec as_vector(Value a) { return a.v; }
HWY_INLINE simd::Vec as_vector(Condition c) { return hn::IfThenElseZero(c.mask, simd::splat(1.0F)); }

template <prim::Formula>
struct Body;

#define SORUS_FORMULA(name, arity, rule, cost, ...)                                                       \
  template <>                                                                                             \
  struct Body<prim::Formula::name> {                                                                      \
    template <class V>                                                                                    \
    static HWY_INLINE auto apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c, [[maybe_unused]] V d) { \
      __VA_ARGS__                                                                                         \
    }                                                                                                     \
  };
#include "primitives/pointwise_table.inc"
#undef SORUS_FORMULA

/// Runs the elements from `done` on, fewer than a vector, through the same loop: a formula is compiled only once.
HWY_NOINLINE HWY_MAYBE_UNUSED void run_tail(PointwiseLoop loop, size_t arity, const LoopInput* inputs, void* output,
                                            int64_t done, int64_t count) {
  alignas(64) float padded[prim::kMaxArity][kLanes];
  LoopInput padded_inputs[prim::kMaxArity];
  for (size_t i = 0; i < arity; ++i) {
    const float* rest = static_cast<const float*>(inputs[i].data) + done * inputs[i].stride;
    simd::store(simd::load(rest, count - done, 1.0F), padded[i]);
    padded_inputs[i] = {padded[i], 1};
  }
  loop(padded_inputs, padded[0], kLanes);
  simd::store(simd::load(padded[0]), static_cast<float*>(output) + done, count - done);
}

template <prim::Formula kFormula>
void run(const LoopInput* inputs, void* output, int64_t count) {
  constexpr size_t kLast = prim::info(kFormula).arity - 1;
  // Operands past the arity repeat the last one, and are never read.
  const LoopInput a = inputs[0], b = inputs[HWY_MIN(1, kLast)], c = inputs[HWY_MIN(2, kLast)], d = inputs[kLast];
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto result =
        Body<kFormula>::template apply<Value>(simd::load(static_cast<const float*>(a.data) + i * a.stride),
                                              simd::load(static_cast<const float*>(b.data) + i * b.stride),
                                              simd::load(static_cast<const float*>(c.data) + i * c.stride),
                                              simd::load(static_cast<const float*>(d.data) + i * d.stride));
    simd::store(as_vector(result), static_cast<float*>(output) + i);
  }
  if (kLanes > 1 && i < count) run_tail(run<kFormula>, kLast + 1, inputs, output, i, count);
}

template <prim::Formula kFormula>
constexpr PointwiseLoop loop_if_wanted() {
  constexpr prim::FormulaInfo kInfo = prim::info(kFormula);
  if constexpr (takes_floats(kInfo.rule) && kInfo.cost != prim::Cost::Rare) return run<kFormula>;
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

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(find_loop);

PointwiseLoop float32_loop(prim::Formula formula) { return HWY_DYNAMIC_DISPATCH(find_loop)(formula); }

}  // namespace sorus::cpu
#endif
