// ONNX's element types, and the dtypes that hold them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "sorus/dtype.h"

namespace sorus::onnx {

/// Numbered as in the file.
enum class ElementType : int32_t {
  Undefined,
  Float32,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Float64,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
  Float6E2M3,
  Float6E3M2,
};

/// Throws `NotImplementedError` for a number that names no type.
ElementType element_type_numbered(int64_t number);
ElementType element_type(DType dtype);

/// "float32", "uint16", "float8_e4m3fn" and so on, as NumPy and ml_dtypes name them.
std::string_view name(ElementType type);
/// The size of an element in a file; 0 for a string.
int64_t bits(ElementType type);

/// The dtype of the tensors that hold `type`. A type that Sorus lacks is *carried*: the tensor has its values exactly,
/// in a wider dtype. That is int32 for uint16; int64 for uint32; int8 or uint8 for the 2- and 4-bit integers; and
/// float32 for the floats of 8 bits and fewer. uint64 has its bits in an int64. Strings and complex numbers have none.
std::optional<DType> find_carrier(ElementType type);
/// The same, but throws `NotImplementedError` where there is none.
DType carrier(ElementType type);
/// Whether Sorus has no dtype for exactly this type.
bool is_carried(ElementType type);

}  // namespace sorus::onnx
