// Vector loops for the common formulas on int32, which would otherwise be widened to int64 and go one at a time.
#include "backends/cpu/pointwise_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pointwise_int32_simd.cpp"
#include "hwy/foreach_target.h"
// The order matters: Highway is included once for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET < HWY_EMU128
namespace hn = hwy::HWY_NAMESPACE;
using namespace prim::constants;
using Element = int32_t;

namespace math {
using Tag = hn::ScalableTag<Element>;
using Vec = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Vec splat(Element value) { return hn::Set(Tag(), value); }
HWY_INLINE Vec load(const Element* source) { return hn::LoadU(Tag(), source); }
HWY_INLINE void store(Vec x, Element* target) { hn::StoreU(x, Tag(), target); }
HWY_INLINE Vec load(const Element* source, int64_t count, Element fill) {
  Element lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : fill;
  return load(lanes);
}
}  // namespace math
using math::kLanes;

struct Value {
  HWY_INLINE Value(math::Vec vector) : v(vector) {}
  math::Vec v;
};

HWY_INLINE Value operator+(Value a, Value b) { return hn::Add(a.v, b.v); }
HWY_INLINE Value operator-(Value a, Value b) { return hn::Sub(a.v, b.v); }
HWY_INLINE Value operator*(Value a, Value b) { return hn::Mul(a.v, b.v); }
HWY_INLINE Value operator-(Value a) { return hn::Neg(a.v); }
HWY_INLINE Value operator&(Value a, Value b) { return hn::And(a.v, b.v); }
HWY_INLINE Value operator|(Value a, Value b) { return hn::Or(a.v, b.v); }
HWY_INLINE Value operator^(Value a, Value b) { return hn::Xor(a.v, b.v); }
HWY_INLINE Value abs(Value a) { return hn::Abs(a.v); }
HWY_INLINE Value maximum(Value a, Value b) { return hn::Max(a.v, b.v); }
HWY_INLINE Value minimum(Value a, Value b) { return hn::Min(a.v, b.v); }
HWY_INLINE math::Vec as_vector(Value a) { return a.v; }

#include "backends/cpu/pointwise_rows.inc"

template <prim::Formula... kFormulas>
PointwiseLoop find_among(prim::Formula formula) {
  PointwiseLoop::Function loop = nullptr;
  ((loop = formula == kFormulas ? run<Body<kFormulas>, prim::info(kFormulas).arity, kLongestStep> : loop), ...);
  return loop;
}

PointwiseLoop find_loop(prim::Formula formula) {
  using F = prim::Formula;
  return find_among<F::add, F::sub, F::mul, F::square, F::neg, F::abs, F::bitwise_and, F::bitwise_or, F::bitwise_xor,
                    F::maximum, F::minimum, F::clamp>(formula);
}
#else
PointwiseLoop find_loop(prim::Formula) { return nullptr; }
#endif

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(find_loop);

PointwiseLoop int32_loop(prim::Formula formula) { return HWY_DYNAMIC_DISPATCH(find_loop)(formula); }

}  // namespace sorus::cpu
#endif
