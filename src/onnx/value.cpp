#include "onnx/value.h"

#include "core/check.h"
#include "core/tensor_impl.h"
#include "dispatch/recorder.h"
#include "onnx/constants.h"
#include "sorus/autograd.h"
#include "sorus/ops/copy.h"

namespace sorus::onnx {
namespace {

template <class T>
std::vector<T> read_as(const Value& value) {
  std::optional<RecorderScope> suspended;
  if (value.is_constant) suspended.emplace(nullptr);
  const NoGrad no_grad;
  const Tensor values = contiguous(to(value.tensor(), {.dtype = dtype_of<T>(), .device = kCpu}));
  const T* data = values.data<T>();
  return {data, data + values.numel()};
}

}  // namespace

const Tensor& Value::tensor() const {
  SORUS_CHECK_AS(TypeError, is_tensor(), "expected a tensor, but got {}", is_sequence() ? "a sequence" : "no value");
  return tensor_;
}

const std::vector<Value>& Value::items() const {
  SORUS_CHECK_AS(TypeError, is_sequence(), "expected a sequence, but got {}", is_tensor() ? "a tensor" : "no value");
  return *items_;
}

Value as_constant(Value value) {
  value.is_constant = true;
  if (value.is_sequence()) {
    for (const Value& item : value.items()) as_constant(item);
  } else if (value.is_tensor()) {
    // Other threads may be using a constant of the model, which is marked already.
    if (Storage& storage = *impl(value.tensor()).storage; !storage.read_only) storage.read_only = true;
  }
  return value;
}

std::vector<int64_t> read_ints(const Value& value) {
  SORUS_CHECK_AS(TypeError, !value.tensor().is_floating_point(), "expected integers, but got {}", name(value.type()));
  return read_as<int64_t>(value);
}

std::vector<double> read_floats(const Value& value) { return read_as<double>(value); }

Scalar read_scalar(const Value& value) {
  const Tensor& tensor = value.tensor();
  SORUS_CHECK_AS(ValueError, tensor.numel() == 1, "expected one element, but got shape {}", tensor.sizes());
  std::optional<RecorderScope> suspended;
  if (value.is_constant) suspended.emplace(nullptr);
  return tensor.item();
}

}  // namespace sorus::onnx
