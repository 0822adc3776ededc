// Weights of a few bits with a scale for each block, as ONNX Runtime's quantizer writes them.
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

/// Each row of bytes as a row of numbers of `width` bits, the lowest first.
Tensor fields(const Tensor& bytes, int64_t width) {
  const Tensor shifts = arange(0, 8, width, bytes.options());
  return flatten(bitwise_and(bitwise_right_shift(unsqueeze(bytes, -1), shifts), (1 << width) - 1), -2);
}

void check_n_bits(const NodeInfo& node) {
  refuse_attributes(node, {"weight_prepacked"});
  const int64_t width = node.int_attribute("bits", 4);
  SORUS_CHECK_AS(NotImplementedError, width == 2 || width == 4 || width == 8, "{}-bit weights are not supported",
                 width);
  SORUS_CHECK_AS(NotImplementedError, node.num_inputs() < 5 || node.node().inputs[4].empty(), "g_idx is not supported");
}

/// `accuracy_level` only allows a lower precision.
void matmul_n_bits(Context& c) {
  const Tensor& a = real_input(c, 0);
  const int64_t rows = extent_attribute(c, "N"), terms = extent_attribute(c, "K"), width = c.int_attribute("bits", 4);
  const int64_t block = extent_attribute(c, "block_size"), blocks = ceil_div(terms, block);
  SORUS_CHECK_AS(TypeError, c.tensor(1).dtype() == DType::UInt8, "B must be uint8");
  Operand zero_point = 1 << (width - 1);
  if (c.has_input(3)) {
    const Tensor given = reshape(c.tensor(3), {rows, -1});
    const Tensor each = given.dtype() == DType::UInt8 ? narrow(fields(given, width), 1, 0, blocks) : given;
    zero_point = reshape(each, {rows, blocks, 1});
  }
  const Tensor codes =
      to(reshape(fields(atleast_1d(c.tensor(1)), width), {rows, blocks, block}), compute_dtype(a.dtype()));
  const Tensor weight = flatten((codes - zero_point) * reshape(c.tensor(2), {rows, blocks, 1}), 1);
  c.output(linear(a, to(narrow(weight, 1, 0, terms), a.dtype()), c.optional_tensor(5)));
}

/// Looks rows up first, so that the table is never expanded.
void gather_block_quantized(Context& c) {
  const Tensor &table = c.tensor(0), &indices = index_input(c, 1), &scales = real_input(c, 2);
  const ElementType type = c.input(0).type();
  const bool is_packed = type == ElementType::UInt8;
  SORUS_CHECK_AS(NotImplementedError,
                 table.dim() == 2 && axis_of(c.int_attribute("gather_axis", 0), 2) == 0 &&
                     axis_of(c.int_attribute("quantize_axis", 1), 2) == 1 &&
                     (is_packed || type == ElementType::UInt4 || type == ElementType::Int4),
                 "only the rows of a matrix of integers, with blocks along each row, are supported");
  const int64_t width = c.int_attribute("bits", 4), block = extent_attribute(c, "block_size", 128);
  const auto rows_of = [&](const Tensor& x) { return index(x, {ravel(indices)}); };
  const auto codes_of = [&](const Tensor& x) {
    return to(is_packed ? fields(rows_of(x), width) : rows_of(x), DType::Float32);
  };
  const Tensor codes = codes_of(table), blocks = floor_divide(positions(codes.size(1), table), block);
  expect_shape("the scales", scales, {table.size(0), codes.size(1) / block + (codes.size(1) % block != 0)});
  expect_rank("the zero points", c.optional_tensor(3), 2);
  const Operand zero_point = c.has_input(3) ? Operand(index_select(codes_of(c.tensor(3)), 1, blocks))
                                            : Operand(is_packed ? 1 << (width - 1) : 0);
  Shape sizes = indices.sizes();
  sizes.push_back(codes.size(1));
  c.output(reshape(to((codes - zero_point) * index_select(rows_of(scales), 1, blocks), scales.dtype()), sizes));
}

const Registration kRows({
    {"MatMulNBits",
     1,
     {3, 6},
     "K N bits block_size accuracy_level weight_prepacked",
     matmul_n_bits,
     {.settings = inputs({2, 3}), .check = check_n_bits, .domain = kMicrosoft}},
    {"GatherBlockQuantized",
     1,
     {3, 4},
     "bits block_size gather_axis quantize_axis",
     gather_block_quantized,
     {.flags = kAnyType, .settings = inputs({2}), .check = check_n_bits, .domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
