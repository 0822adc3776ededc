// The vector loops of the pointwise table, for float32 and float64.
#include "backends/cpu/pointwise_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pointwise_simd.cpp"
#include "hwy/foreach_target.h"
// The order matters: these are included once for each target.
#include "backends/cpu/simd_math-inl.h"
#include "backends/cpu/simd_math64-inl.h"
#include "backends/cpu/simd_pow-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using namespace prim::constants;

namespace float32 {
using Element = float;
namespace math = simd;
#include "backends/cpu/pointwise_floats.inc"

template <prim::Formula kInner, prim::Formula kOuter, bool kIsSecond>
struct Pair {
  static HWY_INLINE Value apply(Value a, Value b, Value c, Value d) {
    const Value inner = Body<kInner>::apply(a, b, d, d);
    return kIsSecond ? Body<kOuter>::apply(c, inner, d, d) : Body<kOuter>::apply(inner, c, d, d);
  }
};

template <prim::Formula kInner>
PointwiseLoop find_pair_loop(prim::Formula outer, bool is_second) {
  using enum prim::Formula;
  switch (outer) {
    case add: return run<Pair<kInner, add, false>, 3, kLongestStep>;
    case mul: return run<Pair<kInner, mul, false>, 3, kLongestStep>;
    case sub:
      return is_second ? run<Pair<kInner, sub, true>, 3, kLongestStep> : run<Pair<kInner, sub, false>, 3, kLongestStep>;
    case div:
      return is_second ? run<Pair<kInner, div, true>, 3, kLongestStep> : run<Pair<kInner, div, false>, 3, kLongestStep>;
    default: return nullptr;
  }
}
}  // namespace float32

#if HWY_TARGET < HWY_EMU128 && HWY_HAVE_FLOAT64
namespace float64 {
using Element = double;
namespace math = simd64;
#include "backends/cpu/pointwise_floats.inc"
}  // namespace float64

PointwiseLoop find_float64_loop(prim::Formula formula) { return float64::find_loop(formula); }
#else
PointwiseLoop find_float64_loop(prim::Formula) { return nullptr; }
#endif

PointwiseLoop find_float32_loop(prim::Formula formula) { return float32::find_loop(formula); }

PointwiseLoop find_pair_loop(prim::Formula inner, prim::Formula outer, bool is_second) {
  using enum prim::Formula;
  switch (inner) {
    case add: return float32::find_pair_loop<add>(outer, is_second);
    case sub: return float32::find_pair_loop<sub>(outer, is_second);
    case mul: return float32::find_pair_loop<mul>(outer, is_second);
    case div: return float32::find_pair_loop<div>(outer, is_second);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(find_float32_loop);
HWY_EXPORT(find_float64_loop);
HWY_EXPORT(find_pair_loop);

PointwiseLoop float32_loop(prim::Formula formula) { return HWY_DYNAMIC_DISPATCH(find_float32_loop)(formula); }
PointwiseLoop float64_vector_loop(prim::Formula formula) { return HWY_DYNAMIC_DISPATCH(find_float64_loop)(formula); }

PointwiseLoop float32_pair_loop(prim::Formula inner, prim::Formula outer, bool is_second) {
  return HWY_DYNAMIC_DISPATCH(find_pair_loop)(inner, outer, is_second);
}

}  // namespace sorus::cpu
#endif
