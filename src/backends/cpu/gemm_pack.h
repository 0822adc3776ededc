// Moving blocks between tensors of any floating-point dtype and strides and the buffers that `GemmKernels` work on.
#pragma once

#include <cstdint>

#include "backends/cpu/convert.h"
#include "backends/cpu/gemm_kernels.h"
#include "core/layout.h"
#include "primitives/quantized.h"

namespace sorus::cpu {

/// The layout of a matrix in a tensor. Strides are in elements.
struct MatrixLayout {
  DType dtype = DType::Float32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  /// 8 or 4 if blocks of codes run along the dimension of stride 1. The other stride is then in bytes, and what is read
  /// must start at a block.
  int64_t bits = 0;

  /// For the codes of a quantized matrix.
  static MatrixLayout of_codes(const Layout& codes, int64_t bits);

  MatrixLayout transposed() const { return {dtype, column_stride, row_stride, bits}; }
  bool is_narrow() const { return bits != 0 || dtype == DType::Float16 || dtype == DType::BFloat16; }
  /// In bytes.
  int64_t offset(int64_t row, int64_t column) const {
    if (bits != 0) [[unlikely]] {
      const int64_t blocks = ceil_div(row_stride == 1 ? row : column, prim::kBlockCodes);
      return blocks * prim::block_bytes(bits) + (row_stride == 1 ? column * column_stride : row * row_stride);
    }
    return (row * row_stride + column * column_stride) * element_size(dtype);
  }
};

/// The matrices of one operand, stacked along leading dimensions.
struct MatrixStack {
  MatrixLayout matrix;
  Shape sizes;
  Shape strides;

  /// The last two dimensions of `layout` are the matrix, and the others are broadcast to `batch`.
  static MatrixStack of(const Layout& layout, IntList batch);

  void drop_last_dim() {
    sizes.pop_back();
    strides.pop_back();
  }
  /// In bytes, for the matrix at this row-major index.
  int64_t offset(int64_t index) const {
    int64_t elements = 0;
    for (size_t dim = sizes.size(); dim-- > 0 && index > 0;) {
      const int64_t outer = index < sizes[dim] ? 0 : index / sizes[dim];
      elements += (index - outer * sizes[dim]) * strides[dim];
      index = outer;
    }
    return elements * element_size(matrix.dtype);
  }
};

/// Reads and writes blocks of matrices with one layout, converting to and from `T`. An address is that of the block's
/// first element.
template <class T>
class MatrixAccess {
 public:
  explicit MatrixAccess(const MatrixLayout& layout);

  const MatrixLayout& layout() const { return layout_; }
  /// Whether the kernels can use the matrix as a `Block` where it lies.
  bool is_block() const { return layout_.dtype == dtype_of<T>() && layout_.column_stride == 1; }

  void read(const char* source, int64_t rows, int64_t columns, Block<T> target) const;
  /// The block where it lies if possible, and otherwise read into `buffer`.
  Block<const T> view(const char* source, int64_t rows, int64_t columns, Block<T> buffer) const;
  /// Kernels, and the `b` for them. Contiguous rows stay where they lie, in any format.
  typename GemmKernels<T>::Product dots() const;
  typename GemmKernels<T>::Product row_sums() const;
  Block<const T> view_as_stored(const char* source, int64_t rows, int64_t columns, Block<T> buffer) const {
    if (layout_.column_stride == 1) return {reinterpret_cast<const T*>(source), layout_.row_stride};
    return view(source, rows, columns, buffer);
  }
  /// Reads into panels of `rows * panel_columns` elements each, the form in which `multiply` streams its `b`.
  /// The stride of `target` is `panel_columns`, or less if there is only one panel.
  void read_panels(const char* source, int64_t rows, int64_t columns, Block<T> target) const;
  /// For a block that is about to be read.
  Lookahead lookahead(const char* source, int64_t rows, int64_t columns, int64_t turns) const;
  void write(Block<const T> source, int64_t rows, int64_t columns, char* target) const;

 private:
  void read_column_major(const char* source, int64_t rows, int64_t columns, Block<T> target) const;

  const GemmKernels<T>& kernels_;
  MatrixLayout layout_;
  Converter widen_;
  Converter narrow_;
};

/// An odd number of cache lines of floats, so that the rows of a buffer spread over all sets.
inline int64_t padded_stride(int64_t elements) { return round_up(elements, 32) + 16; }

/// Hands out consecutive buffers of a workspace, as offsets in elements. Each starts on a cache line.
class BufferLayout {
 public:
  int64_t add(int64_t elements) { return std::exchange(size_, size_ + round_up(elements, 16)); }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

}  // namespace sorus::cpu
