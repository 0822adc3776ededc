// The vector loops of the float32 convolution kernels.
#pragma once

#include <cstdint>

#include "sorus/list_view.h"

namespace sorus::cpu::conv {

class Lookahead;

/// One term of a product: where its scalars and its vectors are.
struct Step {
  int32_t scalar, vector;
};

/// A matrix product whose operands are found through tables, so that neither need be laid out as a matrix:
///
///   out[row][i] = sum over steps: scalars[row_offsets[row] + step.scalar] * vectors[step.vector + i]
struct Product {
  const float* scalars;
  const int64_t* row_offsets;
  int64_t rows;
  const float* vectors;
  int64_t width;  ///< Reads and writes go on to the end of the last vector.
  const Step* steps;
  int64_t depth;
  float* out;
  int64_t out_stride;
  Lookahead* lookahead = nullptr;
  const float* bias = nullptr;  ///< One for each row.
  bool accumulate = false;
};

/// out[row * out_stride] += the dot product of `common` with what starts at `base + row_offsets[row]`.
struct Dots {
  const float* common;
  const float* base;
  const int64_t* row_offsets;
  int64_t rows;
  int64_t length;
  float* out;
  int64_t out_stride;
};

/// Results are brought within these. A NaN stays.
struct Bounds {
  float low, high;
};

struct TapOffsets {
  int64_t weight, source;
};

/// Neighbouring pixels of a channels-last image that the same taps reach. There is at least a vector of channels.
struct DepthwiseRun {
  const float* source;
  int64_t origin;  ///< The first pixel's offset in `source`, to which a row tap and a column tap are added.
  int64_t source_step;
  ListView<TapOffsets> row_taps, column_taps;
  int64_t target_step;
  int64_t pixels, channels;
};

/// A correlation of one plane, whose taps come in stacks of up to `kTallestStack` that lie one below another:
///
///   out[row][i] = bias + sum over stacks, and over k below a stack's height:
///                   weight[stack.weight + k * weight_step] * source[stack.source + (row + k) * source_stride + i]
struct PlaneProduct {
  static constexpr int kTallestStack = 4;

  const float* source;
  int64_t source_stride;
  const float* weight;
  int64_t weight_step;
  ListView<TapOffsets> stacks[kTallestStack];  ///< By height.
  float bias;
  float* out;
  int64_t out_stride;
  int64_t rows, width;  ///< The width is at least a vector.
  /// Floats to fetch meanwhile.
  const float* upcoming;
  int64_t upcoming_count;
};

struct ArithmeticLoops {
  int64_t lanes;
  void (*multiply)(const Product& product);
  void (*dots)(const Dots& dots);
  /// `bias` and `bounds` may be null.
  void (*depthwise)(const DepthwiseRun& run, const float* weight, const float* bias, const Bounds* bounds,
                    float* target);
  /// Adds to `weight`.
  void (*depthwise_weight)(const DepthwiseRun& run, const float* grad, float* weight);
  void (*correlate_plane)(const PlaneProduct& product);
  int64_t (*count_zeros)(const float* values, int64_t count);
  /// `total[i] += part[i]`.
  void (*add)(float* total, const float* part, int64_t count);
};

const ArithmeticLoops& arithmetic_loops();

/// One dimension of a copy: its size, and its strides in the source and the target.
struct Extent {
  int64_t count, source, target;
};

/// Copies a block of four dimensions, listed from the outermost. It transposes where the two sides need that.
using CopyBlock = void (*)(const float* source, float* target, const Extent (&extents)[4]);

CopyBlock copy_block_loop();

}  // namespace sorus::cpu::conv
