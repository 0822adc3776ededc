#include <algorithm>

#include "backends/cpu/gemm_few_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm_few_rows_simd.cpp"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// After highway.h.
#include "backends/cpu/gemm_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace gemm {
namespace {

/// A tile is as wide as a block of codes.
constexpr int kWidth = prim::kBlockCodes;
constexpr int kVectors = kWidth / kLanes<float>;

/// The numbers that vector `index` of a run of `count` has, or more.
HWY_INLINE int64_t left_for(int index, int64_t count) { return HWY_MAX(0, count - index * kLanes<float>); }

/// Rows of `b` that are read side by side, and the distance at which to fetch ahead of them.
struct Sweep {
  int64_t first;
  int64_t count;
  int64_t spacing;
  int64_t ahead_bytes;
  Block<const float> addend;
  Block<float> sums;
};

template <int kRows, bool kPartial, class B>
HWY_INLINE void add_row(const float* a, Reader<float, B> b, int64_t ahead, int64_t count, Vec<float> (*sums)[kVectors],
                        Vec<float>* lowest) {
  prefetch_run<kWidth / kNumbers<B> * sizeof(B)>(reinterpret_cast<const char*>(b.source), ahead);
  Vec<float> factors[kRows];
  SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
    factors[r] = hn::Set(Tag<float>(), a[r]);
    if constexpr (kHasLowest<B>) lowest[r] = hn::MulAdd(factors[r], b.lowest(), lowest[r]);
    if constexpr (kIsBlock<B>) factors[r] *= b.scale();
  }
  SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
    const Vec<float> stored = b.template stored<kPartial>(v, left_for(v, count));
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(factors[r], stored, sums[r][v]);
  }
}

template <class B, int kRows, bool kPartial, bool kUnrolled = false>
void sweep_tiles(const BlockProduct<float>& product, const Sweep& sweep, int64_t row, int64_t column, int64_t end) {
  const int64_t stride = stride_in<B>(product.b.stride), count = end - column;
  const int64_t a_row = product.a.row_stride, a_step = sweep.spacing * product.a.column_stride;
  const int64_t b_step = sweep.spacing * stride, steps = sweep.count, ahead = sweep.ahead_bytes;
  const float* const first_a = product.a.data + row * a_row + sweep.first * product.a.column_stride;
  const B* first_b = reinterpret_cast<const B*>(product.b.data) + sweep.first * stride + column / kNumbers<B>;
  const Block<const float> addend = sweep.addend.at(row, 0);
  const Block<float> c = sweep.sums.at(row, 0);
  float a[kStreams][kRows];
  for (int r = 0; r < kRows; ++r) {
    for (int64_t step = 0; step < steps; ++step) a[step][r] = first_a[r * a_row + step * a_step];
  }
  for (; column < end; column += kWidth, first_b += kWidth / kNumbers<B>) {
    Vec<float> sums[kRows][kVectors];
    Vec<float> lowest[kRows];
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      lowest[r] = hn::Zero(Tag<float>());
      SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) sums[r][v] = lowest[r];
    }
    if constexpr (kUnrolled) {
      SORUS_UNROLL for (int step = 0; step < kStreams; ++step) {
        add_row<kRows, kPartial, B>(a[step], {first_b + step * b_step}, ahead, count, sums, lowest);
      }
    } else {
      for (int64_t step = 0; step < steps; ++step)
        add_row<kRows, kPartial, B>(a[step], {first_b + step * b_step}, ahead, count, sums, lowest);
    }
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
        const int64_t at = column + v * kLanes<float>;
        if constexpr (kHasLowest<B>) sums[r][v] += lowest[r];
        if (addend.data) sums[r][v] += load<kPartial>(addend.data + r * addend.stride + at, left_for(v, count));
        store<kPartial>(sums[r][v], c.data + r * c.stride + at, left_for(v, count));
      }
    }
  }
}

