// Winograd's transforms. A correlation is the transpose of a product of polynomials, which can be taken by evaluating
// both at some points, multiplying the values and interpolating. The points are 0, pairs of opposite sign, and
// infinity.
#include <utility>

#include "backends/cpu/conv/panel_loops.h"
#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::splat;
using simd::Vec;

HWY_INLINE Vec plus(Vec x, float factor, Vec y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Vec minus(Vec x, float factor, Vec y) { return hn::NegMulAdd(splat(factor), y, x); }

/// The transforms along one axis, at the points 0, 1, -1 and infinity.
struct Two {
  static constexpr int kSide = 2;

  static HWY_INLINE void input(const Vec* x, Vec* y) {
    y[0] = x[0] - x[2];
    y[1] = x[2] + x[1];
    y[2] = x[2] - x[1];
    y[3] = x[3] - x[1];
  }
  static HWY_INLINE void output(const Vec* x, Vec* y) {
    y[0] = x[0] + (x[1] + x[2]);
    y[1] = x[3] + (x[1] - x[2]);
  }
  static HWY_INLINE void weight(const Vec* x, Vec* y) {
    y[0] = x[0];
    y[1] = splat(0.5F) * (x[0] + x[2] + x[1]);
    y[2] = splat(0.5F) * (x[0] + x[2] - x[1]);
    y[3] = x[2];
  }
};

/// At 0, a, -a, b, -b and infinity. Points on either side of 1 keep the coefficients, and so the errors, small.
struct Four {
  static constexpr int kSide = 4;
  static constexpr float kA = 0.625F, kB = 1.5F, kAA = kA * kA, kBB = kB * kB;
  /// For 0, a and b: the inverse of the product of the distances to the other finite points.
  static constexpr float kAtZero = 1 / (kAA * kBB);
  static constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB)), kAtB = 1 / (2 * kBB * (kBB - kAA));

  static HWY_INLINE void input(const Vec* x, Vec* y) {
    const Vec even_a = minus(x[4], kBB, x[2]), odd_a = minus(x[3], kBB, x[1]);
    const Vec even_b = minus(x[4], kAA, x[2]), odd_b = minus(x[3], kAA, x[1]);
    y[0] = minus(even_a, kAA, minus(x[2], kBB, x[0]));
    y[1] = plus(even_a, kA, odd_a);
    y[2] = minus(even_a, kA, odd_a);
    y[3] = plus(even_b, kB, odd_b);
    y[4] = minus(even_b, kB, odd_b);
    y[5] = minus(minus(x[5], kBB, x[3]), kAA, odd_a);
  }
  static HWY_INLINE void output(const Vec* x, Vec* y) {
    const Vec even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
    y[0] = x[0] + even_a + even_b;
    y[1] = plus(splat(kA) * odd_a, kB, odd_b);
    y[2] = plus(splat(kAA) * even_a, kBB, even_b);
    y[3] = plus(plus(x[5], kA * kAA, odd_a), kB * kBB, odd_b);
  }
  static HWY_INLINE void weight(const Vec* x, Vec* y) {
    const Vec even_a = plus(x[0], kAA, x[2]), even_b = plus(x[0], kBB, x[2]);
    y[0] = splat(kAtZero) * x[0];
    y[1] = splat(kAtA) * plus(even_a, kA, x[1]);
    y[2] = splat(kAtA) * minus(even_a, kA, x[1]);
    y[3] = splat(kAtB) * plus(even_b, kB, x[1]);
    y[4] = splat(kAtB) * minus(even_b, kB, x[1]);
    y[5] = x[2];
  }
  static HWY_INLINE void output_grad(const Vec* x, Vec* y) {
    const Vec even_a = plus(x[0], kAA, x[2]), odd_a = plus(x[1], kAA, x[3]);
    const Vec even_b = plus(x[0], kBB, x[2]), odd_b = plus(x[1], kBB, x[3]);
    y[0] = x[0];
    y[1] = plus(even_a, kA, odd_a);
    y[2] = minus(even_a, kA, odd_a);
    y[3] = plus(even_b, kB, odd_b);
    y[4] = minus(even_b, kB, odd_b);
    y[5] = x[3];
  }
  static HWY_INLINE void weight_grad(const Vec* x, Vec* y) {
    const Vec even_a = splat(kAtA) * (x[1] + x[2]), even_b = splat(kAtB) * (x[3] + x[4]);
    y[0] = plus(even_a + even_b, kAtZero, x[0]);
    y[1] = plus(splat(kAtA * kA) * (x[1] - x[2]), kAtB * kB, x[3] - x[4]);
    y[2] = plus(plus(x[5], kAA, even_a), kBB, even_b);
  }
};

