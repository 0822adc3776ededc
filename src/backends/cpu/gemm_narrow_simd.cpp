#include <algorithm>

#include "backends/cpu/gemm_narrow.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm_narrow_simd.cpp"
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

template <class B, int kRows, bool kPartial>
void stream_tiles(const BlockProduct<float>& product, int64_t row, int64_t column, int64_t end) {
  const int64_t depth = product.depth, b_row = stride_in<B>(product.b.stride), count = end - column;
  const StridedBlock<float> left = product.a;
  for (; column < end; column += kWidth) {
    Vec<float> sums[kRows][kVectors];
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(Tag<float>());
    }
    const float* a = left.data + row * left.row_stride;
    Reader<float, B> b = {reinterpret_cast<const B*>(product.b.data) + column / kNumbers<B>};
    for (int64_t step = 0; step < depth; ++step, a += left.column_stride, b.source += b_row) {
      prefetch(b.source, depth * b_row);
      SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
        const Vec<float> weights = b.template vector<kPartial>(v, left_for(v, count));
        SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r][v] = hn::MulAdd(hn::Set(Tag<float>(), a[r * left.row_stride]), weights, sums[r][v]);
        }
      }
    }
    SORUS_UNROLL for (int r = 0; r < kRows; ++r) {
      const float* addend = product.addend.at(row + r, column).data;
      float* c = product.c.data + (row + r) * product.c.stride + column;
      SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
        if (addend) sums[r][v] += load<kPartial>(addend + v * kLanes<float>, left_for(v, count));
        store<kPartial>(sums[r][v], c + v * kLanes<float>, left_for(v, count));
      }
    }
  }
}

template <class B>
void stream_narrow(const BlockProduct<float>& product) {
  const int64_t edge = product.columns / kWidth * kWidth;
  // Several strips take turns at a few columns, which spreads the reading over all the arithmetic.
  const int64_t group = product.rows > 2 ? 4 * kWidth : edge;
  for (int64_t column = 0; column < edge; column += group) {
    for (int64_t row = 0; row < product.rows; row += 2) {
      const auto tiles = row + 1 < product.rows ? stream_tiles<B, 2, false> : stream_tiles<B, 1, false>;
      tiles(product, row, column, HWY_MIN(edge, column + group));
    }
  }
  for (int64_t row = 0; row < product.rows && edge < product.columns; ++row) {
    stream_tiles<B, 1, true>(product, row, edge, product.columns);
  }
}

template <class B>
void decode(const void* source, int64_t, void* target, int64_t, int64_t count) {
  Reader<float, B> block = {static_cast<const B*>(source)};
  auto* numbers = static_cast<float*>(target);
  float last[kWidth];
  for (; count > 0; count -= kWidth, numbers += kWidth, ++block.source) {
    const B copy = *block.source;  // The stores cannot change this one.
    float* const whole = count < kWidth ? last : numbers;
    SORUS_UNROLL_BLOCK for (int v = 0; v < kVectors; ++v) {
      store<false>(Reader<float, B>{&copy}.template vector<false>(v, 0), whole + v * kLanes<float>, 0);
    }
    if (count < kWidth) std::copy_n(last, count, numbers);
  }
}

template <class B>
constexpr NarrowKernels kFloatKernels = {dots<float, B>, stream_narrow<B>, nullptr};
template <class B>
constexpr NarrowKernels kBlockKernels = {dots<float, B>, stream_narrow<B>, decode<B>};

}  // namespace
}  // namespace gemm

const NarrowKernels* narrow_table(DType dtype, int64_t bits) {
  if (bits != 0) return bits == 8 ? &gemm::kBlockKernels<prim::Block8> : &gemm::kBlockKernels<prim::Block4>;
  return dtype == DType::Float16 ? &gemm::kFloatKernels<Float16> : &gemm::kFloatKernels<BFloat16>;
}

}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(narrow_table);

const NarrowKernels& narrow_kernels(DType dtype, int64_t bits) {
  return *HWY_DYNAMIC_DISPATCH(narrow_table)(dtype, bits);
}

}  // namespace sorus::cpu
#endif
