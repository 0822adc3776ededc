#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/conv/lookahead.h"
#include "backends/cpu/conv/loops.h"
#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/arithmetic_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::Vec;

// A tile's sums, its vectors and one scalar fill the registers: 8 x 3 for 32 of them, 4 x 3 for 16. Both heights divide
// the usual channel counts. A single row shares no vector, so it is wider, to keep enough sums in flight.
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 4;
constexpr int kTileVectors = 3;
constexpr int kRowVectors = kLanes == 1 ? 4 : 8;
// Long sums are cut into parts. A low tile cannot wait for the L2 cache, so its parts keep their vectors in L1.
constexpr int64_t kMaxDepth = kTileRows == 8 ? 640 : 160;

template <int kRows, int kVectors>
void multiply_tile(const conv::Product& product, int64_t first_row, int64_t first_column) {
  const float* scalars[kRows];
  Vec sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    scalars[row] = product.scalars + product.row_offsets[first_row + row];
    const Vec bias = simd::splat(product.bias ? product.bias[first_row + row] : 0.0F);
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) sums[row][i] = bias;
  }
  const float* vectors = product.vectors + first_column;
  for (const conv::Step *step = product.steps, *end = step + product.depth; step != end; ++step) {
    const int64_t scalar = step->scalar;
    const float* source = vectors + step->vector;
    Vec loaded[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) loaded[i] = simd::load(source + i * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = simd::splat(scalars[row][scalar]);
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::MulAdd(factor, loaded[i], sums[row][i]);
    }
  }
  const int64_t stride = product.out_stride;
  const bool accumulate = product.accumulate;
  float* out = product.out + first_row * stride + first_column;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, out += stride) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      simd::store(accumulate ? sums[row][i] + simd::load(out + i * kLanes) : sums[row][i], out + i * kLanes);
    }
  }
}

using Tile = void (*)(const conv::Product&, int64_t, int64_t);

/// The tiles by height and then by width, up to `kWidth` vectors.
template <int kWidth, int... kIndex>
constexpr std::array<Tile, sizeof...(kIndex)> tiles(std::integer_sequence<int, kIndex...>) {
  return {multiply_tile<kIndex / kWidth + 1, kIndex % kWidth + 1>...};
}

void multiply(const conv::Product& product) {
  static constexpr auto kTiles = tiles<kTileVectors>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  static constexpr auto kRowTiles = tiles<kRowVectors>(std::make_integer_sequence<int, kRowVectors>());
  const int64_t span = product.depth / (product.depth / kMaxDepth + 1) + 1;
  const Tile* table = product.rows == 1 ? kRowTiles.data() : kTiles.data();
  const int64_t widest = product.rows == 1 ? kRowVectors : kTileVectors;
  for (int64_t left = (product.width + kLanes - 1) / kLanes, column = 0; left > 0;) {
    // The last two tiles share what is left, since a narrow one is slow.
    const int64_t vectors = left <= widest ? left : std::min(widest, (left + 1) / 2);
    conv::Product part = product;
    for (int64_t done = 0; done == 0 || done < product.depth; done += span) {
      part.depth = std::min(span, product.depth - done);
      for (int64_t row = 0; row < product.rows; row += kTileRows) {
        const int64_t rows = std::min<int64_t>(kTileRows, product.rows - row);
        if (product.lookahead) product.lookahead->advance(rows * vectors * kLanes * part.depth);
        table[(rows - 1) * widest + vectors - 1](part, row, column);
      }
      part.steps += part.depth;
      part.bias = nullptr;
      part.accumulate = true;
    }
    left -= vectors;
    column += vectors * kLanes;
  }
}

template <int kRows>
void dots_tile(const conv::Dots& dots, int64_t first_row) {
  const float* rows[kRows];
  Vec sums[kRows];
#pragma GCC unroll 9
  for (int row = 0; row < kRows; ++row) {
    rows[row] = dots.base + dots.row_offsets[first_row + row];
    sums[row] = simd::splat(0);
  }
  int64_t i = 0;
  for (; i + kLanes <= dots.length; i += kLanes) {
    const Vec common = simd::load(dots.common + i);
#pragma GCC unroll 9
    for (int row = 0; row < kRows; ++row) sums[row] = hn::MulAdd(common, simd::load(rows[row] + i), sums[row]);
  }
  const int64_t rest = dots.length - i;
  const Vec common = simd::load(dots.common + i, rest);
#pragma GCC unroll 9
  for (int row = 0; row < kRows; ++row) {
    const Vec sum = hn::MulAdd(common, simd::load(rows[row] + i, rest), sums[row]);
    dots.out[(first_row + row) * dots.out_stride] += simd::sum_lanes(sum);
  }
}

