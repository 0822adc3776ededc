// The vector loops of the kernels for packed weights. Their vectors run along the channels.
#pragma once

#include <cstdint>

#include "backends/cpu/conv/loops.h"

namespace sorus::cpu::conv {

/// Consecutive terms of a product: where their first scalar is, and which row of the panel goes with it.
struct Run {
  int64_t scalar, row, length;
};

/// out[row][i] = sum over runs, and over k below a run's length:
///               scalars[row_offsets[row] + run.scalar + k * scalar_step] * panel[(run.row + k) * width + i]
struct PanelProduct {
  const float* scalars;
  const int64_t* row_offsets;
  int64_t rows;
  int64_t scalar_step = 1;
  const float* panel;
  int64_t width;  ///< Whole vectors, up to `PanelLoops::width`.
  ListView<Run> runs;
  float* out;
  int64_t out_stride;
  const float* bias = nullptr;  ///< One for each column.
  bool accumulate = false;
  const Bounds* bounds = nullptr;
};

/// One of Winograd's transforms for squares of some side. The values at its (side + 2)^2 points lie `stride` apart,
/// each with its channels together and padded to whole vectors. Pixels are listed row by row, and are not padded.
struct WinogradLoops {
  /// From the (side + 2)^2 pixels that a square reads.
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t stride);
  /// To the pixels of a square. `bias` may be null. Returns whether the sums were finite.
  bool (*output)(const float* points, int64_t stride, int64_t channels, const float* bias, float* const* pixels);
  /// From 3x3 taps that lie one after another, each of `count` values in whole vectors.
  void (*weight)(const float* taps, int64_t count, float* points, int64_t stride);
  /// The transposes of `output` and `weight`, for a side of 4 only.
  void (*output_grad)(const float* const* pixels, int64_t channels, float* points, int64_t stride);
  void (*weight_grad)(const float* points, int64_t stride, int64_t count, float* taps);
};

struct PanelLoops {
  int64_t lanes;
  /// The tile that `multiply` holds in registers.
  int64_t rows, width;
  /// Meanwhile it fetches as much as it reads of the panel, from where that ends.
  void (*multiply)(const PanelProduct& product);
};

const PanelLoops& panel_loops();
/// `side` is 2 or 4.
const WinogradLoops& winograd_loops(int64_t side);

}  // namespace sorus::cpu::conv
