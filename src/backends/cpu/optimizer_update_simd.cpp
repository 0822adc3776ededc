#include "backends/cpu/optimizer_update_simd.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/optimizer_update_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The operands of a loop, and the factors and steps that the rules share.
template <class T>
class Operands {
 public:
  using D = hn::CappedTag<T, kUpdateLanes>;
  using V = hn::Vec<D>;

  HWY_INLINE Operands(const UpdateFactors& factors, void* const* operands)
      : rate(splat(factors.rate)),
        momentum(splat(factors.momentum)),
        mean_weight(splat(factors.mean_weight)),
        square_keep(splat(factors.square_keep)),
        square_weight(splat(factors.square_weight)),
        eps(splat(factors.eps)),
        sign_(splat(factors.sign)),
        decay_(splat(factors.decay)),
        floor_(splat(factors.flush ? std::numeric_limits<T>::min() : 0)),
        decays_(factors.decay != 0) {
    for (int i = 0; i < kCount; ++i) data_[i] = static_cast<T*>(operands[i]);
  }

  static HWY_INLINE V splat(double value) { return hn::Set(D(), static_cast<T>(value)); }
  static HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(D())); }

  HWY_INLINE bool has_state(int state) const { return data_[1 + state] != nullptr; }
  HWY_INLINE V parameter(int64_t i) const { return hn::LoadU(D(), data_[0] + i); }
  HWY_INLINE V state(int state, int64_t i) const { return hn::LoadU(D(), data_[1 + state] + i); }
  HWY_INLINE V gradient(int64_t i, V parameter) const {
    const V gradient = hn::Mul(hn::LoadU(D(), data_[kCount - 1] + i), sign_);
    return decays_ ? hn::MulAdd(parameter, decay_, gradient) : gradient;
  }

  HWY_INLINE void set_parameter(int64_t i, V value) const { hn::StoreU(value, D(), data_[0] + i); }
  /// Returns what it stored.
  HWY_INLINE V set_state(int state, int64_t i, V value) const {
    value = hn::IfThenZeroElse(hn::Lt(hn::Abs(value), floor_), value);
    hn::StoreU(value, D(), data_[1 + state] + i);
    return value;
  }

  const V rate, momentum, mean_weight, square_keep, square_weight, eps;

 private:
  static constexpr int kCount = 5;

  V sign_;
  V decay_;
  V floor_;
  T* data_[kCount];
  bool decays_;
};

template <class T>
void sgd(const UpdateFactors& factors, void* const* operands, int64_t count) {
  const Operands<T> at(factors, operands);
  const bool nesterov = factors.nesterov;
  for (int64_t i = 0; i < count; i += at.lanes()) {
    const auto parameter = at.parameter(i);
    auto direction = at.gradient(i, parameter);
    if (at.has_state(0)) {
      const auto buffer =
          at.set_state(0, i, hn::MulAdd(at.state(0, i), at.momentum, hn::Mul(direction, at.mean_weight)));
      direction = nesterov ? hn::MulAdd(buffer, at.momentum, direction) : buffer;
    }
    at.set_parameter(i, hn::NegMulAdd(direction, at.rate, parameter));
  }
}

template <class T>
void adam(const UpdateFactors& factors, void* const* operands, int64_t count) {
  const Operands<T> at(factors, operands);
  const auto shrink = at.splat(factors.shrink);
  const auto root_scale = at.splat(factors.root_scale);
  const auto lookahead = at.splat(factors.lookahead);
  const bool nesterov = factors.nesterov;
  for (int64_t i = 0; i < count; i += at.lanes()) {
    const auto parameter = at.parameter(i);
    const auto gradient = at.gradient(i, parameter);
    // Both loads come before the stores: a load waits for an earlier store at the same offset in another page.
    const auto old_mean = hn::Mul(at.state(0, i), at.momentum);
    const auto old_square = hn::Mul(at.state(1, i), at.square_keep);
    const auto mean = at.set_state(0, i, hn::MulAdd(gradient, at.mean_weight, old_mean));
    auto square = at.set_state(1, i, hn::MulAdd(hn::Mul(gradient, at.square_weight), gradient, old_square));
    if (at.has_state(2)) {
      const auto largest = at.state(2, i);  // compared so that a NaN in `square` wins
      square = at.set_state(2, i, hn::IfThenElse(hn::Lt(square, largest), largest, square));
    }
    const auto ahead = nesterov ? hn::MulAdd(gradient, lookahead, mean) : mean;
    const auto direction = hn::Div(ahead, hn::MulAdd(hn::Sqrt(square), root_scale, at.eps));
    at.set_parameter(i, hn::NegMulAdd(direction, at.rate, hn::Mul(parameter, shrink)));
  }
}

