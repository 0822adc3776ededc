// Vectors of float or double for the kernels of matrix products, compiled once for each instruction set.
#if defined(SORUS_GEMM_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_GEMM_VECTORS_INL_H
#undef SORUS_GEMM_VECTORS_INL_H
#else
#define SORUS_GEMM_VECTORS_INL_H
#endif

#include <cstdint>

#include "hwy/highway.h"

// An array of vectors lives in registers only if every loop over it is unrolled.
#define SORUS_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::gemm {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
constexpr int kLanes = hn::MaxLanes(Tag<T>());
template <class T>
constexpr int kLineElements = 64 / sizeof(T);

inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

/// With `kPartial`, only the first `count` elements are touched, and the other lanes are zero.
template <bool kPartial, class T>
HWY_INLINE Vec<T> load(const T* source, int64_t count) {
  if constexpr (!kPartial) {
    return hn::LoadU(Tag<T>(), source);
  } else if constexpr (HWY_TARGET <= HWY_AVX2) {
    return hn::MaskedLoad(hn::FirstN(Tag<T>(), count), Tag<T>(), source);
  } else {
    T lanes[kLanes<T>];
    for (int i = 0; i < kLanes<T>; ++i) lanes[i] = i < count ? source[i] : T{0};
    return hn::LoadU(Tag<T>(), lanes);
  }
}

template <bool kPartial, class T>
HWY_INLINE void store(Vec<T> value, T* target, int64_t count) {
  if constexpr (!kPartial) {
    hn::StoreU(value, Tag<T>(), target);
  } else if constexpr (HWY_TARGET <= HWY_AVX2) {
    hn::BlendedStore(value, hn::FirstN(Tag<T>(), count), Tag<T>(), target);
  } else {
    T lanes[kLanes<T>];
    hn::StoreU(value, Tag<T>(), lanes);
    for (int i = 0; i < kLanes<T> && i < count; ++i) target[i] = lanes[i];
  }
}

/// The address may lie outside the array, so it is computed as an integer.
template <class T>
HWY_INLINE void prefetch(const T* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(T)), 0, 2);
}

template <int kCount, class T>
HWY_INLINE void prefetch_run(const T* base, int64_t offset) {
  SORUS_UNROLL for (int i = 0; i < kCount; i += kLineElements<T>) prefetch(base, offset + i);
}

/// Takes the lines away from other cores in time. After a plain prefetch each store would still wait for that, which is
/// long where cores share no cache.
template <int kCount, class T>
HWY_INLINE void prefetch_to_write(T* first) {
  SORUS_UNROLL for (int i = 0; i < kCount; i += kLineElements<T>) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("prefetchw %0" : : "m"(first[i]));  // the function is not compiled for this extension
#else
    __builtin_prefetch(first + i, 1);
#endif
  }
}

/// The rows of the next strip. The last two share what is left, so that neither is too thin to hide latency.
HWY_INLINE int64_t next_strip(int64_t remaining, int64_t most) {
  if (remaining >= 2 * most) return most;
  return remaining > most ? (remaining + 1) / 2 : remaining;
}

}  // namespace sorus::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
