#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/gemm_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm_kernels_simd.cpp"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After highway.h.
#include "backends/cpu/gemm_dots-inl.h"
#include "backends/cpu/gemm_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace gemm {
namespace {

// A tile of 6 x 4 vectors takes 24 registers, a row of `b` four and the element of `a` one; 6 x 2 takes 15 in all.
// Either needs about 11 bytes of `b` a cycle, which L2 delivers, so only the strip of `a` has to stay near.
// On Arm the compiler holds a step's elements of `a` all at once, so six rows would spill.
constexpr int kStripRows = HWY_ARCH_ARM_A64 ? 5 : 6;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kDepthThatHidesAMiss = 32;

enum class Tiles : uint8_t { Plain, Streaming, OfPairs };

/// `sum + a * b`. Tests on AVX2 run the tiles of pairs on an emulation of the instruction.
template <Tiles kTiles, class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (kTiles != Tiles::OfPairs) {
    return hn::MulAdd(a, b, sum);
  } else {
#if HWY_TARGET == HWY_AVX3
    // As assembly, because the function is not compiled for this extension.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    const hn::DFromV<V> d;
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto even = [&](V v) HWY_ATTR { return hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(words, v))); };
    const V odd = hn::BitCast(d, hn::Set(words, 0xFFFF0000U));
    return hn::MulAdd(even(a), even(b), hn::MulAdd(hn::And(a, odd), hn::And(b, odd), sum));
#endif
  }
}

/// Computes `count` tiles side by side, the first at `row` and `column`. `b` is at that column.
template <class T, int kRows, int kVectors, bool kPartial, Tiles kTiles>
void multiply_tiles(const BlockProduct<T>& product, int64_t row, int64_t column, const T* panel, int64_t count) {
  constexpr int kWidth = kVectors * kLanes<T>;
  constexpr bool kStreams = kTiles == Tiles::Streaming;
  const int64_t depth = product.depth;
  const int64_t a_row = product.a.row_stride;
  const int64_t a_column = product.a.column_stride;
  const int64_t b_row = product.b.stride;
  const int64_t width = product.columns - column;
  for (; count > 0; --count, column += kWidth) {
    const Block<T> c = {product.c.data + row * product.c.stride + column, product.c.stride};
    Vec<T> sums[kRows][kVectors];
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      SORUS_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(Tag<T>());
    }
    if (!kStreams && depth >= kDepthThatHidesAMiss) {
      for (int r = 0; r < kRows; ++r) prefetch_to_write<kWidth>(c.data + r * c.stride);
    }
    const T* a = product.a.data + row * a_row;
    const T* b = panel;
    // A tile with nothing to fetch goes through the depth without a stop.
    const bool takes_turns = !kStreams && kVectors == kPanelVectors && product.upcoming &&
                             !product.upcoming->skip((depth + kLineElements<T> - 1) / kLineElements<T>);
    const int64_t stretch = takes_turns || (!kStreams && column == 0) ? kLineElements<T> : depth;
    for (int64_t done = 0; done < depth; done += stretch) {
      if (!kStreams && column == 0) {
        // The next strip arrives line by line during the first tile of this one. It starts from the far end: if rows
        // lie a multiple of a page apart, two strips at the same depth have more lines than their set of L1 can hold.
        const int64_t mirrored = (depth - 1 - 2 * done) * a_column;
        SORUS_UNROLL for (int r = 0; r < kRows; ++r) prefetch(a, mirrored + (kRows + r) * a_row);
      }
      if (takes_turns) product.upcoming->take_turn();
      int64_t steps = HWY_MIN(stretch, depth - done);
      do {
        Vec<T> columns[kVectors];
        SORUS_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load<kPartial>(b + v * kLanes<T>, width);
        if (kStreams) prefetch_run<kWidth>(b, depth * b_row);
        SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
          const Vec<T> factor = hn::Set(Tag<T>(), a[r * a_row]);
          SORUS_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
              multiply_add<kTiles>(factor, columns[v], sums[r][v]);
        }
        a += a_column;
        b += b_row;
      } while (--steps > 0);
    }
    if (product.addend.data) {
      const T* addend = product.addend.data + row * product.addend.stride + column;
      SORUS_UNROLL for (int r = 0; r < kRows; ++r, addend += product.addend.stride) {
        SORUS_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += load<kPartial>(addend + v * kLanes<T>, width);
      }
    }
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      SORUS_UNROLL for (int v = 0; v < kVectors; ++v) {
        store<kPartial>(sums[r][v], c.data + r * c.stride + v * kLanes<T>, width);
      }
    }
    panel += product.panel_stride ? product.panel_stride : kWidth;
  }
}