template <class B>
void run_sweep(const BlockProduct<float>& product, const Sweep& sweep) {
  const int64_t edge = product.columns / kWidth * kWidth;
  // Several strips take turns at a few columns, which spreads the reading over all the arithmetic.
  const int64_t group = product.rows > 2 ? 4 * kWidth : edge;
  // Codes keep the processor busy, so there the loop's own instructions count.
  const auto of_one_row = sweep.count == kStreams ? sweep_tiles<B, 1, false, kIsBlock<B>> : sweep_tiles<B, 1, false>;
  for (int64_t column = 0; column < edge; column += group) {
    for (int64_t row = 0; row < product.rows; row += 2) {
      const auto tiles = row + 1 < product.rows ? sweep_tiles<B, 2, false> : of_one_row;
      tiles(product, sweep, row, column, HWY_MIN(edge, column + group));
    }
  }
  for (int64_t row = 0; row < product.rows && edge < product.columns; ++row) {
    sweep_tiles<B, 1, true>(product, sweep, row, edge, product.columns);
  }
}

void claim_results(const BlockProduct<float>& product) {
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; column += kLineElements<float>) {
      prefetch_to_write<1>(product.c.at(row, column).data);
    }
  }
}

/// The rows of a sweep lie far apart, and the next sweep takes the row below each. Memory is then read as a few long
/// streams, which is up to twice as fast as neighbouring rows are.
template <class B>
void row_sums(const BlockProduct<float>& product) {
  constexpr int64_t kLongRunBytes = 2048;
  const int64_t spacing = product.depth / kStreams, row_bytes = stride_in<B>(product.b.stride) * sizeof(B);
  const int64_t run_bytes = (product.columns + kNumbers<B> - 1) / kNumbers<B> * sizeof(B);
  const int64_t ahead = run_bytes >= HWY_MIN(row_bytes, kLongRunBytes) ? kAheadBytes : row_bytes;
  const int64_t rest = product.depth % kStreams, last = rest > 0 || spacing == 0 ? spacing : spacing - 1;
  // If the sums fit here, only the last sweep writes `c`. Another thread's results lie beside that, and the processor,
  // fetching ahead of each sweep, would take those lines from that thread again and again.
  HWY_ALIGN float own[kSummedResults];
  const int64_t width = round_up(product.columns, kWidth);
  const Block<float> sums = product.rows * width <= kSummedResults ? Block<float>{own, width} : product.c;
  for (int64_t index = 0; index <= last; ++index) {
    const Block<const float> addend = index == 0 ? product.addend : Block<const float>(sums);
    const Block<float> target = index == last ? product.c : sums;
    if (index + 1 == last) claim_results(product);
    run_sweep<B>(product, index < spacing ? Sweep{index, kStreams, spacing, ahead, addend, target}
                                          : Sweep{spacing * kStreams, rest, 1, ahead, addend, target});
  }
}

template <class B>
void decode(const void* source, int64_t, void* target, int64_t, int64_t count) {
  Reader<float, B> block = {static_cast<const B*>(source)};
  auto* numbers = static_cast<float*>(target);
  float last[kWidth];
  for (; count > 0; count -= kWidth, numbers += kWidth, ++block.source) {
    Vec<float> vectors[kVectors];
    SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) vectors[v] = numbers_of<false>(block, v, 0);
    float* const whole = count < kWidth ? last : numbers;
    SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) store<false>(vectors[v], whole + v * kLanes<float>, 0);
    if (count < kWidth) std::copy_n(last, count, numbers);
  }
}

template <class B>
FewRowKernels kernels_for() {
  if constexpr (kIsBlock<B>) return {dots<float, B>, row_sums<B>, decode<B>};
  if constexpr (kIsNarrowFloat<B>) return {dots<float, B>, row_sums<B>, nullptr};
  return {gemm_kernels<float>().dots, row_sums<B>, nullptr};
}

}  // namespace
}  // namespace gemm

FewRowKernels few_row_table(DType dtype, int64_t bits) {
  if (bits != 0) return bits == 8 ? gemm::kernels_for<prim::Block8>() : gemm::kernels_for<prim::Block4>();
  if (dtype == DType::Float32) return gemm::kernels_for<float>();
  return dtype == DType::Float16 ? gemm::kernels_for<Float16>() : gemm::kernels_for<BFloat16>();
}

}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(few_row_table);

FewRowKernels few_row_kernels(DType dtype, int64_t bits) { return HWY_DYNAMIC_DISPATCH(few_row_table)(dtype, bits); }

}  // namespace sorus::cpu
#endif
