#include <array>
#include <utility>

#include "backends/cpu/gemm_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm_kernels_simd.cpp"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

// An array of vectors lives in registers only if every loop over it is unrolled.
#define SORUS_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
constexpr int kLanes = hn::MaxLanes(Tag<T>());
template <class T>
constexpr int kLineElements = 64 / sizeof(T);

constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

// A tile of 6 x 4 vectors takes 24 registers, a row of `b` four and the element of `a` one; 6 x 2 takes 15 in all.
// Either needs about 11 bytes of `b` a cycle, which L2 delivers, so only the strip of `a` has to stay near.
constexpr int kStripRows = 6;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kDepthThatHidesAMiss = 32;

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

/// The rows of the next strip. The last two share what is left, so that neither is too thin to hide latency.
HWY_INLINE int64_t next_strip(int64_t remaining, int64_t most) {
  if (remaining >= 2 * most) return most;
  return remaining > most ? (remaining + 1) / 2 : remaining;
}

/// Computes `count` tiles side by side, the first at `row` and `column`. `b` is at that column.
template <class T, int kRows, int kVectors, bool kPartial, bool kStreams = false>
void multiply_tiles(const BlockProduct<T>& product, int64_t row, int64_t column, const T* panel, int64_t count) {
  constexpr int kWidth = kVectors * kLanes<T>;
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
      for (int r = 0; r < kRows; ++r) prefetch_run<kWidth>(c.data + r * c.stride, 0);
    }
    const T* a = product.a.data + row * a_row;
    const T* b = panel;
    for (int64_t done = 0; done < depth; done += kLineElements<T>) {
      // The next strip arrives line by line while this one is at work.
      SORUS_UNROLL for (int r = 0; r < (kStreams ? 0 : kRows); ++r) prefetch(a + kRows * a_row, r * a_row);
      int64_t steps = HWY_MIN(kLineElements<T>, depth - done);
      do {
        Vec<T> columns[kVectors];
        SORUS_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load<kPartial>(b + v * kLanes<T>, width);
        if (kStreams) prefetch_run<kWidth>(b, depth * b_row);
        SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
          const Vec<T> factor = hn::Set(Tag<T>(), a[r * a_row]);
          SORUS_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, columns[v], sums[r][v]);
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
template <class T, int kRows, int... kVectors>
constexpr auto tiles_of_height(std::integer_sequence<int, kVectors...>) {
  return std::array{&multiply_tiles < T, kRows, HWY_MAX(kVectors, 1), kVectors == 0 && (kLanes<T> > 1) > ...};
}

template <class T, int... kRows>
constexpr auto all_tiles(std::integer_sequence<int, kRows...>) {
  return std::array{tiles_of_height<T, kRows + 1>(std::make_integer_sequence<int, kPanelVectors + 1>())...};
}

template <class T>
void multiply(const BlockProduct<T>& product) {
  static constexpr auto kTiles = all_tiles<T>(std::make_integer_sequence<int, kStripRows>());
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
  return std::array{&multiply_tiles<T, kRows + 1, kPanelVectors, false, true>...};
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

/// Lane i of the result is the sum of the lanes of `vectors[i]`, added pairwise.
template <class T, int kCount, int kSpan = kLanes<T>>
HWY_INLINE Vec<T> sum_each(const Vec<T>* vectors) {
  if constexpr (kSpan == 1) {
    return vectors[0];
  } else {
    const Vec<T> low = sum_each<T, kCount, kSpan / 2>(vectors);
    Vec<T> high = low;
    if constexpr (kCount > kSpan / 2) high = sum_each<T, kCount - kSpan / 2, kSpan / 2>(vectors + kSpan / 2);
#if HWY_TARGET != HWY_SCALAR
    return hn::ConcatEven(Tag<T>(), high, low) + hn::ConcatOdd(Tag<T>(), high, low);
#endif
  }
}

template <class T, int kCount>
HWY_INLINE void store_sums(const Vec<T>* vectors, T* sums) {
  hn::StoreU(sum_each<T, kCount>(vectors), Tag<T>(), sums);
  if constexpr (kCount > kLanes<T>) store_sums<T, kCount - kLanes<T>>(vectors + kLanes<T>, sums + kLanes<T>);
}

// Three columns of sums for each row, three vectors of `b` and one of `a` fill the registers.
constexpr int kDotColumns = 3;
constexpr int kDotRows = kHas32Registers ? 8 : 4;

template <class T, int kRows, int kColumns, bool kPartial>
HWY_INLINE void dot_step(Block<const T> a, Block<const T> b, int64_t next, int64_t at, int64_t count, Vec<T>* sums) {
  Vec<T> columns[kColumns];
  SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
    columns[j] = load<kPartial>(b.data + j * b.stride + at, count);
    prefetch(b.data + j * b.stride + at, next);
  }
  SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec<T> row = load<kPartial>(a.data + r * a.stride + at, count);
    SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
      sums[r * kColumns + j] = hn::MulAdd(row, columns[j], sums[r * kColumns + j]);
    }
  }
}

