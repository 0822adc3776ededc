#include "dispatch/quantized.h"

#include <atomic>

#include "core/check.h"
#include "core/watcher.h"
#include "dispatch/dispatch.h"
#include "primitives/quantized.h"

namespace sorus {
namespace {

struct AttachedMatrix final : Attachment {
  explicit AttachedMatrix(QuantizedMatrix matrix) : matrix(std::move(matrix)) {}

  static inline constinit std::atomic<uint64_t> count{0};
  const QuantizedMatrix matrix;
  const uint64_t id = ++count;
};

const AttachedMatrix* attached_matrix(const Tensor& tensor) {
  return static_cast<const AttachedMatrix*>(impl(tensor).storage->quantized.get());
}

void check_parts(const QuantizedMatrix& matrix) {
  const auto& [bits, codes, statistics, dtype] = matrix;
  check_quantized_bits(bits);
  SORUS_CHECK(is_floating_point(dtype) && dtype != DType::Float64, "a quantized tensor cannot be {}", dtype);
  SORUS_CHECK(statistics.dtype() == DType::Float32 && statistics.dim() == 2 && statistics.size(0) == 2 &&
                  statistics.size(1) > 0 && statistics.is_contiguous() && !quantized_matrix(statistics),
              "a quantized tensor's statistics must be two rows of float32, but are {} of shape {}", statistics.dtype(),
              statistics.sizes());
  const Layout expected = prim::codes_layout(bits, codes.dim() == 2 ? codes.size(0) : 0, matrix.columns());
  SORUS_CHECK(codes.dtype() == expected.dtype && codes.sizes() == expected.sizes && codes.numel() > 0 &&
                  codes.is_contiguous() && !quantized_matrix(codes),
              "{} of shape {} are not the {}-bit codes of {} columns", codes.dtype(), codes.sizes(), bits,
              matrix.columns());
}

/// The columns of `codes` that hold this many of the matrix's.
int64_t code_columns(int64_t bits, int64_t columns) { return prim::codes_layout(bits, 1, columns).sizes[1]; }

}  // namespace

void check_quantized_bits(int64_t bits) {
  SORUS_CHECK_AS(ValueError, bits == 16 || bits == 8 || bits == 4, "quantize: bits must be 16, 8 or 4, not {}", bits);
}

Tensor make_quantized(QuantizedMatrix matrix, bool transposed) {
  check_parts(matrix);
  const int64_t rows = matrix.rows(), columns = matrix.columns();
  const Layout layout = transposed ? Layout{matrix.dtype, {columns, rows}, {1, columns}}
                                   : Layout{matrix.dtype, {rows, columns}, {columns, 1}};
  if (matrix.codes.is_meta()) return allocate(layout, kMeta);
  auto storage = Ref<Storage>::adopt(
      new Storage(matrix.codes.device(), storage_bytes("quantize", layout), Storage::State::Quantized));
  storage->read_only = true;
  storage->quantized = std::make_unique<AttachedMatrix>(std::move(matrix));
  return make_tensor(std::move(storage), layout);
}

const QuantizedMatrix* quantized_matrix(const Tensor& tensor) {
  const AttachedMatrix* attached = attached_matrix(tensor);
  return attached ? &attached->matrix : nullptr;
}

uint64_t quantized_id(const Tensor& tensor) {
  const AttachedMatrix* attached = attached_matrix(tensor);
  return attached ? attached->id : 0;
}

Tensor QuantizedWindow::codes() const {
  if (is_whole()) return matrix.codes;
  const int64_t stride = matrix.codes.size(1);
  return alias(matrix.codes, {matrix.codes.dtype(), {rows, code_columns(matrix.bits, columns)}, {stride, 1}},
               impl(matrix.codes).offset + row * stride + code_columns(matrix.bits, column));
}

std::optional<QuantizedWindow> quantized_window(const Tensor& tensor) {
  const QuantizedMatrix* matrix = quantized_matrix(tensor);
  if (matrix == nullptr || tensor.dim() != 2 || tensor.dtype() != matrix->dtype || tensor.numel() == 0) return {};
  const int64_t width = matrix->columns();
  const int64_t row = impl(tensor).offset / width, column = impl(tensor).offset % width;
  const auto steps = [&](int64_t dim, int64_t stride) { return tensor.size(dim) == 1 || tensor.stride(dim) == stride; };
  for (const int64_t down : {0, 1}) {
    const int64_t columns = tensor.size(1 - down);
    const bool is_aligned =
        column % prim::kBlockCodes == 0 && (column + columns == width || columns % prim::kBlockCodes == 0);
    if (!steps(down, width) || !steps(1 - down, 1) || column + columns > width || !is_aligned) continue;
    if (watcher) watcher->uses(tensor);
    return QuantizedWindow{*matrix, row, tensor.size(down), column, columns, down == 1};
  }
  return {};
}

Tensor decode_rows(const QuantizedMatrix& matrix, const Tensor& codes) {
  return run_as({.primitive = prim::dequantize,
                 .attributes = prim::QuantizedAttributes{matrix.bits, matrix.columns()},
                 .inputs = {codes, matrix.statistics}},
                Layout::contiguous(matrix.dtype, {codes.size(0), matrix.columns()}), codes.device());
}

Tensor decoded(const Tensor& tensor) {
  const QuantizedMatrix* matrix = quantized_matrix(tensor);
  if (matrix == nullptr) return tensor;
  if (watcher) watcher->uses(tensor);
  const Layout& layout = layout_of(tensor);
  if (layout.numel() == 0) return allocate(layout, tensor.device());
  // A view may have a wider dtype, whose elements must stay aligned, and four rows are a multiple of any.
  const int64_t width = element_size(layout.dtype), row_bytes = matrix->columns() * element_size(matrix->dtype);
  const int64_t row_unit = row_bytes % width == 0 ? 1 : 4;
  const int64_t begin = impl(tensor).offset * width;
  const int64_t first = begin / row_bytes / row_unit * row_unit;
  const int64_t end = ceil_div(begin + layout.span() * width, row_bytes);
  const QuantizedWindow rows = {*matrix, first, end - first, 0, matrix->columns(), false};
  return alias(decode_rows(*matrix, rows.codes()), layout, (begin - first * row_bytes) / width);
}

}  // namespace sorus
