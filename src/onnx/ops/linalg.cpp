// Products of matrices, and determinants.
#include "sorus/ops/linalg.h"

#include "onnx/ops/activation.h"
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/factorization.h"
#include "sorus/ops/indexing.h"

namespace sorus::onnx {
namespace {

void matmul_op(Context& c) {
  const ElementType type = common_type(c);
  const Tensor product = matmul(c.tensor(0), c.tensor(1));
  c.output(is_carried(type) ? wrapped(product, type) : Value(product));
}

Tensor gemm(const Context& c) {
  common_type(c);
  Tensor a = c.tensor(0);
  expect_rank("B", c.tensor(1), 2);
  if (c.opset() < 29) expect_rank("A", a, 2);
  if (is_nonzero(c, "transA") && a.dim() > 1) a = adjoint(a);
  const Tensor weight = is_nonzero(c, "transB") ? c.tensor(1) : t(c.tensor(1));
  const double alpha = c.float_attribute("alpha", 1), beta = c.float_attribute("beta", 1);
  const Tensor addend = beta == 0 ? Tensor() : c.optional_tensor(2);
  if (alpha == 1 && (!addend.defined() || (beta == 1 && addend.sizes() == IntList(weight.size(0))))) {
    return linear(a, weight, addend);
  }
  const Tensor product = linear(a, weight);
  SORUS_EXPECT(!addend.defined() || is_broadcastable_to(addend.sizes(), product.sizes()),
               "C has shape {}, which does not broadcast to {}", addend.sizes(), product.sizes());
  const auto scaled = [](const Tensor& x, double factor) {
    return factor == 1 ? x : (x.is_floating_point() ? widened(x) : to(x, DType::Float64)) * factor;
  };
  return to(plus(scaled(product, alpha), addend.defined() ? scaled(addend, beta) : addend), product.dtype());
}

void fused_gemm(Context& c) {
  const auto parameter = [&](std::string_view name) {
    return c.has_attribute(name) ? std::optional(c.float_attribute(name)) : std::nullopt;
  };
  c.output(Activation{c.string_attribute("activation"), parameter("activation_alpha"),
                      parameter("activation_beta")}(gemm(c)));
}

void fused_matmul(Context& c) {
  const auto operand = [&](size_t index, std::string_view batch, std::string_view matrix) {
    Tensor x = real_input(c, index);
    if (is_nonzero(c, batch)) x = movedim(x, 0, -2);
    return is_nonzero(c, matrix) && x.dim() > 1 ? adjoint(x) : x;
  };
  const Tensor product = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const double alpha = c.float_attribute("alpha", 1);
  c.output(alpha == 1 ? product : product * alpha);
}

void einsum_op(Context& c) {
  common_type(c);
  const Tensor result = einsum(c.string_attribute("equation"), c.tensors());
  c.output(result.is_floating_point() ? result : to(result, c.tensor(0).dtype()));
}

/// No shape depends on the indices: either the chosen matrices are gathered, or every product is made and the chosen
/// ones are gathered, whichever takes less memory.
void grouped_matmul(Context& c) {
  const Tensor &x = real_input(c, 0), &groups = index_input(c, 2), bias = c.optional_tensor(3);
  expect_rank("the input", x, 2);
  expect_rank("the weights", c.tensor(1), 3);
  expect_rank("group_indices", groups, 2);
  const Tensor weights = is_nonzero(c, "transB") ? adjoint(c.tensor(1)) : c.tensor(1);
  const int64_t rows = x.size(0), count = weights.size(0), picks = groups.size(1), width = weights.size(2);
  expect_shape("group_indices", groups, {rows, picks});
  expect_shape("the bias", bias, {count, width});
  const auto chosen = [&](const Tensor& all) {
    return unflatten(index_select(all, 0, ravel(groups)), 0, {rows, picks});
  };
  const Tensor products = checked_mul("GroupedMatMul", picks, x.size(1)) <= count
                              ? squeeze(matmul(unsqueeze(unsqueeze(x, 1), 1), chosen(weights)), 2)
                              : gather(transpose(matmul(x, weights), 0, 1), 1,
                                       expand(unsqueeze(to(groups, DType::Int64), 2), {rows, picks, width}));
  c.output(bias.defined() ? products + chosen(bias) : products);
}

void det_op(Context& c) { c.output(to(det(widened(real_input(c, 0))), c.tensor(0).dtype())); }

const Registration kRows({
    {"MatMul", 1, {2}, "", matmul_op, {.flags = kAnyType}},
    {"Gemm", 7, {2, 3}, "alpha beta transA transB", [](Context& c) { c.output(gemm(c)); }},
    {"Einsum", 12, {1, Operator::kAnyNumber}, "equation", einsum_op},
    {"GroupedMatMul", 29, {3, 4}, "transB", grouped_matmul},
    {"Det", 11, {1}, "", det_op},

    {"FusedGemm",
     1,
     {2, 3},
     "alpha beta transA transB activation activation_alpha activation_beta",
     fused_gemm,
     {.domain = kMicrosoft}},
    {"FusedMatMul", 1, {2}, "alpha transA transB transBatchA transBatchB", fused_matmul, {.domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
