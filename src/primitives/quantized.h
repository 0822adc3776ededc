// A matrix in few bits. Element (r, c) is `centre[c] + spread[c] * code(r, c)`, and "statistics" are the float32 matrix
// whose two rows are the centres and the spreads. `docs/quantize.md` gives the reasons; files hold the same bytes.
#pragma once

#include <cstdint>

#include "primitives/primitive.h"

namespace sorus::prim {

/// With 8 or 4 bits, each row of codes is a whole number of blocks of this many. With 16 a code is a bfloat16.
inline constexpr int64_t kBlockCodes = 32;

/// Code i is `scale * steps[i]`. The numbers are bfloat16, as bytes because a block need not be aligned.
struct Block8 {
  uint8_t scale[2];
  int8_t steps[kBlockCodes];
};

/// Code i is `lowest + scale * step(i)`. The low halves of the bytes are the first 16 steps, and the high halves the
/// rest.
struct Block4 {
  uint8_t scale[2];
  uint8_t lowest[2];
  uint8_t steps[kBlockCodes / 2];
};

constexpr int64_t block_bytes(int64_t bits) { return bits == 8 ? sizeof(Block8) : sizeof(Block4); }

/// The contiguous tensor that holds the codes of such a matrix.
Layout codes_layout(int64_t bits, int64_t rows, int64_t columns);

struct QuantizedAttributes {
  int64_t bits;
  int64_t columns;
  /// For `quantized_matmul`: whether it multiplies by the transpose.
  int64_t transposed = 0;
};

/// Inputs: a floating-point matrix and its statistics. The output is its codes.
extern const Primitive quantize;

/// Inputs: rows of codes, and the statistics. The output is the contiguous float32 or narrower matrix; by default
/// float32.
extern const Primitive dequantize;

/// A float32 `matmul` without scalars, whose `b` is the matrix of codes: the statistics are left to the caller.
extern const Primitive quantized_matmul;

}  // namespace sorus::prim
