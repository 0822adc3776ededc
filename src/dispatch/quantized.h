// A quantized tensor is a floating-point one whose storage has codes in place of memory. The storage stands for a
// row-major matrix and never changes, so views work as ever. Dispatch gives a kernel the decoded values; products and
// lookups of rows go to the codes themselves.
#pragma once

#include <optional>

#include "core/tensor_impl.h"

namespace sorus {

/// `primitives/quantized.h` says what the parts mean.
struct QuantizedMatrix {
  int64_t bits;
  Tensor codes;
  Tensor statistics;
  DType dtype;

  int64_t rows() const { return codes.size(0); }
  int64_t columns() const { return statistics.size(1); }
};

/// Throws `ValueError` unless there is such a format.
void check_quantized_bits(int64_t bits);

/// Throws unless the parts fit together, so they may come from a file.
Tensor make_quantized(QuantizedMatrix matrix, bool transposed = false);

/// Null unless the tensor is a quantized one, or a view of one.
const QuantizedMatrix* quantized_matrix(const Tensor& tensor);
/// No two quantized storages ever have the same. It is zero for other tensors.
uint64_t quantized_id(const Tensor& tensor);

/// A view that consists of whole blocks of codes, or ends where they do.
struct QuantizedWindow {
  const QuantizedMatrix& matrix;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  /// Whether the view's rows are columns of the matrix.
  bool transposed;

  bool is_whole() const { return rows == matrix.rows() && columns == matrix.columns(); }
  Tensor codes() const;
};

std::optional<QuantizedWindow> quantized_window(const Tensor& tensor);

/// Rows of codes, which may have been picked from those of `matrix`, as a matrix of its dtype.
Tensor decode_rows(const QuantizedMatrix& matrix, const Tensor& codes);

/// The same values in the same layout, in memory and apart from the tape. Any other tensor is returned as it is.
Tensor decoded(const Tensor& tensor);

}  // namespace sorus
