// The inner loops of matrix products, for the instruction set in use. They run on one thread and work on blocks that
// the caller has sized for the caches. `T` is float or double, and strides are in elements.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm_lookahead.h"

namespace sorus::cpu {

/// A block whose rows are contiguous. An input's stride may be zero.
template <class T>
struct Block {
  T* data = nullptr;
  int64_t stride = 0;

  /// The block that starts at this element. A null block stays null.
  Block at(int64_t row, int64_t column) const { return {data ? data + row * stride + column : nullptr, stride}; }
  operator Block<const T>() const { return {data, stride}; }
};

/// A block with any strides.
template <class T>
struct StridedBlock {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// `c = a @ b + addend`, with `a` of rows x depth and `b` of depth x columns. `addend` may be null, or `c` itself.
template <class T>
struct BlockProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  StridedBlock<T> a;
  Block<const T> b;
  Block<T> c;
  Block<const T> addend = {};
  /// For a packed `b`, the distance from one panel of `panel_columns` to the next. Zero if they lie side by side.
  int64_t panel_stride = 0;
  /// `multiply` gives it a turn whenever a tile of full width has gone a line's worth of elements along the depth.
  Upcoming* upcoming = nullptr;
};

/// The deepest block that `GemmKernels::spread` takes.
inline constexpr int64_t kSpreadDepth = 64;

template <class T>
struct GemmKernels {
  using Product = void (*)(const BlockProduct<T>& product);

  int64_t lanes;
  /// The tile that `multiply` holds in registers.
  int64_t strip_rows;
  int64_t panel_columns;

  /// Broadcasts elements of `a` against vectors of `b`, so `a` needs no packing. Each element of `c` is summed in the
  /// order of the depth, wherever it lies in the block.
  Product multiply;
  /// `multiply` for few rows and a shallow block of an unpacked `b`. It fetches the block below as it goes.
  Product stream;
  /// `stream` by way of a copy of a few columns at a time, which lies evenly in L1 whatever the stride of `b`.
  Product spread;
  /// The same product as dot products, for few rows: `b` is given transposed, and `a`'s column stride is 1. It reads
  /// `b` once.
  Product dots;

  /// `rows` and `columns` are the source's.
  void (*transpose)(int64_t rows, int64_t columns, Block<const T> source, Block<T> target);
  /// `target = alpha * x + beta * y`. `y` may be null, and `target` may be either input.
  void (*combine)(int64_t rows, int64_t columns, T alpha, Block<const T> x, T beta, Block<const T> y, Block<T> target);
};

template <class T>
const GemmKernels<T>& gemm_kernels();
template <>
const GemmKernels<float>& gemm_kernels<float>();
template <>
const GemmKernels<double>& gemm_kernels<double>();

/// For floats that are pairs of bfloat16; see `gemm_pairs.h`. They are null on instruction sets other than x86's two.
struct PairKernels {
  /// The depth counts pairs.
  GemmKernels<float>::Product multiply;
  /// `odd` may be null, for zeros.
  void (*interleave)(const uint16_t* even, const uint16_t* odd, float* pairs, int64_t count);
};

PairKernels pair_kernels();

}  // namespace sorus::cpu
