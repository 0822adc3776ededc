#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/conv/loops.h"
#include "backends/cpu/gemm_kernels.h"
#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/copy_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using conv::Extent;
using simd::kLanes;
using simd::Vec;

/// Copies `outer.count` runs along `inner`.
using CopyPlane = void (*)(const float* source, float* target, Extent outer, Extent inner);

void copy_elements(const float* source, float* target, Extent outer, Extent inner) {
  for (int64_t run = 0; run < outer.count; ++run) {
    const float* from = source + run * outer.source;
    float* to = target + run * outer.target;
#pragma GCC unroll 4
    for (int64_t i = 0; i < inner.count; ++i) to[i * inner.target] = from[i * inner.source];
  }
}

// Masked stores are slow before AVX-512, so a run of a vector or more ends with a whole vector that overlaps the one
// before it.
void copy_runs(const float* source, float* target, Extent outer, Extent inner) {
  const int64_t last = inner.count - kLanes;
  for (int64_t run = 0; run < outer.count; ++run) {
    const float* from = source + run * outer.source;
    float* to = target + run * outer.target;
    if (last >= 0) {
      for (int64_t i = 0; i < last; i += kLanes) simd::store(simd::load(from + i), to + i);
      simd::store(simd::load(from + last), to + last);
    } else if (kLanes == 8 && inner.count >= 4) {
      std::memcpy(to, from, 4 * sizeof(float));
      std::memcpy(to + inner.count - 4, from + inner.count - 4, 4 * sizeof(float));
    } else {
      simd::store(simd::load(from, inner.count), to, inner.count);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

/// The runs are longer than a vector of `Tag`.
template <class Tag>
void copy_every_other(const float* source, float* target, Extent outer, Extent inner) {
  constexpr Tag kTag;
  constexpr int64_t kWidth = hn::MaxLanes(kTag);
  const int64_t last = inner.count - kWidth;
  for (int64_t run = 0; run < outer.count; ++run) {
    const float* from = source + run * outer.source;
    float* to = target + run * outer.target;
    for (int64_t i = 0; i < last; i += kWidth) {
      hn::StoreU(hn::ConcatEven(kTag, hn::LoadU(kTag, from + 2 * i + kWidth), hn::LoadU(kTag, from + 2 * i)), kTag,
                 to + i);
    }
    const float* tail = from + 2 * last - 1;  // from one element earlier, so as not to pass the end
    hn::StoreU(hn::ConcatOdd(kTag, hn::LoadU(kTag, tail + kWidth), hn::LoadU(kTag, tail)), kTag, to + last);
  }
}

/// Weaves two runs along `outer`, each at least a vector of `Tag`, into one.
template <class Tag>
void copy_woven(const float* source, float* target, Extent outer, Extent inner) {
  constexpr Tag kTag;
  constexpr int64_t kWidth = hn::MaxLanes(kTag);
  for (int64_t next = 0; next < outer.count; next += kWidth) {
    const int64_t i = std::min(next, outer.count - kWidth);
    hn::StoreInterleaved2(hn::LoadU(kTag, source + i), hn::LoadU(kTag, source + inner.source + i), kTag,
                          target + 2 * i);
  }
}

using Narrow = hn::CappedTag<float, 4>;

#endif

/// The source is contiguous along `outer`, and the target along `inner`.
void copy_transposed(const float* source, float* target, Extent outer, Extent inner) {
  static const auto transpose = gemm_kernels<float>().transpose;
  transpose(inner.count, outer.count, {source, inner.source}, {target, outer.target});
}

/// Picks the loop for the last two of `extents`, and may move another dimension to be the last but one.
CopyPlane choose_loop(Extent (&extents)[4]) {
  const Extent inner = extents[3];
#if HWY_TARGET != HWY_SCALAR
  if (const Extent outer = extents[2];
      inner.count == 2 && inner.target == 1 && outer.source == 1 && outer.target == 2 && outer.count >= 4) {
    return outer.count >= kLanes ? copy_woven<simd::Tag> : copy_woven<Narrow>;
  }
#endif
  if (inner.target != 1 || inner.count < 3) return copy_elements;
  if (inner.source == 1) return copy_runs;
#if HWY_TARGET != HWY_SCALAR
  if (inner.source == 2 && inner.count > 4) {
    return inner.count > kLanes ? copy_every_other<simd::Tag> : copy_every_other<Narrow>;
  }
#endif
  for (int dim = 0; dim < 3; ++dim) {
    const int64_t square = std::min(kLanes, extents[dim].count) * std::min(kLanes, inner.count);
    if (extents[dim].source == 1 && square >= 4 * kLanes) {
      std::swap(extents[dim], extents[2]);
      return copy_transposed;
    }
  }
  return copy_elements;
}

void copy_block(const float* source, float* target, const Extent (&given)[4]) {
  Extent extents[4] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}, {1, 0, 0}};
  int outermost = 4;
  for (int dim = 3; dim >= 0; --dim) {
    const Extent& extent = given[dim];
    if (extent.count <= 0) return;
    if (extent.count == 1) continue;
    Extent& inner = extents[std::min(outermost, 3)];
    if (outermost < 4 && extent.source == inner.count * inner.source && extent.target == inner.count * inner.target) {
      inner.count *= extent.count;
    } else {
      extents[--outermost] = extent;
    }
  }
  for (int dim = outermost; dim < 3; ++dim) {
    if (extents[dim].target == 1) std::rotate(extents + dim, extents + dim + 1, extents + 4);
  }
  const CopyPlane copy = choose_loop(extents);
  for (int64_t i = 0; i < extents[0].count; ++i) {
    for (int64_t j = 0; j < extents[1].count; ++j) {
      copy(source + i * extents[0].source + j * extents[1].source,
           target + i * extents[0].target + j * extents[1].target, extents[2], extents[3]);
    }
  }
}

conv::CopyBlock conv_copy() { return copy_block; }

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(conv_copy);

conv::CopyBlock conv::copy_block_loop() {
  select_instruction_set();
  return HWY_DYNAMIC_DISPATCH(conv_copy)();
}

}  // namespace sorus::cpu
#endif
