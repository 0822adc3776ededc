// The vector loops of conversions, copies and transposes.
#include <cmath>
#include <cstring>

#include "backends/cpu/block_copy.h"
#include "backends/cpu/convert_run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/copy_simd.cpp"
#include "hwy/foreach_target.h"
// The order matters: Highway is included once for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kChunk = 32;
/// The longest side of a square that is transposed in registers.
[[maybe_unused]] constexpr int64_t kSquare = 16;

/// A fixed count and no aliasing are what compilers need to vectorise a loop at -O2.
template <class From, class To>
HWY_INLINE void convert_chunk(const Stored<From>* HWY_RESTRICT source, To* HWY_RESTRICT target) {
  if constexpr (std::is_same_v<From, BFloat16>) {
    for (int64_t i = 0; i < kChunk; ++i) target[i] = source[i];
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    for (int64_t i = 0; i < kChunk; ++i) target[i].bits = BFloat16(source[i]).bits;
  } else if constexpr (std::is_same_v<From, bool>) {
    for (int64_t i = 0; i < kChunk; ++i) target[i] = static_cast<To>(source[i] < 1 ? source[i] : uint8_t{1});
  } else {
    for (int64_t i = 0; i < kChunk; ++i) target[i] = convert_stored<From, To>(source[i]);
  }
}

// Highway's emulation of float16 knows no infinity or NaN, so only real instructions are used.
#if HWY_TARGET < HWY_EMU128
constexpr hn::ScalableTag<float> kWide;
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalf;

template <>
HWY_INLINE void convert_chunk<Float16, float>(const Float16* HWY_RESTRICT source, float* HWY_RESTRICT target) {
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(source);
  for (int64_t i = 0; i < kChunk; i += hn::Lanes(kWide)) {
    hn::StoreU(hn::PromoteTo(kWide, hn::LoadU(kHalf, halves + i)), kWide, target + i);
  }
}

template <>
HWY_INLINE void convert_chunk<float, Float16>(const float* HWY_RESTRICT source, Float16* HWY_RESTRICT target) {
  auto* halves = reinterpret_cast<hwy::float16_t*>(target);
  for (int64_t i = 0; i < kChunk; i += hn::Lanes(kWide)) {
    hn::StoreU(hn::DemoteTo(kHalf, hn::LoadU(kWide, source + i)), kHalf, halves + i);
  }
}

constexpr hn::RebindToSigned<hn::ScalableTag<float>> kWideBits;
constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalfBits;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kBytes;

template <>
HWY_INLINE void convert_chunk<BFloat16, float>(const BFloat16* HWY_RESTRICT source, float* HWY_RESTRICT target) {
  const auto* halves = reinterpret_cast<const uint16_t*>(source);
#pragma GCC unroll 4
  for (int64_t i = 0; i < kChunk; i += hn::Lanes(kWide)) {
    const auto bits = hn::PromoteTo(kWideBits, hn::LoadU(kHalfBits, halves + i));
    hn::StoreU(hn::BitCast(kWide, hn::ShiftLeft<16>(bits)), kWide, target + i);
  }
}

template <>
HWY_INLINE void convert_chunk<float, BFloat16>(const float* HWY_RESTRICT source, BFloat16* HWY_RESTRICT target) {
  const hn::RebindToUnsigned<decltype(kWide)> words;
  const hn::Repartition<uint16_t, decltype(kWide)> halves;
  // The result is in the upper half of each word.
  const auto rounded = [&](const float* values) HWY_ATTR {
    const auto x = hn::LoadU(kWide, values);
    const auto bits = hn::BitCast(words, x);
    const auto sum = bits + hn::Set(words, 0x7FFF) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1));
    return hn::BitCast(halves, hn::IfThenElse(x == x, hn::BitCast(kWide, sum), hn::Set(kWide, NAN)));
  };
#pragma GCC unroll 4
  for (int64_t i = 0; i < kChunk; i += hn::Lanes(halves)) {
    const auto both = hn::ConcatOdd(halves, rounded(source + i + hn::Lanes(kWide)), rounded(source + i));
    hn::StoreU(both, halves, reinterpret_cast<uint16_t*>(target) + i);
  }
}

template <>
HWY_INLINE void convert_chunk<bool, float>(const uint8_t* HWY_RESTRICT source, float* HWY_RESTRICT target) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < kChunk; i += hn::Lanes(kWide)) {
    const auto is_false = hn::PromoteTo(kWideBits, hn::LoadU(kBytes, source + i)) == hn::Zero(kWideBits);
    hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(kWide, is_false), hn::Set(kWide, 1)), kWide, target + i);
  }
}

/// Sets `target[row * target_stride + column]` to `source[column * source_stride + row]`.
///
/// Each round sends the even elements of the square to its first half and the odd ones to the second. That rotates
/// the bits of an element's index by one, so after log2(side) rounds row and column have changed places.
template <class Word>
void transpose(const void* source, int64_t source_stride, void* target, int64_t target_stride, int64_t rows,
               int64_t columns) {
  const hn::CappedTag<Word, kSquare> tag;
  constexpr int64_t kSide = hn::MaxLanes(hn::CappedTag<Word, kSquare>());
  // The last square of a row or column overlaps the one before it.
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    const int64_t row = HWY_MIN(next_row, rows - kSide);
    for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
      const int64_t column = HWY_MIN(next_column, columns - kSide);
      const Word* from = static_cast<const Word*>(source) + column * source_stride + row;
      Word* to = static_cast<Word*>(target) + row * target_stride + column;
      decltype(hn::Zero(tag)) lines[kSide], unzipped[kSide];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) lines[i] = hn::LoadU(tag, from + i * source_stride);
