#include "primitives/quantized.h"

#include "core/check.h"
#include "primitives/epilogue.h"
#include "primitives/inference.h"
#include "primitives/matmul.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

/// The rows may lie apart. Returns how many there are.
int64_t check_codes(const char* op, const Layout& codes, const QuantizedAttributes& format) {
  const Layout row = codes_layout(format.bits, 1, format.columns);
  SORUS_CHECK(codes.dim() == 2 && codes.dtype == row.dtype && codes.sizes[1] == row.sizes[1] &&
                  (codes.strides[1] == 1 || codes.sizes[1] == 1) &&
                  (format.bits == 16 || codes.sizes[0] == 1 || codes.strides[0] % block_bytes(format.bits) == 0),
              "{}: these are not the {}-bit codes of {} columns", op, format.bits, format.columns);
  return codes.sizes[0];
}

void infer_quantize(Signature& signature) {
  const auto format = signature.attributes.as<QuantizedAttributes>();
  const Layout& matrix = signature.inputs.at(0);
  SORUS_CHECK(matrix.dim() == 2 && matrix.sizes[1] == format.columns && is_floating_point(matrix.dtype),
              "quantize: it takes a floating-point matrix of {} columns", format.columns);
  check_packed("quantize", signature.inputs.at(1), DType::Float32, 2 * format.columns);
  infer_outputs("quantize", signature, {codes_layout(format.bits, matrix.sizes[0], format.columns)});
}

void infer_dequantize(Signature& signature) {
  const auto format = signature.attributes.as<QuantizedAttributes>();
  const int64_t rows = check_codes("dequantize", signature.inputs.at(0), format);
  check_packed("dequantize", signature.inputs.at(1), DType::Float32, 2 * format.columns);
  const DType dtype = signature.outputs.empty() ? DType::Float32 : signature.outputs[0].dtype;
  infer_outputs("dequantize", signature, {Layout::contiguous(dtype, {rows, format.columns})});
  check_float_rows("dequantize", signature.outputs[0]);
}

void infer_quantized_matmul(Signature& signature) {
  const auto format = signature.attributes.as<QuantizedAttributes>();
  const int64_t rows = check_codes("matmul", signature.inputs.at(1), format);
  const Shape sizes = format.transposed != 0 ? Shape{format.columns, rows} : Shape{rows, format.columns};
  infer_product(signature, Layout::contiguous(DType::Float32, sizes));
}

}  // namespace

Layout codes_layout(int64_t bits, int64_t rows, int64_t columns) {
  if (bits == 16) return Layout::contiguous(DType::BFloat16, {rows, columns});
  return Layout::contiguous(DType::UInt8, {rows, ceil_div(columns, kBlockCodes) * block_bytes(bits)});
}

const Primitive quantize = {"quantize", 0, infer_quantize};
const Primitive dequantize = {"dequantize", 0, infer_dequantize};
const Primitive quantized_matmul = {"quantized_matmul", 0, infer_quantized_matmul, split_matmul_rows};

}  // namespace sorus::prim
