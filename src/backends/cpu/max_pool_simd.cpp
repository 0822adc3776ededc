#include "backends/cpu/max_pool_simd.h"

#include <cstring>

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

/// `(x - centre) * slope + offset` if `kNormalizes`, and else `x`.
template <bool kNormalizes>
struct Affine {
  /// `read` makes a vector from the address of a coefficient.
  template <class Read>
  HWY_INLINE Affine(const Normalizing& given, int64_t channel, const Read& read)
      : centre(kNormalizes ? read(given.centre + channel) : simd::splat(0)),
        slope(kNormalizes ? read(given.slope + channel) : centre),
        offset(kNormalizes ? read(given.offset + channel) : centre) {}

  HWY_INLINE Vec operator()(Vec x) const { return kNormalizes ? hn::MulAdd(x - centre, slope, offset) : x; }

  Vec centre, slope, offset;
};

template <bool kIndices, bool kNormalizes>
struct Maximum {
  HWY_INLINE void consider(Vec candidate, Indices index, Vec source) {
    const auto wins = hn::Or(candidate > value, hn::IsNaN(candidate));
    value = hn::IfThenElse(wins, candidate, value);
    if (kIndices) position = hn::IfThenElse(hn::RebindMask(IndexTag(), wins), index, position);
    if (kIndices && kNormalizes) picked = hn::IfThenElse(wins, source, picked);
  }

  /// Writes the first `count` lanes.
  HWY_INLINE void store(const MaxPoolRows& job, int64_t offset, int64_t count) const {
    const auto write = [&](Vec lanes, float* target) HWY_ATTR {
      if (count >= kLanes) return simd::store(lanes, target + offset);
      HWY_ALIGN float all[kLanes];
      simd::store(lanes, all);
      std::memcpy(target + offset, all, count * sizeof(float));
    };
    write(value, job.values);
    if (!kIndices) return;
    if (kNormalizes) {
      write(picked, job.normalizing.picked);
      return write(hn::BitCast(simd::Tag(), position), reinterpret_cast<float*>(job.normalizing.indices));
    }
    HWY_ALIGN int32_t narrow[kLanes];
    hn::Store(position, IndexTag(), narrow);
    if (count < kLanes) {
      for (int64_t i = 0; i < count; ++i) job.indices[offset + i] = narrow[i];
      return;
    }
    const hn::ScalableTag<int64_t> wide;
    for (int64_t i = 0; i < kLanes; i += hn::Lanes(wide)) {
      const auto half = hn::Load(hn::Rebind<int32_t, decltype(wide)>(), narrow + i);
      hn::StoreU(hn::PromoteTo(wide, half), wide, job.indices + offset + i);
    }
  }

  /// Both start as those of the window's first element, which stays the maximum if all are minus infinity.
  Indices position;
  Vec picked;
  Vec value = simd::splat(-INFINITY);
};

template <int kStride>
HWY_INLINE Vec load_strided(const float* source) {
#if HWY_TARGET != HWY_SCALAR
  if (kStride == 2) return hn::ConcatEven(simd::Tag(), simd::load(source + kLanes), simd::load(source));
#endif
  return simd::load(source);
}