template <class T>
void rmsprop(const UpdateFactors& factors, void* const* operands, int64_t count) {
  const Operands<T> at(factors, operands);
  for (int64_t i = 0; i < count; i += at.lanes()) {
    const auto parameter = at.parameter(i);
    const auto gradient = at.gradient(i, parameter);
    const auto weighted = hn::Mul(gradient, at.square_weight);
    auto square = at.set_state(0, i, hn::MulAdd(weighted, gradient, hn::Mul(at.state(0, i), at.square_keep)));
    if (at.has_state(1)) {
      const auto mean = at.set_state(1, i, hn::MulAdd(at.state(1, i), at.square_keep, weighted));
      // A square that was flushed must not make the variance negative.
      square = hn::IfThenZeroElse(hn::Eq(square, at.splat(0)), hn::NegMulAdd(mean, mean, square));
    }
    auto direction = hn::Div(gradient, hn::Add(hn::Sqrt(square), at.eps));
    if (at.has_state(2)) direction = at.set_state(2, i, hn::MulAdd(at.state(2, i), at.momentum, direction));
    at.set_parameter(i, hn::NegMulAdd(direction, at.rate, parameter));
  }
}

template <class T>
void adadelta(const UpdateFactors& factors, void* const* operands, int64_t count) {
  const Operands<T> at(factors, operands);
  for (int64_t i = 0; i < count; i += at.lanes()) {
    const auto parameter = at.parameter(i);
    const auto gradient = at.gradient(i, parameter);
    const auto moves = at.state(1, i);
    const auto square = at.set_state(
        0, i, hn::MulAdd(hn::Mul(gradient, at.square_weight), gradient, hn::Mul(at.state(0, i), at.square_keep)));
    const auto move = hn::Mul(hn::Sqrt(hn::Div(hn::Add(moves, at.eps), hn::Add(square, at.eps))), gradient);
    at.set_state(1, i, hn::MulAdd(hn::Mul(move, at.square_weight), move, hn::Mul(moves, at.square_keep)));
    at.set_parameter(i, hn::NegMulAdd(move, at.rate, parameter));
  }
}

template <class T>
void adamax(const UpdateFactors& factors, void* const* operands, int64_t count) {
  const Operands<T> at(factors, operands);
  for (int64_t i = 0; i < count; i += at.lanes()) {
    const auto parameter = at.parameter(i);
    const auto gradient = at.gradient(i, parameter);
    const auto old_peak = hn::Mul(at.state(1, i), at.square_keep), size = hn::Add(hn::Abs(gradient), at.eps);
    const auto mean = at.set_state(0, i, hn::MulAdd(gradient, at.mean_weight, hn::Mul(at.state(0, i), at.momentum)));
    const auto peak = at.set_state(1, i, hn::IfThenElse(hn::Lt(size, old_peak), old_peak, size));
    at.set_parameter(i, hn::NegMulAdd(hn::Div(mean, peak), at.rate, parameter));
  }
}

UpdateLoops loops_for(DType dtype) {
  if (dtype == DType::Float64) return {sgd<double>, adam<double>, rmsprop<double>, adadelta<double>, adamax<double>};
  return {sgd<float>, adam<float>, rmsprop<float>, adadelta<float>, adamax<float>};
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(loops_for);

UpdateLoops update_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(loops_for)(dtype); }

}  // namespace sorus::cpu
#endif
