#include "backends/cpu/max_pool_simd.h"

#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/max_pool_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::Vec;

using IndexTag = hn::RebindToSigned<simd::Tag>;
using Indices = hn::Vec<IndexTag>;

HWY_INLINE Indices splat_index(int64_t value) { return hn::Set(IndexTag(), static_cast<int32_t>(value)); }

template <bool kIndices>
struct Maximum {
  HWY_INLINE void consider(Vec candidate, Indices index) {
    const auto wins = hn::Or(candidate > value, hn::IsNaN(candidate));
    value = hn::IfThenElse(wins, candidate, value);
    if (kIndices) position = hn::IfThenElse(hn::RebindMask(IndexTag(), wins), index, position);
  }

  /// Writes the first `count` lanes.
  HWY_INLINE void store(const MaxPoolRows& job, int64_t offset, int64_t count) const {
    HWY_ALIGN int32_t narrow[kLanes];
    if (kIndices) hn::Store(position, IndexTag(), narrow);
    if (count < kLanes) {
      simd::store(value, job.values + offset, count);
      for (int64_t i = 0; kIndices && i < count; ++i) job.indices[offset + i] = narrow[i];
      return;
    }
    simd::store(value, job.values + offset);
    const hn::ScalableTag<int64_t> wide;
    for (int64_t i = 0; kIndices && i < kLanes; i += hn::Lanes(wide)) {
      const auto half = hn::Load(hn::Rebind<int32_t, decltype(wide)>(), narrow + i);
      hn::StoreU(hn::PromoteTo(wide, half), wide, job.indices + offset + i);
    }
  }

  Indices position;
  Vec value = simd::splat(-INFINITY);
};

template <int kStride>
HWY_INLINE Vec load_strided(const float* source) {
#if HWY_TARGET != HWY_SCALAR
  if (kStride == 2) return hn::ConcatEven(simd::Tag(), simd::load(source + kLanes), simd::load(source));
#endif
  return simd::load(source);
}

template <bool kIndices, int kStride>
void pool_planar(const MaxPoolRows& given) {
  const MaxPoolRows job = given;
  const prim::Windows windows = *job.column_windows;
  const Indices lanes = hn::Iota(IndexTag(), 0);
  const Indices steps = kStride == 2 ? lanes + lanes : lanes;
  for (int64_t row = 0; row < job.row_count; ++row) {
    const prim::Window window = job.rows[row];
    for (int64_t column = 0; column < windows.count; column += kLanes) {
      Maximum<kIndices> best = {hn::LoadU(IndexTag(), job.first_columns + column) +
                                splat_index(window.first * job.width)};
      for (int64_t i = 0; i < window.count; ++i) {
        const int64_t start = (window.first + i * job.row_dilation) * job.width;
        for (int64_t j = 0; j < windows.kernel; ++j) {
          const int64_t left = column * kStride + j * windows.dilation - windows.padding;
          const Indices at = steps + splat_index(left);
          const auto inside = hn::And(at > splat_index(-1), splat_index(job.width) > at);
          best.consider(hn::IfThenElse(hn::RebindMask(simd::Tag(), inside),
                                       load_strided<kStride>(job.source + (start + left)), simd::splat(-INFINITY)),
                        at + splat_index(start));
        }
      }
      // What runs over the end of a row is replaced by the next.
      const int64_t offset = row * windows.count + column;
      best.store(job, offset, job.room - offset);
    }
  }
}

template <bool kIndices>
void pool_interleaved(const MaxPoolRows& given) {
  const MaxPoolRows job = given;
  const int64_t count = job.column_windows->count, dilation = job.column_windows->dilation;
  for (int64_t row = 0; row < job.row_count; ++row) {
    for (int64_t column = 0; column < count; ++column) {
      const prim::Window rows = job.rows[row], columns = job.columns[column];
      const int64_t first = rows.first * job.width + columns.first;
      for (int64_t next = 0; next < job.channels; next += kLanes) {
        const int64_t channel = HWY_MIN(next, job.channels - kLanes);  // the last vector may overlap the one before
        Maximum<kIndices> best = {splat_index(first)};
        for (int64_t i = 0; i < rows.count; ++i) {
          for (int64_t j = 0; j < columns.count; ++j) {
            const int64_t index = first + i * job.row_dilation * job.width + j * dilation;
            best.consider(simd::load(job.source + index * job.channels + channel), splat_index(index));
          }
        }
        best.store(job, (row * count + column) * job.channels + channel, kLanes);
      }
    }
  }
}

void planar(const MaxPoolRows& job) {
  if (job.column_windows->stride == 1) return job.indices ? pool_planar<true, 1>(job) : pool_planar<false, 1>(job);
  return job.indices ? pool_planar<true, 2>(job) : pool_planar<false, 2>(job);
}

void interleaved(const MaxPoolRows& job) { job.indices ? pool_interleaved<true>(job) : pool_interleaved<false>(job); }

const MaxPoolLoops* max_pool_table() {
  static constexpr MaxPoolLoops kLoops = {kLanes, planar, interleaved};
  return &kLoops;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(max_pool_table);

const MaxPoolLoops& max_pool_loops() {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(max_pool_table)();
}

}  // namespace sorus::cpu
#endif