void dots(const conv::Dots& dots) {
  int64_t row = 0;
  if (dots.rows % 9 == 0) {  // 3x3 taps
    for (; row < dots.rows; row += 9) dots_tile<9>(dots, row);
  }
  for (; row + 8 <= dots.rows; row += 8) dots_tile<8>(dots, row);
  for (; row + 3 <= dots.rows; row += 3) dots_tile<3>(dots, row);
  for (; row < dots.rows; ++row) dots_tile<1>(dots, row);
}

// In both depthwise tiles, the last vector of channels may overlap the one before it.
template <int kPixels>
void depthwise_tile(const conv::DepthwiseRun& run, int64_t first_pixel, const float* weight, const float* bias,
                    const conv::Bounds* bounds, float* target) {
  const int64_t step = run.source_step, target_step = run.target_step;
  target += first_pixel * target_step;
  for (int64_t next = 0; next < run.channels; next += kLanes) {
    const int64_t channel = std::min(next, run.channels - kLanes);
    const int64_t origin = run.origin + first_pixel * step + channel;
    Vec sums[kPixels];
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) sums[i] = bias ? simd::load(bias + channel) : simd::splat(0);
    for (const conv::TapOffsets row : run.row_taps) {
      for (const conv::TapOffsets column : run.column_taps) {
        const Vec factor = simd::load(weight + row.weight + column.weight + channel);
        const float* source = run.source + (origin + row.source + column.source);
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) sums[i] = hn::MulAdd(factor, simd::load(source + i * step), sums[i]);
      }
    }
    if (bounds) {
      const Vec low = simd::splat(bounds->low), high = simd::splat(bounds->high);
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) sums[i] = simd::at_most(simd::at_least(sums[i], low), high);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) simd::store(sums[i], target + channel + i * target_step);
  }
}

template <int kPixels>
void depthwise_weight_tile(const conv::DepthwiseRun& given, int64_t first_pixel, const float* grad, float* weight) {
  const conv::DepthwiseRun run = given;
  grad += first_pixel * run.target_step;
  for (int64_t next = 0; next < run.channels; next += kLanes) {
    const int64_t channel = std::min(next, run.channels - kLanes);
    const int64_t origin = run.origin + first_pixel * run.source_step + channel;
    const auto done = hn::FirstN(simd::Tag(), static_cast<size_t>(next - channel));
    Vec grads[kPixels];
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) grads[i] = simd::load(grad + channel + i * run.target_step);
    for (const conv::TapOffsets row : run.row_taps) {
      for (const conv::TapOffsets column : run.column_taps) {
        const float* source = run.source + (origin + row.source + column.source);
        Vec sum = grads[0] * simd::load(source);
#pragma GCC unroll 8
        for (int i = 1; i < kPixels; ++i) sum = hn::MulAdd(grads[i], simd::load(source + i * run.source_step), sum);
        float* total = weight + row.weight + column.weight + channel;
        simd::store(simd::load(total) + hn::IfThenZeroElse(done, sum), total);
      }
    }
  }
}

void depthwise(const conv::DepthwiseRun& run, const float* weight, const float* bias, const conv::Bounds* bounds,
               float* target) {
  int64_t pixel = 0;
  for (; pixel + 6 <= run.pixels; pixel += 6) depthwise_tile<6>(run, pixel, weight, bias, bounds, target);
  for (; pixel + 3 <= run.pixels; pixel += 3) depthwise_tile<3>(run, pixel, weight, bias, bounds, target);
  for (; pixel < run.pixels; ++pixel) depthwise_tile<1>(run, pixel, weight, bias, bounds, target);
}