/// Computes the columns from `column` to `end`, each together with those that lie multiples of `spread` further.
template <class T, int kRows, int kColumns>
void dot_tiles(const BlockProduct<T>& product, int64_t row, int64_t column, int64_t end, int64_t spread) {
  constexpr int kCount = kRows * kColumns;
  const int64_t depth = product.depth;
  const Block<const T> a = {product.a.data + row * product.a.row_stride, product.a.row_stride};
  // The column to fetch meanwhile is at least 16 lines ahead.
  const int64_t next = product.b.stride * (1 + 16 * kLineElements<T> / (depth + 1));
  for (; column < end; ++column) {
    const Block<const T> b = {product.b.data + column * product.b.stride, spread * product.b.stride};
    Vec<T> lanes[kCount];
    SORUS_UNROLL for (int i = 0; i < kCount; ++i) lanes[i] = hn::Zero(Tag<T>());
    int64_t done = 0;
    for (; done + kLanes<T> <= depth; done += kLanes<T>)
      dot_step<T, kRows, kColumns, false>(a, b, next, done, 0, lanes);
    if (done < depth) dot_step<T, kRows, kColumns, true>(a, b, next, done, depth - done, lanes);

    T sums[kCount + kLanes<T>];
    store_sums<T, kCount>(lanes, sums);
    for (int r = 0; r < kRows; ++r) {
      T* c = product.c.data + (row + r) * product.c.stride + column;
      const T* addend = product.addend.at(row + r, column).data;
      SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
        c[j * spread] = sums[r * kColumns + j] + (addend ? addend[j * spread] : T{0});
      }
    }
  }
}

template <class T, int kColumns, int... kRows>
constexpr auto all_dot_tiles(std::integer_sequence<int, kRows...>) {
  return std::array{&dot_tiles<T, kRows + 1, kColumns>...};
}

template <class T, int kColumns>
void dot_strips(const BlockProduct<T>& product, int64_t column, int64_t end, int64_t spread) {
  static constexpr auto kTiles = all_dot_tiles<T, kColumns>(std::make_integer_sequence<int, kDotRows>());
  // Several strips take turns at a tile's columns, while those are in cache.
  const int64_t group = product.rows > kDotRows ? 1 : end - column;
  for (; column < end; column += group) {
    for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
      rows = next_strip(product.rows - row, kDotRows);
      kTiles[rows - 1](product, row, column, column + group, spread);
    }
  }
}

template <class T>
void dots(const BlockProduct<T>& product) {
  // The columns of a tile lie far apart, so that memory is read as a few long streams and not as many short ones.
  const int64_t spread = product.columns / kDotColumns;
  dot_strips<T, kDotColumns>(product, 0, spread, spread);
  dot_strips<T, 1>(product, spread * kDotColumns, product.columns, 0);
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
  }
  transpose_square<T>(tile);
  SORUS_UNROLL for (int i = 0; i < kLanes<T>; ++i) {
    if (!kPartial || i < columns) store<kPartial>(tile[i], target.data + i * target.stride, rows);
  }
}

template <class T>
void transpose(int64_t rows, int64_t columns, Block<const T> source, Block<T> target) {
  constexpr int kSide = kLanes<T>;
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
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
  const Vec<T> alphas = hn::Set(Tag<T>(), alpha);
  const Vec<T> betas = hn::Set(Tag<T>(), beta);
  for (int64_t row = 0; row < rows; ++row) {
    const T* first = x.data + row * x.stride;
    const T* second = y.at(row, 0).data;
    T* result = target.data + row * target.stride;
    int64_t at = 0;
    for (; at + kLanes<T> <= columns; at += kLanes<T>) {
      combine_vector<T, false>(alphas, first, betas, second, result, at, 0);
    }
    if (at < columns) combine_vector<T, true>(alphas, first, betas, second, result, at, columns - at);
  }
}

template <class T>
constexpr GemmKernels<T> kKernels = {.lanes = kLanes<T>,
                                     .strip_rows = kStripRows,
                                     .panel_columns = kPanelVectors * kLanes<T>,
                                     .multiply = multiply<T>,
                                     .stream = stream<T>,
                                     .dots = dots<T>,
                                     .transpose = transpose<T>,
                                     .combine = combine<T>};

const GemmKernels<float>* float_kernels() { return &kKernels<float>; }
const GemmKernels<double>* double_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
const GemmKernels<float>& gemm_kernels<float>() {
  return *HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
const GemmKernels<double>& gemm_kernels<double>() {
  return *HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace sorus::cpu
#endif