/// Indexed by the tile's whole vectors, where zero stands for a partial one.
template <class T, Tiles kTiles, int kRows, int... kVectors>
constexpr auto tiles_of_height(std::integer_sequence<int, kVectors...>) {
  return std::array{&multiply_tiles<T, kRows, HWY_MAX(kVectors, 1), (kVectors == 0 && kLanes<T> > 1), kTiles>...};
}

template <class T, Tiles kTiles, int... kRows>
constexpr auto all_tiles(std::integer_sequence<int, kRows...>) {
  return std::array{tiles_of_height<T, kTiles, kRows + 1>(std::make_integer_sequence<int, kPanelVectors + 1>())...};
}

template <class T, Tiles kKind = Tiles::Plain>
void multiply(const BlockProduct<T>& product) {
  static constexpr auto kTiles = all_tiles<T, kKind>(std::make_integer_sequence<int, kStripRows>());
  constexpr int kPanel = kPanelVectors * kLanes<T>;
  const int64_t panels = product.columns / kPanel;
  const int64_t vectors = product.columns % kPanel / kLanes<T>;
  const int64_t edge = panels * kPanel;
  const int64_t tail = vectors * kLanes<T>;
  const T* last_panel = product.b.data + (product.panel_stride ? panels * product.panel_stride : edge);
  for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
    rows = next_strip(product.rows - row, kStripRows);
    const auto& tiles = kTiles[rows - 1];
    if (panels > 0) tiles[kPanelVectors](product, row, 0, product.b.data, panels);
    if (vectors > 0) tiles[vectors](product, row, edge, last_panel, 1);
    if (edge + tail < product.columns) tiles[0](product, row, edge + tail, last_panel + tail, 1);
  }
}

template <class T, int... kRows>
constexpr auto all_streaming_tiles(std::integer_sequence<int, kRows...>) {
  return std::array{&multiply_tiles<T, kRows + 1, kPanelVectors, false, Tiles::Streaming>...};
}

template <class T>
void stream(const BlockProduct<T>& product) {
  static constexpr auto kTiles = all_streaming_tiles<T>(std::make_integer_sequence<int, kStripRows>());
  constexpr int kPanel = kPanelVectors * kLanes<T>;
  const int64_t edge = product.columns / kPanel * kPanel;
  // Several strips take turns at a few columns, which spreads the reading over all the arithmetic.
  const int64_t group = product.rows > kStripRows ? 4 * kLineElements<T> : edge;
  for (int64_t column = 0; column < edge; column += group) {
    for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
      rows = next_strip(product.rows - row, kStripRows);
      kTiles[rows - 1](product, row, column, product.b.data + column, HWY_MIN(group, edge - column) / kPanel);
    }
  }
  if (edge == product.columns) return;
  multiply<T>({product.rows, product.columns - edge, product.depth, product.a, product.b.at(0, edge),
               product.c.at(0, edge), product.addend.at(0, edge)});
}