void depthwise_weight(const conv::DepthwiseRun& run, const float* grad, float* weight) {
  int64_t pixel = 0;
  for (; pixel + 6 <= run.pixels; pixel += 6) depthwise_weight_tile<6>(run, pixel, grad, weight);
  for (; pixel + 3 <= run.pixels; pixel += 3) depthwise_weight_tile<3>(run, pixel, grad, weight);
  for (; pixel < run.pixels; ++pixel) depthwise_weight_tile<1>(run, pixel, grad, weight);
}

/// Each vector of the source is loaded once for all taps of a stack.
template <int kRows, int kHeight>
HWY_INLINE void add_stacks(const conv::PlaneProduct& product, const float* corner, Vec (&sums)[kRows]) {
  for (const conv::TapOffsets stack : product.stacks[kHeight - 1]) {
    Vec factors[kHeight];
#pragma GCC unroll 4
    for (int k = 0; k < kHeight; ++k) factors[k] = simd::splat(product.weight[stack.weight + k * product.weight_step]);
    const float* source = corner + stack.source;
#pragma GCC unroll 12
    for (int line = 0; line < kRows + kHeight - 1; ++line) {
      Vec loaded = simd::load(source + line * product.source_stride);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      asm("" : "+v"(loaded.raw));  // or else each multiply-add loads it again
#endif
#pragma GCC unroll 4
      for (int k = 0; k < kHeight; ++k) {
        if (line >= k && line - k < kRows) sums[line - k] = hn::MulAdd(factors[k], loaded, sums[line - k]);
      }
    }
  }
}

/// The last vector of a row may overlap the one before it.
template <int kRows>
void plane_band(const conv::PlaneProduct& product, int64_t first_row, const float* upcoming, int64_t lines) {
  const int64_t width = product.width, stride = product.out_stride;
  for (int64_t next = 0; next < width; next += kLanes) {
    for (int64_t line = 0; line < lines; ++line, upcoming += 16) __builtin_prefetch(upcoming, 0, 2);
    const int64_t column = std::min(next, width - kLanes);
    const float* corner = product.source + first_row * product.source_stride + column;
    Vec sums[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) sums[row] = simd::splat(product.bias);
    add_stacks<kRows, 4>(product, corner, sums);
    add_stacks<kRows, 3>(product, corner, sums);
    add_stacks<kRows, 2>(product, corner, sums);
    add_stacks<kRows, 1>(product, corner, sums);
    float* out = product.out + first_row * stride + column;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) simd::store(sums[row], out + row * stride);
  }
}

void correlate_plane(const conv::PlaneProduct& product) {
  static constexpr std::array kBands = {plane_band<1>, plane_band<2>, plane_band<3>, plane_band<4>,
                                        plane_band<5>, plane_band<6>, plane_band<7>, plane_band<8>};
  // The bands are of nearly equal height, since a low one is slow.
  const int64_t bands = ceil_div(product.rows, std::ssize(kBands)), vectors = ceil_div(product.width, kLanes);
  const int64_t height = product.rows / bands, taller = product.rows % bands;
  const int64_t lines = ceil_div(product.upcoming_count, 16 * bands * vectors);
  for (int64_t band = 0, row = 0; band < bands; ++band) {
    const int64_t rows = height + (band < taller);
    kBands[rows - 1](product, row, product.upcoming + band * vectors * lines * 16, lines);
    row += rows;
  }
}

HWY_FLATTEN int64_t count_zeros(const float* values, int64_t count) {
  int64_t zeros = 0;
  simd::for_each_piece(count, [&](auto piece) HWY_ATTR {
    zeros += static_cast<int64_t>(hn::CountTrue(simd::Tag(), piece.load(values, 1) == simd::splat(0)));
  });
  return zeros;
}

void add(float* total, const float* part, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) simd::store(simd::load(total + i) + simd::load(part + i), total + i);
  for (; i < count; ++i) total[i] += part[i];
}

const conv::ArithmeticLoops* conv_arithmetic() {
  static constexpr conv::ArithmeticLoops kLoops = {kLanes,           multiply,        dots,        depthwise,
                                                   depthwise_weight, correlate_plane, count_zeros, add};
  return &kLoops;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(conv_arithmetic);

const conv::ArithmeticLoops& conv::arithmetic_loops() {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(conv_arithmetic)();
}

}  // namespace sorus::cpu
#endif
