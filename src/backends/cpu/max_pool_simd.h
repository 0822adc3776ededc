#pragma once

#include "primitives/window.h"

namespace sorus::cpu {

/// With a centre, what is pooled is `(source - centre) * slope + offset`, with coefficients for each channel.
struct Normalizing {
  const float *centre = nullptr, *slope = nullptr, *offset = nullptr;
  /// Laid out as the maxima: their indices, and the source's elements at those. Both may be null.
  int32_t* indices = nullptr;
  float* picked = nullptr;
};

/// Some rows of the result for one float32 plane, or for one channels-last image. A plane's indices fit 32 bits.
struct MaxPoolRows {
  const float* source;
  int64_t width, channels;
  const prim::Window* rows;
  int64_t row_count, row_dilation;
  const prim::Window* columns;
  const prim::Windows* column_windows;
  const int32_t* first_columns;  ///< Of `columns`, padded to whole vectors.
  float* values;
  int64_t* indices;  ///< May be null.
  int64_t room;      ///< How many results from the first may be written over.
  Normalizing normalizing;
};

struct MaxPoolLoops {
  int64_t lanes;
  /// Vectors run along the rows, for a stride of 1 or 2. It reads on either side of them: the padding before, and up
  /// to two vectors past the last window.
  void (*planar)(const MaxPoolRows& rows);
  /// Vectors run along the channels, of which there is at least a vector.
  void (*interleaved)(const MaxPoolRows& rows);
  /// For any layout and stride. It rounds as the others do.
  void (*one_by_one)(const MaxPoolRows& rows);
};

const MaxPoolLoops& max_pool_loops();

}  // namespace sorus::cpu
