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

template <class B>
constexpr bool kHasLowest = std::is_same_v<B, prim::Block4>;

/// Memory is read fastest as this many streams, each fetched this far ahead.
inline constexpr int kStreams = 8;
inline constexpr int64_t kAheadBytes = 384;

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
  HWY_INLINE Vec<T> stored(int index, int64_t count) const {
    const B* first = source + index * kLanes<T>;
    if constexpr (std::is_same_v<T, B>) {
      return load<kPartial>(first, count);
    } else if constexpr (kPartial) {
      B lanes[kLanes<T>] = {};
      std::memcpy(lanes, first, HWY_MIN(count, kLanes<T>) * sizeof(B));
      return Reader{lanes}.template stored<false>(0, 0);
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

template <class B>
  requires kIsBlock<B>
struct Reader<float, B> {
  const B* source = nullptr;

  HWY_INLINE Vec<float> scale() const { return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(block_head(source))); }
  HWY_INLINE Vec<float> lowest() const {
    return hn::BitCast(Tag<float>(), block_head(source) & hn::Set(Tag<int32_t>(), -0x10000));
  }

  /// The steps.
  template <bool kPartial>
  HWY_INLINE Vec<float> stored(int index, int64_t) const {
    constexpr int kBytes = sizeof(source->steps);
    Vec<int32_t> steps = load_steps(source->steps + index * kLanes<float> % kBytes);
    if constexpr (kBytes < prim::kBlockCodes) {
      steps = index * kLanes<float> < kBytes ? steps & hn::Set(Tag<int32_t>(), 15) : hn::ShiftRight<4>(steps);
    }
    return hn::ConvertTo(Tag<float>(), steps);
  }
};

template <bool kPartial, class T, class B>
HWY_INLINE Vec<T> numbers_of(Reader<T, B> reader, int index, int64_t count) {
  const Vec<T> stored = reader.template stored<kPartial>(index, count);
  if constexpr (kHasLowest<B>) return hn::MulAdd(reader.scale(), stored, reader.lowest());
  if constexpr (kIsBlock<B>) return reader.scale() * stored;
  return stored;
}

}  // namespace sorus::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
