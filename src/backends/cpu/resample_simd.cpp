#include "backends/cpu/resample_simd.h"

#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/resample_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::Vec;

HWY_FLATTEN void combine(const prim::SparseMatrix& matrix, ResampleShape shape, const float* source, float* target,
                         int64_t begin, int64_t end) {
  const int64_t rows = matrix.rows();
  source += begin / rows * shape.size * shape.inner;
  target += begin * shape.inner;
  for (int64_t index = begin, row = begin % rows; index < end; ++index, target += shape.inner) {
    const auto* first = matrix.entries.data() + matrix.starts[row];
    const auto* last = matrix.entries.data() + matrix.starts[row + 1];
    simd::for_each_piece(shape.inner, [&](auto piece) HWY_ATTR {
      Vec sum = simd::splat(0);
      for (const auto* entry = first; entry != last; ++entry) {
        const Vec weight = simd::splat(static_cast<float>(entry->weight));
        sum = hn::MulAdd(weight, piece.load(source + entry->column * shape.inner), sum);
      }
      piece.store(sum, target);
    });
    if (++row == rows) {
      row = 0;
      source += shape.size * shape.inner;
    }
  }
}

void shuffle(const Shuffles& shuffles, const float* source, float* target, int64_t count) {
  const int64_t size = shuffles.size, results = shuffles.results;
  const int64_t* starts = shuffles.starts.data();
  const int32_t* lanes = shuffles.lanes.data();
  const float* weights = shuffles.weights.data();
  for (int64_t row = 0; row < count; ++row) {
    int64_t term = 0, offset = row * results;
    for (const int64_t end : shuffles.ends) {
      Vec sum = simd::splat(0);
      for (; term < end; ++term) {
        const int64_t start = row * size + starts[term], left = count * size - start;
        const Vec loaded = left >= kLanes ? simd::load(source + start) : simd::load(source + start, left);
        const Vec moved = hn::TableLookupLanes(loaded, hn::SetTableIndices(simd::Tag(), lanes + term * kLanes));
        const Vec weight = simd::load(weights + term * kLanes);
        // A lane that takes no part must not turn an infinity into NaN.
        sum = hn::MulAdd(weight, hn::IfThenZeroElse(weight == simd::splat(0), moved), sum);
      }
      // What runs over the end of a row is replaced by the next.
      const int64_t room = count * results - offset;
      room >= kLanes ? simd::store(sum, target + offset) : simd::store(sum, target + offset, room);
      offset += kLanes;
    }
  }
}

const ResampleLoops* resample_table() {
  static constexpr ResampleLoops kLoops = {kLanes, combine, shuffle};
  return &kLoops;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(resample_table);

const ResampleLoops& resample_loops() {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(resample_table)();
}

}  // namespace sorus::cpu
#endif
