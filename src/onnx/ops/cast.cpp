#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

Rounding rounding_of(const NodeInfo& node) {
  return {.saturate = flag(node, "saturate", true),
          .opset = node.opset(),
          .mode = choice<Rounding::Mode>(node, "round_mode", {"up", "down", "nearest"})};
}

void check_target(const NodeInfo& node) { carrier(type_attribute(node, "to")); }

void cast(Context& c) { c.output(converted(c.input(0), type_attribute(c, "to"), rounding_of(c))); }

void cast_like(Context& c) {
  SORUS_CHECK_AS(TypeError, c.input(1).is_tensor(), "input 1 must be a tensor");
  c.output(converted(c.input(0), c.input(1).type(), rounding_of(c)));
}

/// A dtype of exactly the width of `type`, in which its bits can be viewed.
DType dtype_with_bits_of(ElementType type) {
  SORUS_CHECK_AS(NotImplementedError, !is_small_float(type), "not implemented for {}", name(type));
  if (type == ElementType::UInt16) return DType::Int16;
  if (type == ElementType::UInt32) return DType::Int32;
  return type == ElementType::Bool ? DType::UInt8 : carrier(type);
}

void bit_cast(Context& c) {
  const Tensor& x = c.tensor(0);
  const ElementType from = c.input(0).type(), type = type_attribute(c, "to");
  SORUS_EXPECT(bits(from) == bits(type), "{} and {} differ in width", name(from), name(type));
  c.output(wrapped(view_dtype(to(x, dtype_with_bits_of(from)), dtype_with_bits_of(type)), type));
}

const Registration kRows({
    {"Cast", 6, {1}, "to saturate round_mode", cast, {.flags = kAnyType, .check = check_target}},
    {"CastLike", 15, {2}, "saturate round_mode", cast_like, {.flags = kAnyType, .types_only = inputs({1})}},
    {"BitCast", 26, {1}, "to", bit_cast, {.flags = kAnyType, .check = check_target}},
});

}  // namespace
}  // namespace sorus::onnx
