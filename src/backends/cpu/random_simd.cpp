#include "backends/cpu/random_simd.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/random_simd.cpp"
#include <hwy/foreach_target.h>
// It must come first.
#include <hwy/highway.h>

#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using WideTag = hn::ScalableTag<uint64_t>;
using WordTag = hn::ScalableTag<uint32_t>;
using IntTag = hn::ScalableTag<int32_t>;
using Wide = hn::Vec<WideTag>;
constexpr int64_t kWideLanes = hn::MaxLanes(WideTag());

/// One Philox block in each 64-bit lane. Only the low half of a lane counts, so a round needs no shuffle.
struct Blocks {
  Wide x0, x1, x2, x3;
};

HWY_INLINE Wide multiply(Wide x, uint32_t factor) {
  return hn::MulEven(hn::BitCast(WordTag(), x), hn::Set(WordTag(), factor));
}

HWY_INLINE Blocks philox_round(const Blocks& in, Wide key0, Wide key1) {
  const Wide first = multiply(in.x0, 0xD2511F53U);
  const Wide second = multiply(in.x2, 0xCD9E8D57U);
  return {hn::Xor(hn::ShiftRight<32>(second), hn::Xor(in.x1, key0)), second,
          hn::Xor(hn::ShiftRight<32>(first), hn::Xor(in.x3, key1)), first};
}

HWY_INLINE void store_blocks(const Blocks& blocks, uint32_t* words) {
  const WideTag d;
  const auto join = [&](Wide low, Wide high)
                        HWY_ATTR { return hn::Or(hn::And(low, hn::Set(d, 0xFFFFFFFFU)), hn::ShiftLeft<32>(high)); };
  HWY_ALIGN uint64_t pairs[2 * kWideLanes];
  hn::StoreInterleaved2(join(blocks.x0, blocks.x1), join(blocks.x2, blocks.x3), d, pairs);
  hwy::CopyBytes<sizeof(pairs)>(pairs, words);
}

void words(Generator::State state, uint64_t first_block, int64_t count, uint32_t* words) {
  const WideTag d;
  const Wide counter = hn::Set(d, state.counter);
  const Wide stride = hn::Set(d, kWideLanes);
  Wide index = hn::Add(hn::Iota(d, 0), hn::Set(d, first_block));
  // Two vectors at a time, because each round waits for a multiplication.
  for (int64_t i = 0; i < count; i += 8 * kWideLanes) {
    Blocks a = {index, hn::ShiftRight<32>(index), counter, hn::ShiftRight<32>(counter)};
    index = hn::Add(index, stride);
    Blocks b = {index, hn::ShiftRight<32>(index), a.x2, a.x3};
    index = hn::Add(index, stride);
#pragma GCC unroll 10
    for (uint64_t round = 0; round < 10; ++round) {
      const Wide key0 = hn::Set(d, state.seed + round * 0x9E3779B9U);
      const Wide key1 = hn::Set(d, (state.seed >> 32) + round * 0xBB67AE85U);
      a = philox_round(a, key0, key1);
      b = philox_round(b, key0, key1);
    }
    store_blocks(a, words + i);
    store_blocks(b, words + i + 4 * kWideLanes);
  }
}

/// The high `kBits` of each word, as a fraction.
template <int kBits>
HWY_INLINE simd::Vec fraction(hn::Vec<WordTag> words) {
  const simd::Vec whole = hn::ConvertTo(simd::Tag(), hn::BitCast(IntTag(), hn::ShiftRight<32 - kBits>(words)));
  return hn::Mul(whole, simd::splat(1.0F / static_cast<float>(1U << kBits)));
}

void uniform(const uint32_t* words, int64_t count, float from, float width, float limit, float* values) {
  for (int64_t i = 0; i < count; i += simd::kLanes) {
    // Not a fused multiply-add, so that every instruction set gives the same bits.
    const simd::Vec offset = hn::Mul(fraction<24>(hn::LoadU(WordTag(), words + i)), simd::splat(width));
    simd::store(hn::Min(hn::Add(offset, simd::splat(from)), simd::splat(limit)), values + i);
  }
}

void normal(const uint32_t* words, int64_t count, float mean, float deviation, float* values) {
  constexpr float kPi = std::numbers::pi_v<float>;
  for (int64_t i = 0; i < count; i += 2 * simd::kLanes) {
    hn::Vec<WordTag> first, second;
    hn::LoadInterleaved2(WordTag(), words + i, first, second);
    // Box and Muller's transform. Half a step keeps the logarithm finite; the tails end at 6.6 deviations.
    const simd::Vec log = simd::log(hn::Add(fraction<31>(first), simd::splat(0x1p-32F)));
    const simd::Vec radius = hn::Mul(hn::Sqrt(hn::Mul(log, simd::splat(-2))), simd::splat(deviation));
    const simd::Vec angle = hn::MulSub(fraction<24>(second), simd::splat(2 * kPi), simd::splat(kPi));
    hn::StoreInterleaved2(hn::MulAdd(radius, simd::cos(angle), simd::splat(mean)),
                          hn::MulAdd(radius, simd::sin(angle), simd::splat(mean)), simd::Tag(), values + i);
  }
}

void below(const uint32_t* words, int64_t count, uint32_t threshold, uint8_t* values) {
  const WordTag d;
  const hn::Rebind<uint8_t, WordTag> bytes;
  for (int64_t i = 0; i < count; i += simd::kLanes) {
    const auto hit = hn::IfThenElseZero(hn::Lt(hn::LoadU(d, words + i), hn::Set(d, threshold)), hn::Set(d, 1));
    hn::StoreU(hn::U8FromU32(hit), bytes, values + i);
  }
}

}  // namespace

const RandomLoops* random_table() {
  static constexpr RandomLoops kLoops = {words, uniform, normal, below};
  return &kLoops;
}

}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(random_table);

const RandomLoops& random_loops() { return *HWY_DYNAMIC_DISPATCH(random_table)(); }

}  // namespace sorus::cpu
#endif