/// `kClips` says whether any window reaches beyond the left or the right edge.
template <bool kIndices, bool kNormalizes, int kStride, bool kClips>
HWY_FLATTEN void pool_planar(const MaxPoolRows& given) {
  const MaxPoolRows job = given;
  const prim::Windows windows = *job.column_windows;
  const Indices lanes = hn::Iota(IndexTag(), 0);
  const Indices steps = kStride == 2 ? lanes + lanes : lanes, dilation = splat_index(windows.dilation);
  const Affine<kNormalizes> affine(job.normalizing, 0, [](const float* one) HWY_ATTR { return simd::splat(*one); });
  for (int64_t row = 0; row < job.row_count; ++row) {
    const prim::Window window = job.rows[row];
    for (int64_t column = 0; column < windows.count; column += kLanes) {
      const int64_t left = column * kStride - windows.padding, top = window.first * job.width;
      const Indices first = hn::LoadU(IndexTag(), job.first_columns + column) + splat_index(top);
      Maximum<kIndices, kNormalizes> best = {first, load_strided<kStride>(job.source + (top + left))};
      for (int64_t i = 0; i < window.count; ++i) {
        const int64_t start = top + i * job.row_dilation * job.width;
        const Indices before = splat_index(start - 1), after = splat_index(start + job.width);
        Indices index = steps + splat_index(start + left);
        for (int64_t j = 0; j < windows.kernel; ++j, index = index + dilation) {
          const Vec source = load_strided<kStride>(job.source + (start + left + j * windows.dilation));
          Vec candidate = affine(source);
          if (kClips) {
            const auto inside = hn::RebindMask(simd::Tag(), hn::And(index > before, after > index));
            candidate = hn::IfThenElse(inside, candidate, simd::splat(-INFINITY));
            if (i == 0) best.picked = hn::IfThenElse(hn::RebindMask(simd::Tag(), index == first), source, best.picked);
          }
          best.consider(candidate, index, source);
        }
      }
      // What runs over the end of a row is replaced by the next.
      const int64_t offset = row * windows.count + column;
      best.store(job, offset, job.room - offset);
    }
  }
}

/// `kWidth` channels at a time: a vector of them, or one.
template <bool kIndices, bool kNormalizes, int64_t kWidth>
HWY_FLATTEN void pool_interleaved(const MaxPoolRows& given) {
  const MaxPoolRows job = given;
  const int64_t count = job.column_windows->count, dilation = job.column_windows->dilation;
  const int64_t down = job.row_dilation * job.width, across = dilation * job.channels;
  const auto read = [](const float* at) HWY_ATTR { return kWidth == 1 ? simd::splat(*at) : simd::load(at); };
  for (int64_t row = 0; row < job.row_count; ++row) {
    for (int64_t column = 0; column < count; ++column) {
      const prim::Window rows = job.rows[row], columns = job.columns[column];
      const int64_t first = rows.first * job.width + columns.first;
      for (int64_t next = 0; next < job.channels; next += kWidth) {
        const int64_t channel = HWY_MIN(next, job.channels - kWidth);  // the last vector may overlap the one before
        const Affine<kNormalizes> affine(job.normalizing, channel, read);
        Maximum<kIndices, kNormalizes> best = {splat_index(first), read(job.source + first * job.channels + channel)};
        for (int64_t i = 0, start = first; i < rows.count; ++i, start += down) {
          const float* at = job.source + start * job.channels + channel;
          for (int64_t j = 0; j < columns.count; ++j) {
            const Vec source = read(at + j * across);
            best.consider(affine(source), splat_index(start + j * dilation), source);
          }
        }
        best.store(job, (row * count + column) * job.channels + channel, kWidth);
      }
    }
  }
}

template <int kStride, bool kClips>
void any_planar(const MaxPoolRows& job) {
  if (job.normalizing.indices) return pool_planar<true, true, kStride, kClips>(job);
  if (job.normalizing.centre) return pool_planar<false, true, kStride, kClips>(job);
  job.indices ? pool_planar<true, false, kStride, kClips>(job) : pool_planar<false, false, kStride, kClips>(job);
}

void planar(const MaxPoolRows& job) {
  const prim::Windows& windows = *job.column_windows;
  const bool clips = windows.padding > 0 || job.columns[windows.count - 1].count < windows.kernel;
  if (windows.stride == 1) return clips ? any_planar<1, true>(job) : any_planar<1, false>(job);
  clips ? any_planar<2, true>(job) : any_planar<2, false>(job);
}

template <int64_t kWidth>
void interleaved(const MaxPoolRows& job) {
  if (job.normalizing.indices) return pool_interleaved<true, true, kWidth>(job);
  if (job.normalizing.centre) return pool_interleaved<false, true, kWidth>(job);
  job.indices ? pool_interleaved<true, false, kWidth>(job) : pool_interleaved<false, false, kWidth>(job);
}

const MaxPoolLoops* max_pool_table() {
  static constexpr MaxPoolLoops kLoops = {kLanes, planar, interleaved<kLanes>, interleaved<1>};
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