/// Applies `along` down and then across a square of vectors. `load` and `store` take a row-major index.
template <int kFrom, int kTo, auto along, class Load, class Store>
HWY_INLINE void transform(const Load& load, const Store& store) {
  Vec middle[kTo][kFrom], x[kFrom], y[kTo];
#pragma GCC unroll 6
  for (int column = 0; column < kFrom; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < kFrom; ++row) x[row] = load(row * kFrom + column);
    along(x, y);
#pragma GCC unroll 6
    for (int row = 0; row < kTo; ++row) middle[row][column] = y[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < kTo; ++row) {
    along(middle[row], y);
#pragma GCC unroll 6
    for (int column = 0; column < kTo; ++column) store(row * kTo + column, y[column]);
  }
}

template <int kFrom, int kTo, auto along>
HWY_FLATTEN void from_pixels(const float* const* pixels, int64_t channels, float* points, int64_t stride) {
  simd::for_each_piece(channels, [&](auto piece) HWY_ATTR {
    float* point = points + piece.start;
    transform<kFrom, kTo, along>([&](int index) HWY_ATTR { return piece.load(pixels[index]); },
                                 [&](int, Vec y) HWY_ATTR { simd::store(y, std::exchange(point, point + stride)); });
  });
}

template <class Axis>
HWY_FLATTEN bool output(const float* points, int64_t stride, int64_t channels, const float* bias,
                        float* const* pixels) {
  Vec zeros = splat(0);
  simd::for_each_piece(channels, [&](auto piece) HWY_ATTR {
    Vec total = splat(0);
    const Vec offset = bias ? piece.load(bias) : splat(0);
    transform<Axis::kSide + 2, Axis::kSide, Axis::output>(
        [&](int index) HWY_ATTR { return simd::load(points + index * stride + piece.start); },
        [&](int index, Vec y) HWY_ATTR {
          total = total + y;
          piece.store(y + offset, pixels[index]);
        });
    zeros = hn::MulAdd(total, splat(0), zeros);
  });
  return hn::AllFalse(simd::Tag(), hn::IsNaN(zeros));
}

template <int kFrom, int kTo, auto along>
HWY_FLATTEN void between_planes(const float* from, int64_t from_stride, int64_t count, float* to, int64_t to_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform<kFrom, kTo, along>([&](int index) HWY_ATTR { return simd::load(from + index * from_stride + i); },
                                 [&](int index, Vec y) HWY_ATTR { simd::store(y, to + index * to_stride + i); });
  }
}

template <class Axis>
void weight(const float* taps, int64_t count, float* points, int64_t stride) {
  between_planes<3, Axis::kSide + 2, Axis::weight>(taps, count, count, points, stride);
}

void weight_grad(const float* points, int64_t stride, int64_t count, float* taps) {
  between_planes<6, 3, Four::weight_grad>(points, stride, count, taps, count);
}

const conv::WinogradLoops* conv_winograd(int64_t side) {
  static constexpr conv::WinogradLoops kTwo = {from_pixels<4, 4, Two::input>, output<Two>, weight<Two>};
  static constexpr conv::WinogradLoops kFour = {from_pixels<6, 6, Four::input>, output<Four>, weight<Four>,
                                                from_pixels<4, 6, Four::output_grad>, weight_grad};
  return side == 2 ? &kTwo : &kFour;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(conv_winograd);

const conv::WinogradLoops& conv::winograd_loops(int64_t side) {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(conv_winograd)(side);
}

}  // namespace sorus::cpu
#endif