#pragma GCC unroll 4
      for (int round = 0; round < std::countr_zero(uint64_t{kSide}); ++round) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < kSide / 2; ++i) {
          unzipped[i] = hn::ConcatEven(tag, lines[2 * i + 1], lines[2 * i]);
          unzipped[i + kSide / 2] = hn::ConcatOdd(tag, lines[2 * i + 1], lines[2 * i]);
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < kSide; ++i) lines[i] = unzipped[i];
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, to + i * target_stride);
    }
  }
}
#endif

template <class From, class To>
void convert(const void* source, int64_t source_stride, void* target, int64_t target_stride, int64_t count) {
  const auto* from = static_cast<const Stored<From>*>(source);
  auto* to = static_cast<To*>(target);
  if (source_stride != 1 || target_stride != 1 || count < kChunk) {
    return convert_run<From, To>(from, source_stride, to, target_stride, count);
  }
  // The last chunk overlaps the one before it.
  for (int64_t next = 0; next < count; next += kChunk) {
    const int64_t first = HWY_MIN(next, count - kChunk);
    convert_chunk<From, To>(from + first, to + first);
  }
}

Converter find_converter(DType from, DType to) {
  using enum DType;
  static constexpr struct {
    DType from, to;
    Converter loop;
  } kPairs[] = {
      {BFloat16, Float32, convert<sorus::BFloat16, float>},
      {Float32, BFloat16, convert<float, sorus::BFloat16>},
      {Float16, Float32, convert<sorus::Float16, float>},
      {Float32, Float16, convert<float, sorus::Float16>},
      {Bool, Float32, convert<bool, float>},
      {Float32, Bool, convert<float, bool>},
      {Float64, Float32, convert<double, float>},
      {Float32, Float64, convert<float, double>},
      {UInt8, Float32, convert<uint8_t, float>},
      {Int64, Float32, convert<int64_t, float>},
      {Bool, Int64, convert<bool, int64_t>},
      {Int64, Bool, convert<int64_t, bool>},
      {Int32, Int64, convert<int32_t, int64_t>},
      {Int64, Int32, convert<int64_t, int32_t>},
  };
  for (const auto& pair : kPairs) {
    if (pair.from == from && pair.to == to) return pair.loop;
  }
  return nullptr;
}

/// Copies or repeats at least one vector's worth. The last vector overlaps the one before it. For long runs too this
/// beats `memcpy`, whose string instructions are slow on AMD's cores when both sides share their page offset.
template <class Tag, class Word>
HWY_INLINE void move_vectors(Tag tag, const Word* source, bool repeats, Word* target, int64_t count) {
  const auto last = count - static_cast<int64_t>(hn::Lanes(tag));
  if (repeats) {
    Word word;
    std::memcpy(&word, source, sizeof(word));
    const auto value = hn::Set(tag, word);
    for (int64_t i = 0; i < last; i += hn::Lanes(tag)) hn::StoreU(value, tag, target + i);
    hn::StoreU(value, tag, target + last);
  } else {
    for (int64_t i = 0; i < last; i += hn::Lanes(tag)) hn::StoreU(hn::LoadU(tag, source + i), tag, target + i);
    hn::StoreU(hn::LoadU(tag, source + last), tag, target + last);
  }
}

template <class Word>
HWY_INLINE void move_words(const Word* source, int64_t source_stride, Word* target, int64_t target_stride,
                           int64_t count) {
  const hn::ScalableTag<Word> wide;
  const hn::CappedTag<Word, 16 / sizeof(Word)> narrow;
  if (target_stride == 1 && source_stride <= 1) {
    if (hn::Lanes(wide) == 1 && source_stride == 1) return void(std::memmove(target, source, count * sizeof(Word)));
    if (count >= hn::Lanes(wide)) return move_vectors(wide, source, source_stride == 0, target, count);
    if (count >= hn::Lanes(narrow)) return move_vectors(narrow, source, source_stride == 0, target, count);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    std::memmove(target + i * target_stride, source + i * source_stride, sizeof(Word));
}

template <class Word>
void move_run(const void* source, int64_t source_stride, void* target, int64_t target_stride, int64_t count) {
  move_words(static_cast<const Word*>(source), source_stride, static_cast<Word*>(target), target_stride, count);
}

template <class Word>
void move_block(const char* source, BlockStrides from, char* target, BlockStrides to, int64_t rows, int64_t columns) {
#if HWY_TARGET < HWY_EMU128
  if constexpr (sizeof(Word) == 2 || sizeof(Word) == 4) {
    if (from.row == 1 && from.column > 1 && to.column == 1 && HWY_MIN(rows, columns) >= kSquare) {
      return transpose<Word>(source, from.column, target, to.row, rows, columns);
    }
  }
#endif
  avoid_short_rows(from, to, rows, columns, 4);
  for (int64_t row = 0; row < rows; ++row) {
    move_words(reinterpret_cast<const Word*>(source) + row * from.row, from.column,
               reinterpret_cast<Word*>(target) + row * to.row, to.column, columns);
  }
}

Movers find_movers(int64_t width) {
  switch (width) {
    case 1: return {move_run<uint8_t>, move_block<uint8_t>};
    case 2: return {move_run<uint16_t>, move_block<uint16_t>};
    case 4: return {move_run<uint32_t>, move_block<uint32_t>};
    default: return {move_run<uint64_t>, move_block<uint64_t>};
  }
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(find_converter);
HWY_EXPORT(find_movers);

Converter vector_converter(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_converter)(from, to); }
Movers movers(int64_t width) { return HWY_DYNAMIC_DISPATCH(find_movers)(width); }

}  // namespace sorus::cpu
#endif
