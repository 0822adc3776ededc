// The maximum may pass over a NaN, because the sum of exponentials then carries it to the whole row. So does the NaN of
// subtracting an infinite maximum from itself.
#include "backends/cpu/softmax_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/softmax_simd.cpp"
#include "hwy/foreach_target.h"
// The headers below are compiled once for each target.
#include "backends/cpu/simd_rows-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;  // NOLINT(google-build-using-namespace)

HWY_INLINE float row_max(const float* x, int64_t length) {
  return max_lanes(fold_pieces(
      0, length, splat(-INFINITY),
      [=](Vec max, auto piece) HWY_ATTR { return at_least(max, piece.load(x, -INFINITY)); },
      [](Vec a, Vec b) HWY_ATTR { return at_least(a, b); }));
}

HWY_FLATTEN void softmax(const float* x, int64_t length, float* y) {
  const Vec max = splat(row_max(x, length));
  const float sum = sum_pieces(length, [=](Vec total, auto piece) HWY_ATTR {
    piece.prefetch(x + length);
    const Vec power = exp_nonpositive(piece.load(x, -INFINITY) - max);
    piece.store(power, y);
    return total + power;
  });
  const Vec scale = splat(1.0F / sum);
  for_each_piece(length, [=](auto piece) HWY_ATTR { piece.store(piece.load(y) * scale, y); });
}

HWY_FLATTEN HWY_NOINLINE LogSumExp log_sum_exp(const float* x, int64_t length) {
  const float max = row_max(x, length);
  const float sum = sum_pieces(length, [=](Vec total, auto piece) HWY_ATTR {
    piece.prefetch(x + length);
    return total + exp_nonpositive(piece.load(x, -INFINITY) - splat(max));
  });
  return {max, std::log(sum)};
}

HWY_INLINE Vec log_probability(Vec x, LogSumExp total) { return (x - splat(total.max)) - splat(total.log_sum); }

HWY_FLATTEN void log_softmax(const float* x, int64_t length, float* y) {
  const LogSumExp total = log_sum_exp(x, length);
  for_each_piece(length, [=](auto piece) HWY_ATTR { piece.store(log_probability(piece.load(x), total), y); });
}

HWY_FLATTEN void softmax_backward(const float* grad, const float* y, int64_t length, float* grad_x) {
  const Vec dot = splat(sum_pieces(
      length, [=](Vec total, auto piece) HWY_ATTR { return hn::MulAdd(piece.load(grad), piece.load(y), total); }));
  for_each_piece(length, [=](auto piece) HWY_ATTR { piece.store((piece.load(grad) - dot) * piece.load(y), grad_x); });
}

HWY_FLATTEN void log_softmax_backward(const float* grad, const float* y, int64_t length, float* grad_x) {
  const Vec sum = splat(sum_pieces(length, [=](Vec total, auto piece) HWY_ATTR { return total + piece.load(grad); }));
  for_each_piece(length, [=](auto piece) HWY_ATTR {
    piece.store(hn::NegMulAdd(exp_nonpositive(piece.load(y)), sum, piece.load(grad)), grad_x);
  });
}

HWY_FLATTEN void down_columns(const float* x, int64_t rows, int64_t row_stride, int64_t columns, bool log, float* y) {
  float max[SoftmaxLoops::kMaxColumns], sum[SoftmaxLoops::kMaxColumns], lost[SoftmaxLoops::kMaxColumns];
  const int64_t padded = (columns + kLanes - 1) / kLanes * kLanes, end = rows * row_stride;
  for (int64_t i = 0; i < padded; i += kLanes) {
    store(splat(-INFINITY), max + i);
    store(splat(0.0F), sum + i);
    store(splat(0.0F), lost + i);
  }
  for (int64_t at = 0; at < end; at += row_stride) {
    for_each_piece(columns, [&](auto piece) HWY_ATTR {
      store(at_least(load(max + piece.start), piece.load(x + at)), max + piece.start);
    });
  }
  for (int64_t at = 0; at < end; at += row_stride) {
    for_each_piece(columns, [&](auto piece) HWY_ATTR {
      const int64_t i = piece.start;
      const Vec shifted = piece.load(x + at) - load(max + i), power = exp_nonpositive(shifted);
      piece.store(log ? shifted : power, y + at);
      // Each column is one long chain of additions, so it is compensated (Kahan).
      const Vec before = load(sum + i), term = power - load(lost + i), after = before + term;
      store((after - before) - term, lost + i);
      store(after, sum + i);
    });
  }
  for (int64_t i = 0; i < padded; i += kLanes)
    store(log ? simd::log(load(sum + i)) : splat(1.0F) / load(sum + i), sum + i);
  for (int64_t at = 0; at < end; at += row_stride) {
    for_each_piece(columns, [&](auto piece) HWY_ATTR {
      const Vec value = piece.load(y + at), total = load(sum + piece.start);
      piece.store(log ? value - total : value * total, y + at);
    });
  }
}

HWY_FLATTEN float weighted_log_sum(const float* x, const float* weights, int64_t length, LogSumExp total) {
  return sum_pieces(length, [=](Vec sum, auto piece) HWY_ATTR {
    const Vec term = piece.clip(log_probability(piece.load(x), total));
    return weights ? hn::MulAdd(term, piece.load(weights), sum) : sum + term;
  });
}

HWY_FLATTEN void scaled_softmax(const float* x, const float* weights, int64_t length, LogSumExp total, float scale,
                                float offset, float* y) {
  for_each_piece(length, [=](auto piece) HWY_ATTR {
    const Vec shift = weights ? splat(-offset) * piece.load(weights) : splat(-offset);
    piece.store(hn::MulAdd(exp_nonpositive(log_probability(piece.load(x, total.max), total)), splat(scale), shift), y);
  });
}

SoftmaxLoops vector_loops() {
  return {softmax,      log_softmax, softmax_backward, log_softmax_backward,
          down_columns, log_sum_exp, weighted_log_sum, scaled_softmax};
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(vector_loops);

SoftmaxLoops softmax_loops() { return HWY_DYNAMIC_DISPATCH(vector_loops)(); }

}  // namespace sorus::cpu
#endif
