#include "backends/cpu/normalization_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/normalization_simd.cpp"
#include "hwy/foreach_target.h"
// The headers below are compiled once for each target.
#include "backends/cpu/simd_rows-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;  // NOLINT(google-build-using-namespace)

HWY_INLINE Vec normal(Vec x, RowMoments moments) {
  return (x - splat(moments.mean)) * splat(moments.inverse_deviation);
}

HWY_FLATTEN RowMoments moments(const float* x, int64_t length, bool centers, float eps) {
  const auto count = static_cast<float>(length);
  // Summing distances from the first element makes the mean of a constant row exact.
  const float first = x[0];
  const auto add_distance = [=](Vec total, auto piece)
                                HWY_ATTR { return total + (piece.load(x, first) - splat(first)); };
  const float mean = centers ? first + sum_pieces(length, add_distance) / count : 0.0F;
  const float squares = sum_pieces(length, [=](Vec total, auto piece) HWY_ATTR {
    const Vec deviation = piece.load(x, mean) - splat(mean);
    return hn::MulAdd(deviation, deviation, total);
  });
  return {mean, 1.0F / std::sqrt(squares / count + eps)};
}

HWY_FLATTEN void normalize(const float* x, int64_t length, RowMoments moments, const float* weights,
                           const float* biases, float* y) {
  for_each_piece(length, [=](auto piece) HWY_ATTR {
    piece.prefetch(x + length);
    const Vec weight = weights ? piece.load(weights) : splat(1.0F), bias = biases ? piece.load(biases) : splat(0.0F);
    piece.store(hn::MulAdd(normal(piece.load(x), moments), weight, bias), y);
  });
}

HWY_FLATTEN void normalize_channel(const float* x, int64_t length, RowMoments moments, float weight, float bias,
                                   float* y) {
  for_each_piece(length, [=](auto piece) HWY_ATTR {
    piece.store(hn::MulAdd(normal(piece.load(x), moments), splat(weight), splat(bias)), y);
  });
}

HWY_FLATTEN GradientMoments gradient_sums(const float* grad, const float* x, int64_t length, RowMoments moments,
                                          const float* weights, float* grad_weights, float* grad_biases) {
  constexpr int64_t kBlock = 256 * kLanes;
  double plain = 0, with_normal = 0;
  for (int64_t begin = 0; begin < length; begin += kBlock) {
    Vec block_plain = splat(0.0F), block_with_normal = splat(0.0F);
    for_each_piece(HWY_MIN(kBlock, length - begin), [&](auto piece) HWY_ATTR {
      piece.start += begin;
      const Vec g = piece.load(grad), n = normal(piece.load(x, moments.mean), moments);
      if (grad_weights) piece.store(hn::MulAdd(g, n, piece.load(grad_weights)), grad_weights);
      if (grad_biases) piece.store(g + piece.load(grad_biases), grad_biases);
      const Vec weighted = weights ? g * piece.load(weights) : g;
      block_plain = block_plain + weighted;
      block_with_normal = hn::MulAdd(weighted, n, block_with_normal);
    });
    plain += sum_lanes(block_plain);
    with_normal += sum_lanes(block_with_normal);
  }
  return {static_cast<float>(plain), static_cast<float>(with_normal)};
}

HWY_FLATTEN void input_gradient(const float* grad, const float* x, int64_t length, RowMoments moments,
                                const float* weights, float weight, GradientMoments means, float* grad_x) {
  for_each_piece(length, [=](auto piece) HWY_ATTR {
    piece.prefetch(grad + length);
    piece.prefetch(x + length);
    const Vec weighted = weights ? piece.load(grad) * piece.load(weights) : piece.load(grad);
    const Vec centered = hn::MulSub(weighted, splat(weight), splat(means.plain));
    const Vec projected = hn::NegMulAdd(normal(piece.load(x), moments), splat(means.with_normal), centered);
    piece.store(projected * splat(moments.inverse_deviation), grad_x);
  });
}

NormalizationLoops vector_loops() { return {moments, normalize, normalize_channel, gradient_sums, input_gradient}; }

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(vector_loops);

NormalizationLoops normalization_loops() { return HWY_DYNAMIC_DISPATCH(vector_loops)(); }

}  // namespace sorus::cpu
#endif
