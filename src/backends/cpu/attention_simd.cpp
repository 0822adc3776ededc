#include "backends/cpu/attention_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_simd.cpp"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After highway.h.
#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::load;
using simd::splat;
using simd::store;
using simd::Vec;

/// What to subtract from scores. While all are hidden it is zero, which makes their exponentials zero and not NaN.
HWY_INLINE Vec shift_for(Vec maximum) { return hn::IfThenZeroElse(maximum == splat(-INFINITY), maximum); }

void mask_to_bias(float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store(hn::IfThenElseZero(load(values + i) == splat(0), splat(-INFINITY)), values + i);
  }
}

void hide_future(QueryColumns scores, int64_t lead) {
  for (int64_t key = HWY_MAX(0, 1 - lead); key < scores.rows; ++key) {
    float* row = scores.data + key * kQueryTile;
    const int64_t hidden = HWY_MIN(key + lead, scores.queries);
    for (int64_t query = 0; query < hidden; query += kLanes) {
      const auto is_hidden = hn::FirstN(simd::Tag(), HWY_MIN(hidden - query, kLanes));
      store(hn::IfThenElse(is_hidden, splat(-INFINITY), load(row + query)), row + query);
    }
  }
}

void exponentiate(QueryColumns scores, float* maxima, float* sums, float* mixed, int64_t features) {
  for (int64_t query = 0; query < scores.queries; query += kLanes) {
    float* column = scores.data + query;
    const Vec previous = load(maxima + query);
    Vec even = previous;
    Vec odd = load(column + (scores.rows - 1) * kQueryTile);
    for (int64_t key = 0; key + 1 < scores.rows; key += 2) {
      even = hn::Max(even, load(column + key * kQueryTile));
      odd = hn::Max(odd, load(column + (key + 1) * kQueryTile));
    }
    const Vec maximum = hn::Max(even, odd);
    const Vec shift = shift_for(maximum);
    Vec sum = splat(0);
    for (int64_t key = 0; key < scores.rows; ++key) {
      const Vec weight = simd::exp_nonpositive(load(column + key * kQueryTile) - shift);
      store(weight, column + key * kQueryTile);
      sum += weight;
    }
    const Vec decay = simd::exp_nonpositive(previous - shift);
    store(maximum, maxima + query);
    store(hn::MulAdd(load(sums + query), decay, sum), sums + query);
    for (float* row = mixed + query; row < mixed + features * kQueryTile; row += kQueryTile) {
      store(load(row) * decay, row);
    }
  }
}

void scale_queries(QueryColumns values, const float* factors) {
  for (int64_t query = 0; query < values.queries; query += kLanes) {
    const Vec factor = load(factors + query);
    for (int64_t i = query; i < values.rows * kQueryTile; i += kQueryTile) {
      store(load(values.data + i) * factor, values.data + i);
    }
  }
}

void differentiate(QueryColumns scores, float* grads, const float* shifts, const float* factors, const float* deltas) {
  for (int64_t query = 0; query < scores.queries; query += kLanes) {
    const Vec shift = load(shifts + query);
    const Vec factor = load(factors + query);
    const Vec delta = load(deltas + query);
    for (int64_t i = query; i < scores.rows * kQueryTile; i += kQueryTile) {
      const Vec weight = simd::exp_nonpositive(load(scores.data + i) - shift) * factor;
      store(weight, scores.data + i);
      store(weight * (load(grads + i) - delta), grads + i);
    }
  }
}

RowTotal softmax_row(float* scores, int64_t keys) {
  Vec maximum = splat(-INFINITY);
  for (int64_t i = 0; i < keys; i += kLanes) {
    maximum = hn::Max(maximum, load(scores + i, HWY_MIN(keys - i, kLanes), -INFINITY));
  }
  const Vec shift = shift_for(splat(simd::max_lanes(maximum)));
  constexpr int64_t kRun = 256;
  double total = 0;
  for (int64_t start = 0; start < keys; start += kRun) {
    Vec sum = splat(0);
    for (int64_t i = start; i < HWY_MIN(start + kRun, keys); i += kLanes) {
      const Vec weight = simd::exp_nonpositive(load(scores + i, HWY_MIN(keys - i, kLanes), -INFINITY) - shift);
      store(weight, scores + i);
      sum += weight;
    }
    total += simd::sum_lanes(sum);
  }
  const Vec factor = splat(total == 0 ? 0 : static_cast<float>(1 / total));
  for (int64_t i = 0; i < keys; i += kLanes) store(load(scores + i) * factor, scores + i);
  return {hn::GetLane(shift), static_cast<float>(total)};
}

const AttentionSteps* attention_table() {
  static constexpr AttentionSteps kSteps = {mask_to_bias,  hide_future,   exponentiate,
                                            scale_queries, differentiate, softmax_row};
  return &kSteps;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(attention_table);

const AttentionSteps& attention_steps() { return *HWY_DYNAMIC_DISPATCH(attention_table)(); }

}  // namespace sorus::cpu
#endif
