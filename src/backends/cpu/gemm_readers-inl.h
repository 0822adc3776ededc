// How the kernels of products load a `b` of element type `B`, compiled once for each instruction set.
#if defined(SORUS_GEMM_READERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_GEMM_READERS_INL_H
#undef SORUS_GEMM_READERS_INL_H
#else
#define SORUS_GEMM_READERS_INL_H
#endif

#include <cstring>

#include "backends/cpu/gemm_vectors-inl.h"
#include "core/element.h"
#include "primitives/quantized.h"

// For a loop over the vectors of a block, of which the baseline has too many.
#undef SORUS_UNROLL_BLOCK
#if HWY_TARGET >= HWY_EMU128
#define SORUS_UNROLL_BLOCK _Pragma("GCC unroll 1")
#else
#define SORUS_UNROLL_BLOCK SORUS_UNROLL
#endif

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::gemm {

template <class B>
constexpr bool kIsBlock = std::is_same_v<B, prim::Block8> || std::is_same_v<B, prim::Block4>;

/// How many numbers one `B` holds.
template <class B>
constexpr int kNumbers = kIsBlock<B> ? prim::kBlockCodes : 1;

/// A stride of `BlockProduct::b`, counted in `B`.
template <class B>
constexpr int64_t stride_in(int64_t stride) {
  return kIsBlock<B> ? stride / int64_t{sizeof(B)} : stride;
}

/// Gives the vectors that start at an address, here for `T` itself and for narrow floats. With `kPartial` only `count`
/// numbers of the vector may be read, and the other lanes are finite.
template <class T, class B>
struct Reader {
  const B* source = nullptr;

  template <bool kPartial>
  HWY_INLINE Vec<T> vector(int index, int64_t count) const {
    const B* first = source + index * kLanes<T>;
    if constexpr (std::is_same_v<T, B>) {
      return load<kPartial>(first, count);
    } else if constexpr (kPartial) {
      B lanes[kLanes<T>] = {};
      std::memcpy(lanes, first, HWY_MIN(count, kLanes<T>) * sizeof(B));
      return Reader{lanes}.template vector<false>(0, 0);
    } else if constexpr (HWY_TARGET >= HWY_EMU128) {  // The emulated conversion loses infinities and NaN.
      T lanes[kLanes<T>];
      for (int i = 0; i < kLanes<T>; ++i) lanes[i] = first[i];
      return hn::LoadU(Tag<T>(), lanes);
    } else {
      using Narrow = std::conditional_t<std::is_same_v<B, Float16>, hwy::float16_t, hwy::bfloat16_t>;
      const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag<T>>(), &first->bits);
      return hn::PromoteTo(Tag<T>(), hn::BitCast(hn::Rebind<Narrow, Tag<T>>(), bits));
    }
  }
};

/// The first four bytes of a block, in each lane. Its scale is in the low half.
HWY_INLINE Vec<int32_t> block_head(const void* block) {
  int32_t head = 0;
  std::memcpy(&head, block, sizeof(head));
  return hn::Set(Tag<int32_t>(), head);
}

template <class Byte>
HWY_INLINE Vec<int32_t> load_steps(const Byte* steps) {
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<Byte, Tag<int32_t>>(), steps));
}

template <>
struct Reader<float, prim::Block8> {
  const prim::Block8* source = nullptr;

  template <bool kPartial>
  HWY_INLINE Vec<float> vector(int index, int64_t) const {
    const Vec<float> scale = hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(block_head(source)));
    return scale * hn::ConvertTo(Tag<float>(), load_steps(source->steps + index * kLanes<float>));
  }
};

template <>
struct Reader<float, prim::Block4> {
  const prim::Block4* source = nullptr;

  template <bool kPartial>
  HWY_INLINE Vec<float> vector(int index, int64_t) const {
    constexpr int kHalf = prim::kBlockCodes / 2;
    const Vec<int32_t> head = block_head(source), pairs = load_steps(source->steps + index * kLanes<float> % kHalf);
    const Vec<int32_t> steps =
        index * kLanes<float> < kHalf ? pairs & hn::Set(Tag<int32_t>(), 15) : hn::ShiftRight<4>(pairs);
    return hn::MulAdd(hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(head)), hn::ConvertTo(Tag<float>(), steps),
                      hn::BitCast(Tag<float>(), head & hn::Set(Tag<int32_t>(), -0x10000)));
  }
};

}  // namespace sorus::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