template <class T>
void spread(const BlockProduct<T>& product) {
  constexpr int64_t kGroup = 4 * kLineElements<T>, kBytes = sizeof(T);
  const int64_t depth = product.depth, stride = product.b.stride;
  const int64_t edge = product.columns / kGroup * kGroup;
  const int64_t turns = (product.rows + kStripRows - 1) / kStripRows * (kGroup / (kPanelVectors * kLanes<T>)) *
                        ((depth + kLineElements<T> - 1) / kLineElements<T>);
  HWY_ALIGN T copy[kSpreadDepth * kGroup];
  for (int64_t column = 0; column < edge; column += kGroup) {
    for (int64_t row = 0; row < depth; ++row) {
      SORUS_UNROLL for (int at = 0; at < kGroup; at += kLanes<T>) {
        store<false>(load<false>(product.b.data + row * stride + column + at, 0), copy + row * kGroup + at, 0);
      }
    }
    // After the last group comes the first of the block below, which may lie outside the array.
    const int64_t ahead = column + kGroup < edge ? column + kGroup : depth * stride;
    const auto* next = reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(product.b.data) + ahead * kBytes);
    Upcoming upcoming = {.b = Lookahead(next, depth, kGroup * kBytes, stride * kBytes, turns)};
    multiply<T>({product.rows,
                 kGroup,
                 depth,
                 product.a,
                 {copy, kGroup},
                 product.c.at(0, column),
                 product.addend.at(0, column),
                 0,
                 &upcoming});
  }
  if (edge == product.columns) return;
  multiply<T>({product.rows, product.columns - edge, depth, product.a, product.b.at(0, edge), product.c.at(0, edge),
               product.addend.at(0, edge)});
}

template <class T>
HWY_INLINE void transpose_square([[maybe_unused]] Vec<T>* rows) {
#if HWY_TARGET != HWY_SCALAR
  constexpr Tag<T> d;
  constexpr int kSide = kLanes<T>;
  Vec<T> mixed[kSide];
  if constexpr (HWY_TARGET == HWY_AVX2 && kSide == 8) {
    // Shuffles across the halves of a vector are dear here, so only the last round uses them.
    SORUS_UNROLL for (int i = 0; i < 8; i += 4) {
      const Vec<T> low02 = hn::InterleaveLower(d, rows[i], rows[i + 2]);
      const Vec<T> low13 = hn::InterleaveLower(d, rows[i + 1], rows[i + 3]);
      const Vec<T> high02 = hn::InterleaveUpper(d, rows[i], rows[i + 2]);
      const Vec<T> high13 = hn::InterleaveUpper(d, rows[i + 1], rows[i + 3]);
      mixed[i] = hn::InterleaveLower(d, low02, low13);
      mixed[i + 1] = hn::InterleaveUpper(d, low02, low13);
      mixed[i + 2] = hn::InterleaveLower(d, high02, high13);
      mixed[i + 3] = hn::InterleaveUpper(d, high02, high13);
    }
    SORUS_UNROLL for (int i = 0; i < 4; ++i) {
      rows[i] = hn::ConcatLowerLower(d, mixed[i + 4], mixed[i]);
      rows[i + 4] = hn::ConcatUpperUpper(d, mixed[i + 4], mixed[i]);
    }
  } else {
    // A round rotates the bits of each element's index by one place.
    SORUS_UNROLL for (int round = 1; round < kSide; round *= 2) {
      SORUS_UNROLL for (int i = 0; i < kSide / 2; ++i) {
        mixed[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
        mixed[i + kSide / 2] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
      }
      SORUS_UNROLL for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
    }
  }
#endif
}

template <class T, bool kPartial>
HWY_INLINE void transpose_tile(int64_t rows, int64_t columns, Block<const T> source, Block<T> target) {
  Vec<T> tile[kLanes<T>];
  SORUS_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
    tile[i] = !kPartial || i < rows ? load<kPartial>(source.data + i * source.stride, columns) : hn::Zero(Tag<T>());
    if (!kPartial && kLanes<T> > 1) prefetch(source.data + i * source.stride, kLanes<T> * source.stride);
  }
  transpose_square<T>(tile);
  SORUS_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
    if (!kPartial || i < columns) store<kPartial>(tile[i], target.data + i * target.stride, rows);
  }
}

template <class T>
void transpose(int64_t rows, int64_t columns, Block<const T> source, Block<T> target) {
  constexpr int kSide = kLanes<T>;
  // Masked stores are slow before AVX-512, so the last tile overlaps the one before it where it can.
  const int64_t last_row = HWY_MAX(rows - kSide, 0), last_column = HWY_MAX(columns - kSide, 0);
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
      const int64_t row = HWY_MIN(next_row, last_row), column = HWY_MIN(next_column, last_column);
      const Block<const T> from = {source.data + row * source.stride + column, source.stride};
      const Block<T> to = {target.data + column * target.stride + row, target.stride};
      if (row + kSide <= rows && column + kSide <= columns) {
        transpose_tile<T, false>(kSide, kSide, from, to);
      } else {
        transpose_tile<T, true>(HWY_MIN(kSide, rows - row), HWY_MIN(kSide, columns - column), from, to);
      }
    }
  }
}

