#include "onnx/element_type.h"

#include <iterator>

#include "core/check.h"

namespace sorus::onnx {
namespace {

struct Row {
  std::string_view name;
  int64_t bits;
  std::optional<DType> carrier;
};

constexpr Row kRows[] = {
    {"undefined", 0, {}},
    {"float32", 32, DType::Float32},
    {"uint8", 8, DType::UInt8},
    {"int8", 8, DType::Int8},
    {"uint16", 16, DType::Int32},
    {"int16", 16, DType::Int16},
    {"int32", 32, DType::Int32},
    {"int64", 64, DType::Int64},
    {"string", 0, {}},
    {"bool", 8, DType::Bool},
    {"float16", 16, DType::Float16},
    {"float64", 64, DType::Float64},
    {"uint32", 32, DType::Int64},
    {"uint64", 64, DType::Int64},
    {"complex64", 64, {}},
    {"complex128", 128, {}},
    {"bfloat16", 16, DType::BFloat16},
    {"float8_e4m3fn", 8, DType::Float32},
    {"float8_e4m3fnuz", 8, DType::Float32},
    {"float8_e5m2", 8, DType::Float32},
    {"float8_e5m2fnuz", 8, DType::Float32},
    {"uint4", 4, DType::UInt8},
    {"int4", 4, DType::Int8},
    {"float4_e2m1fn", 4, DType::Float32},
    {"float8_e8m0fnu", 8, DType::Float32},
    {"uint2", 2, DType::UInt8},
    {"int2", 2, DType::Int8},
    {"float6_e2m3fn", 6, DType::Float32},
    {"float6_e3m2fn", 6, DType::Float32},
};

const Row& row_of(ElementType type) { return kRows[static_cast<int32_t>(type)]; }

}  // namespace

ElementType element_type_numbered(int64_t number) {
  SORUS_CHECK_AS(NotImplementedError, number >= 0 && number < std::ssize(kRows), "the element type {} is unknown",
                 number);
  return static_cast<ElementType>(number);
}

ElementType element_type(DType dtype) {
  using enum ElementType;
  constexpr ElementType kTypes[] = {Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64};
  return kTypes[static_cast<int>(dtype)];
}

std::string_view name(ElementType type) { return row_of(type).name; }
int64_t bits(ElementType type) { return row_of(type).bits; }
std::optional<DType> find_carrier(ElementType type) { return row_of(type).carrier; }

DType carrier(ElementType type) {
  const std::optional<DType> dtype = find_carrier(type);
  SORUS_CHECK_AS(NotImplementedError, dtype, "tensors of {} are not supported", name(type));
  return *dtype;
}

bool is_carried(ElementType type) {
  const std::optional<DType> dtype = find_carrier(type);
  return !dtype || element_type(*dtype) != type;
}

}  // namespace sorus::onnx
