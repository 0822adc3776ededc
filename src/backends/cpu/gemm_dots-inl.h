// `GemmKernels::dots`, compiled once for each instruction set.
#if defined(SORUS_GEMM_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SORUS_GEMM_DOTS_INL_H
#undef SORUS_GEMM_DOTS_INL_H
#else
#define SORUS_GEMM_DOTS_INL_H
#endif

#include <array>
#include <utility>

#include "backends/cpu/gemm_kernels.h"
#include "backends/cpu/gemm_readers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE::gemm {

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

// Three columns of sums for each row, three vectors of `b` and one of `a` fill the registers. Rarer types
// keep to four rows, which saves build time.
inline constexpr int kDotColumns = 3;
template <class B>
constexpr int kDotRows = kHas32Registers && std::is_same_v<B, float> ? 8 : 4;

/// The numbers that a step takes from each column: a vector, or a block of codes.
template <class T, class B>
constexpr int kDotStep = HWY_MAX(kLanes<T>, kNumbers<B>);

/// One row against blocks of codes. It is cheaper to scale each block's sum than its steps.
template <int kColumns, bool kPartial, class B>
HWY_INLINE void scale_last(const float* a, Block<const B> b, int64_t count, Vec<float>* sums) {
  constexpr int kVectors = kNumbers<B> / kLanes<float>;
  Vec<float> row[kVectors];
  Vec<float> total = hn::Zero(Tag<float>());
  SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
    row[v] = load<kPartial>(a + v * kLanes<float>, HWY_MAX(0, count - v * kLanes<float>));
    total += row[v];
  }
  SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
    const Reader<float, B> block = {b.data + j * b.stride};
    Vec<float> sum = row[0] * block.template stored<false>(0, 0);
    SORUS_UNROLL_BLOCK for (int v = 1; v < kVectors; ++v) sum =
        hn::MulAdd(row[v], block.template stored<false>(v, 0), sum);
    sums[j] = hn::MulAdd(sum, block.scale(), sums[j]);
    if constexpr (kHasLowest<B>) sums[j] = hn::MulAdd(total, block.lowest(), sums[j]);
  }
}

/// `b` is at the step, and `at` is its place in `a`.
template <class T, int kRows, int kColumns, bool kPartial, class B>
HWY_INLINE void dot_step(Block<const T> a, Block<const B> b, int64_t next, int64_t at, int64_t count, Vec<T>* sums) {
  SORUS_UNROLL for (int j = 0; j < kColumns; ++j) prefetch(b.data + j * b.stride, next);
  if constexpr (kRows == 1 && kIsBlock<B>) return scale_last<kColumns, kPartial>(a.data + at, b, count, sums);
  SORUS_UNROLL_BLOCK for (int v = 0; v < kDotStep<T, B> / kLanes<T>; ++v) {
    const int64_t left = HWY_MAX(0, count - v * kLanes<T>);
    Vec<T> columns[kColumns];
    SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
      columns[j] = numbers_of<kPartial>(Reader<T, B>{b.data + j * b.stride}, v, left);
    }
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec<T> row = load<kPartial>(a.data + r * a.stride + at + v * kLanes<T>, left);
      SORUS_UNROLL for (int j = 0; j < kColumns; ++j) {
        sums[r * kColumns + j] = hn::MulAdd(row, columns[j], sums[r * kColumns + j]);
      }
    }
  }
}

/// Computes the columns from `column` to `end`, each together with those that lie multiples of `spread` further.
template <class T, class B, int kRows, int kColumns>
void dot_tiles(const BlockProduct<T>& product, int64_t row, int64_t column, int64_t end, int64_t spread) {
  constexpr int kCount = kRows * kColumns;
  const int64_t depth = product.depth;
  const Block<const T> a = {product.a.data + row * product.a.row_stride, product.a.row_stride};
  // The column to fetch meanwhile is at least 16 lines ahead. With AVX2, columns that follow one another without a gap
  // arrive sooner from a shorter distance.
  constexpr int64_t kLine = 64 * kNumbers<B> / sizeof(B), kStep = kDotStep<T, B>;
  const int64_t stride = stride_in<B>(product.b.stride);
  const bool is_near = HWY_TARGET == HWY_AVX2 && stride == (depth + kNumbers<B> - 1) / kNumbers<B>;
  const int64_t next = is_near ? (kColumns == kStreams ? kAheadBytes : 512) / int64_t{sizeof(B)}
                               : stride * (1 + 16 * kLine / (depth + 1));
  for (; column < end; ++column) {
    Block<const B> b = {reinterpret_cast<const B*>(product.b.data) + column * stride, spread * stride};
    Vec<T> lanes[kCount];
    SORUS_UNROLL for (int i = 0; i < kCount; ++i) lanes[i] = hn::Zero(Tag<T>());
    int64_t done = 0;
    for (; done + kStep <= depth; done += kStep, b.data += kStep / kNumbers<B>) {
      dot_step<T, kRows, kColumns, false>(a, b, next, done, 0, lanes);
    }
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

template <class T, class B, int kColumns, int... kRows>
constexpr auto all_dot_tiles(std::integer_sequence<int, kRows...>) {
  return std::array{&dot_tiles<T, B, kRows + 1, kColumns>...};
}

template <class T, class B, int kColumns>
void dot_strips(const BlockProduct<T>& product, int64_t column, int64_t end, int64_t spread) {
  static constexpr auto kTiles = all_dot_tiles<T, B, kColumns>(std::make_integer_sequence<int, kDotRows<B>>());
  // Several strips take turns at a tile's columns, while those are in cache.
  const int64_t group = product.rows > kDotRows<B> ? 1 : end - column;
  for (; column < end; column += group) {
    for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
      rows = next_strip(product.rows - row, kDotRows<B>);
      kTiles[rows - 1](product, row, column, column + group, spread);
    }
  }
}

template <class T, class B = T>
void dots(const BlockProduct<T>& product) {
  // The columns of a tile lie far apart, so that memory is read as a few long streams and not as many short ones.
  const int64_t columns = product.rows == 1 ? kStreams : kDotColumns, spread = product.columns / columns;
  if (product.rows == 1) {
    dot_tiles<T, B, 1, kStreams>(product, 0, 0, spread, spread);
  } else {
    dot_strips<T, B, kDotColumns>(product, 0, spread, spread);
  }
  dot_strips<T, B, 1>(product, spread * columns, product.columns, 0);
}

}  // namespace sorus::cpu::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
