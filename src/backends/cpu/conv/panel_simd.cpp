#include <array>
#include <utility>

#include "backends/cpu/conv/panel_loops.h"
#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/panel_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::Vec;

// Each row of a tile takes a general register, which bounds the height. The width then fills the vector registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

/// Walks through what will be needed next, by `step` bytes for each line that is read.
struct Prefetcher {
  const char* next;
  int64_t step;
};

template <int kRows, int kVectors>
void multiply_tiles(const conv::PanelProduct& product, int64_t first_row, int64_t end_row, Prefetcher& prefetcher) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t scalar_step = product.scalar_step, stride = product.out_stride, step = prefetcher.step;
  const char* upcoming = prefetcher.next;
  for (; first_row < end_row; first_row += kRows) {
    const float* scalars[kRows];
    Vec sums[kRows * kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      const Vec bias = product.bias ? simd::load(product.bias + i * kLanes) : simd::splat(0);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row * kVectors + i] = bias;
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) scalars[row] = product.scalars + product.row_offsets[first_row + row];
    for (const conv::Run& run : product.runs) {
      const float* panel = product.panel + run.row * kWidth;
      const float* const end = panel + run.length * kWidth;
      int64_t scalar = run.scalar;
      do {
        Vec loaded[kVectors];
#pragma GCC unroll 8
        for (int i = 0; i < kVectors; ++i) {
          loaded[i] = simd::load(panel + i * kLanes);
          if (kLanes > 1 && i * kLanes % 16 == 0) __builtin_prefetch(std::exchange(upcoming, upcoming + step), 0, 2);
        }
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          const Vec factor = simd::splat(scalars[row][scalar]);
#pragma GCC unroll 8
          for (int i = 0; i < kVectors; ++i)
            sums[row * kVectors + i] = hn::MulAdd(factor, loaded[i], sums[row * kVectors + i]);
        }
        scalar += scalar_step;
        panel += kWidth;
      } while (panel != end);
    }
    float* out = product.out + first_row * stride;
    const auto place = [=](int index) { return out + index / kVectors * stride + index % kVectors * kLanes; };
    if (product.accumulate) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) sums[i] = sums[i] + simd::load(place(i));
    }
    if (product.bounds) {
      const Vec low = simd::splat(product.bounds->low), high = simd::splat(product.bounds->high);
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) sums[i] = simd::at_most(simd::at_least(sums[i], low), high);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) simd::store(sums[i], place(i));
  }
  prefetcher.next = upcoming;
}

using Tiles = void (*)(const conv::PanelProduct&, int64_t, int64_t, Prefetcher&);

/// By height and then by width.
template <int... kIndex>
constexpr std::array<Tiles, sizeof...(kIndex)> all_tiles(std::integer_sequence<int, kIndex...>) {
  return {multiply_tiles<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

void multiply(const conv::PanelProduct& product) {
  static constexpr auto kTiles = all_tiles(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const auto of_height = [&](int64_t rows) { return kTiles[(rows - 1) * kTileVectors + product.width / kLanes - 1]; };
  // The tiles are of nearly equal height, since a low one is slow.
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t height = product.rows / tiles, in_taller = product.rows % tiles * (height + 1);
  const int64_t end = product.runs.empty() ? 0 : product.runs.back().row + product.runs.back().length;
  Prefetcher prefetcher = {reinterpret_cast<const char*>(product.panel + end * product.width), 63 / tiles + 1};
  if (in_taller > 0) of_height(height + 1)(product, 0, in_taller, prefetcher);
  of_height(height)(product, in_taller, product.rows, prefetcher);
}

const conv::PanelLoops* conv_panels() {
  static constexpr conv::PanelLoops kLoops = {kLanes, kTileRows, kTileVectors * kLanes, multiply};
  return &kLoops;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(conv_panels);

const conv::PanelLoops& conv::panel_loops() {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(conv_panels)();
}

}  // namespace sorus::cpu
#endif
