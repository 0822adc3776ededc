#include "ops/promotion.h"

#include "core/tensor_impl.h"
#include "ops/schema/row.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

int kind(DType dtype) { return is_floating_point(dtype) ? 2 : dtype != DType::Bool; }

void include(std::optional<DType>& rank, DType dtype) { rank = rank ? promote_types(*rank, dtype) : dtype; }

std::optional<DType> combine(std::optional<DType> higher, std::optional<DType> lower) {
  return !higher || (lower && kind(*lower) > kind(*higher)) ? lower : higher;
}

}  // namespace

Promotion& Promotion::add(const Tensor& tensor) {
  const Layout& layout = layout_of(tensor);
  include(layout.dim() > 0 ? with_dims_ : zero_dim_, layout.dtype);
  return *this;
}

Promotion& Promotion::add(Scalar scalar) {
  include(numbers_, dtype_of(scalar));
  return *this;
}

DType Promotion::result() const { return combine(with_dims_, combine(zero_dim_, numbers_)).value(); }

DType dtype_of(Scalar scalar) {
  if (scalar.is_floating_point()) return get_default_dtype();
  return scalar.is_bool() ? DType::Bool : DType::Int64;
}

DType result_type(TensorList tensors) {
  Promotion promotion;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) promotion.add(tensor);
  }
  return promotion.result();
}

DType result_type(const Operand& a, const Operand& b) {
  Promotion promotion;
  for (const Operand* operand : {&a, &b}) {
    operand->is_tensor() ? promotion.add(operand->tensor()) : promotion.add(operand->scalar());
  }
  return promotion.result();
}

namespace {

const schema::Rows kRows = {
    {"result_type(tensor1, tensor2)", kFunction, +[](const Operand& a, const Operand& b) { return result_type(a, b); }},
};

}  // namespace
}  // namespace sorus
