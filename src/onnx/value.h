#pragma once

#include <memory>
#include <vector>

#include "onnx/element_type.h"
#include "sorus/tensor.h"

namespace sorus::onnx {

/// What flows along an edge of a graph: a tensor, a sequence, or nothing. An optional that has a value is that value;
/// an empty one is nothing, like an input that is left out. Values never change, so they may be views of each other.
class Value {
 public:
  Value() = default;
  /// An undefined tensor is nothing.
  Value(Tensor tensor)
      : tensor_(std::move(tensor)), type_(tensor_.defined() ? element_type(tensor_.dtype()) : ElementType::Undefined) {}
  /// The tensor's dtype is the carrier of `type`.
  Value(Tensor tensor, ElementType type) : tensor_(std::move(tensor)), type_(type) {}
  explicit Value(std::vector<Value> items) : items_(std::make_shared<const std::vector<Value>>(std::move(items))) {}

  bool is_tensor() const { return tensor_.defined(); }
  bool is_sequence() const { return items_ != nullptr; }
  bool is_nothing() const { return !is_tensor() && !is_sequence(); }

  // These throw `TypeError` if the value is of another kind.
  const Tensor& tensor() const;
  const std::vector<Value>& items() const;

  /// Of a tensor.
  ElementType type() const { return type_; }

  /// Whether it follows from shapes and the model's constants alone. It then has its values even while a function is
  /// traced, and reading them does not end the trace. The interpreter sets this.
  bool is_constant = false;

 private:
  Tensor tensor_;
  ElementType type_ = ElementType::Undefined;
  std::shared_ptr<const std::vector<Value>> items_;
};

// The elements in row-major order, on the host. Unless the value is constant, this ends a trace.
/// Throws `TypeError` for a floating-point tensor.
std::vector<int64_t> read_ints(const Value& value);
std::vector<double> read_floats(const Value& value);
/// Throws unless there is exactly one element.
Scalar read_scalar(const Value& value);

}  // namespace sorus::onnx
