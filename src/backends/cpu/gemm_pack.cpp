#include "backends/cpu/gemm_pack.h"

#include <algorithm>

#include "backends/cpu/gemm_few_rows.h"

namespace sorus::cpu {

MatrixLayout MatrixLayout::of_codes(const Layout& codes, int64_t bits) {
  return {codes.dtype, codes.sizes[0] == 1 ? codes.sizes[1] : codes.strides[0], 1, bits == 16 ? 0 : bits};
}

MatrixStack MatrixStack::of(const Layout& layout, IntList batch) {
  const Layout leading = {.sizes = IntList(layout.sizes).drop_last(2), .strides = IntList(layout.strides).drop_last(2)};
  return {.matrix = {layout.dtype, layout.strides[layout.dim() - 2], layout.strides.back()},
          .sizes = batch,
          .strides = broadcast_strides(leading, batch)};
}

template <class T>
MatrixAccess<T>::MatrixAccess(const MatrixLayout& layout)
    : kernels_(gemm_kernels<T>()),
      layout_(layout),
      widen_(layout.bits != 0 ? few_row_kernels(layout.dtype, layout.bits).decode
                              : converter(layout.dtype, dtype_of<T>())),
      narrow_(converter(dtype_of<T>(), layout.dtype)) {}

template <class T>
void MatrixAccess<T>::read(const char* source, int64_t rows, int64_t columns, Block<T> target) const {
  if (is_block()) {
    kernels_.combine(rows, columns, 1, {reinterpret_cast<const T*>(source), layout_.row_stride}, 0, {}, target);
  } else if (layout_.row_stride == 1 && layout_.column_stride != 1 && (rows > 1 || layout_.bits != 0)) {
    read_column_major(source, rows, columns, target);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      widen_(source + layout_.offset(row, 0), layout_.column_stride, target.at(row, 0).data, 1, columns);
    }
  }
}

template <class T>
void MatrixAccess<T>::read_column_major(const char* source, int64_t rows, int64_t columns, Block<T> target) const {
  if (layout_.dtype == dtype_of<T>()) {
    return kernels_.transpose(columns, rows, {reinterpret_cast<const T*>(source), layout_.column_stride}, target);
  }
  constexpr int64_t kRows = 128;
  constexpr int64_t kColumns = 16;
  const bool repeats = layout_.column_stride == 0;
  alignas(64) T widened[kColumns][kRows];
  for (int64_t column = 0; column < columns; column += kColumns) {
    const int64_t width = std::min(kColumns, columns - column);
    for (int64_t row = 0; row < rows; row += kRows) {
      const int64_t height = std::min(kRows, rows - row);
      for (int64_t j = 0; j < (repeats ? 1 : width); ++j) {
        widen_(source + layout_.offset(row, column + j), 1, widened[j], 1, height);
      }
      kernels_.transpose(width, height, {&widened[0][0], repeats ? 0 : kRows}, target.at(row, column));
    }
  }
}

template <class T>
Block<const T> MatrixAccess<T>::view(const char* source, int64_t rows, int64_t columns, Block<T> buffer) const {
  if (is_block()) return {reinterpret_cast<const T*>(source), layout_.row_stride};
  read(source, rows, columns, buffer);
  return buffer;
}

template <class T>
typename GemmKernels<T>::Product MatrixAccess<T>::dots() const {
  if constexpr (std::is_same_v<T, float>) {
    if (layout_.is_narrow() && layout_.column_stride == 1) return few_row_kernels(layout_.dtype, layout_.bits).dots;
  }
  return kernels_.dots;
}

template <class T>
typename GemmKernels<T>::Product MatrixAccess<T>::row_sums() const {
  if constexpr (std::is_same_v<T, float>) return few_row_kernels(layout_.dtype, layout_.bits).row_sums;
  return nullptr;
}

template <class T>
void MatrixAccess<T>::read_panels(const char* source, int64_t rows, int64_t columns, Block<T> target) const {
  const int64_t panel = kernels_.panel_columns;
  if (layout_.column_stride != 1) {
    for (int64_t column = 0; column < columns; column += panel) {
      read(source + layout_.offset(0, column), rows, std::min(panel, columns - column), target.at(0, column * rows));
    }
    return;
  }
  // A few rows at a time across the panels, so that the source is read, and converted, in long runs.
  constexpr int64_t kRows = 8;
  constexpr int64_t kColumns = 256;
  alignas(64) T widened[kRows * kColumns];
  for (int64_t row = 0; row < rows; row += kRows) {
    const int64_t height = std::min(kRows, rows - row);
    for (int64_t first = 0; first < columns; first += kColumns) {
      const int64_t width = std::min(kColumns, columns - first);
      const Block<const T> band = view(source + layout_.offset(row, first), height, width, {widened, kColumns});
      for (int64_t column = 0; column < width; column += panel) {
        kernels_.combine(height, std::min(panel, width - column), 1, band.at(0, column), 0, {},
                         target.at(row, (first + column) * rows));
      }
    }
  }
}

template <class T>
Lookahead MatrixAccess<T>::lookahead(const char* source, int64_t rows, int64_t columns, int64_t turns) const {
  if (layout_.column_stride == 1) return {source, rows, layout_.offset(0, columns), layout_.offset(1, 0), turns};
  if (layout_.row_stride == 1) return {source, columns, layout_.offset(rows, 0), layout_.offset(0, 1), turns};
  return {};
}

template <class T>
void MatrixAccess<T>::write(Block<const T> source, int64_t rows, int64_t columns, char* target) const {
  if (is_block()) {
    return kernels_.combine(rows, columns, 1, source, 0, {}, {reinterpret_cast<T*>(target), layout_.row_stride});
  }
  for (int64_t row = 0; row < rows; ++row) {
    narrow_(source.at(row, 0).data, 1, target + layout_.offset(row, 0), layout_.column_stride, columns);
  }
}

template class MatrixAccess<float>;
template class MatrixAccess<double>;

}  // namespace sorus::cpu