template <class T, bool kPartial>
HWY_INLINE void combine_vector(Vec<T> alpha, const T* x, Vec<T> beta, const T* y, T* target, int64_t at,
                               int64_t count) {
  Vec<T> value = alpha * load<kPartial>(x + at, count);
  if (y) value = hn::MulAdd(beta, load<kPartial>(y + at, count), value);
  store<kPartial>(value, target + at, count);
}

template <class T>
void combine(int64_t rows, int64_t columns, T alpha, Block<const T> x, T beta, Block<const T> y, Block<T> target) {
  constexpr int64_t kRowsAhead = 8;
  const Vec<T> alphas = hn::Set(Tag<T>(), alpha);
  const Vec<T> betas = hn::Set(Tag<T>(), beta);
  for (int64_t row = 0; row < rows; ++row) {
    const T* first = x.data + row * x.stride;
    const T* second = y.at(row, 0).data;
    T* result = target.data + row * target.stride;
    int64_t at = 0;
    for (; at + kLanes<T> <= columns; at += kLanes<T>) {
      // Short rows that lie far apart escape the hardware's prefetchers.
      if (kLanes<T> > 1) prefetch(first + at, kRowsAhead * x.stride);
      if (kLanes<T> > 1) prefetch(result + at, kRowsAhead * target.stride);
      combine_vector<T, false>(alphas, first, betas, second, result, at, 0);
    }
    if (at < columns) combine_vector<T, true>(alphas, first, betas, second, result, at, columns - at);
  }
}

[[maybe_unused]] void interleave(const uint16_t* even, const uint16_t* odd, float* pairs, int64_t count) {
  constexpr Tag<uint32_t> words;
  constexpr hn::Rebind<uint16_t, Tag<uint32_t>> halves;
  int64_t at = 0;
  for (; at + kLanes<float> <= count; at += kLanes<float>) {
    Vec<uint32_t> both = hn::PromoteTo(words, hn::LoadU(halves, even + at));
    if (odd) both |= hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, odd + at)));
    store<false>(hn::BitCast(Tag<float>(), both), pairs + at, 0);
  }
  for (; at < count; ++at) {
    const uint16_t both[] = {even[at], odd ? odd[at] : uint16_t{0}};
    std::memcpy(pairs + at, both, sizeof(both));
  }
}

template <class T>
constexpr GemmKernels<T> kKernels = {.lanes = kLanes<T>,
                                     .strip_rows = kStripRows,
                                     .panel_columns = kPanelVectors * kLanes<T>,
                                     .multiply = multiply<T>,
                                     .stream = stream<T>,
                                     .spread = spread<T>,
                                     .dots = dots<T>,
                                     .transpose = transpose<T>,
                                     .combine = combine<T>};

}  // namespace
}  // namespace gemm

const GemmKernels<float>* gemm_float_table() { return &gemm::kKernels<float>; }
const GemmKernels<double>* gemm_double_table() { return &gemm::kKernels<double>; }

PairKernels gemm_pair_table() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return {gemm::multiply<float, gemm::Tiles::OfPairs>, gemm::interleave};
#else
  return {};
#endif
}

}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(gemm_float_table);
HWY_EXPORT(gemm_double_table);
HWY_EXPORT(gemm_pair_table);

PairKernels pair_kernels() { return HWY_DYNAMIC_DISPATCH(gemm_pair_table)(); }

template <>
const GemmKernels<float>& gemm_kernels<float>() {
  return *HWY_DYNAMIC_DISPATCH(gemm_float_table)();
}

template <>
const GemmKernels<double>& gemm_kernels<double>() {
  return *HWY_DYNAMIC_DISPATCH(gemm_double_table)();
}

}  // namespace sorus::cpu
#endif
