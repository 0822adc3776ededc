#include "primitives/factorization.h"

#include "core/check.h"
#include "primitives/inference.h"

namespace sorus::prim {
namespace {

const Layout& square_matrices(const char* op, const Signature& signature) {
  const Layout& input = signature.inputs.at(0);
  check_packed(op, input, DType::Float64, input.numel());
  SORUS_CHECK(input.dim() >= 2 && input.sizes.back() == input.sizes[input.dim() - 2],
              "{}: expected square matrices, but got shape {}", op, input.sizes);
  return input;
}

Layout without_last(size_t dims, const Layout& input, DType dtype) {
  return Layout::contiguous(dtype, IntList(input.sizes).drop_last(dims));
}

void infer_cholesky(Signature& signature) {
  const Layout& a = square_matrices("cholesky", signature);
  infer_outputs("cholesky", signature, {without_last(0, a, a.dtype), without_last(2, a, DType::Int32)});
}

void infer_lu(Signature& signature) {
  const Layout& a = square_matrices("lu", signature);
  infer_outputs("lu", signature,
                {without_last(0, a, a.dtype), without_last(1, a, DType::Int64), without_last(2, a, a.dtype),
                 without_last(2, a, DType::Int32)});
}

void infer_substitute(Signature& signature) {
  const Layout &a = square_matrices("substitute", signature), &b = signature.inputs.at(1);
  check_packed("substitute", b, a.dtype, b.numel());
  SORUS_CHECK(b.dim() == a.dim() && IntList(b.sizes).drop_last(1) == IntList(a.sizes).drop_last(1),
              "substitute: shapes {} and {} do not fit", a.sizes, b.sizes);
  infer_outputs("substitute", signature, {without_last(0, b, b.dtype)});
}

}  // namespace

const Primitive cholesky = {"cholesky", kChecksValues, infer_cholesky};
const Primitive lu = {"lu", kChecksValues, infer_lu};
const Primitive substitute = {"substitute", 0, infer_substitute};

}  // namespace sorus::prim
