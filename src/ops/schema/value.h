// The arguments and results of ops that are called by name.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sorus/generator.h"
#include "sorus/tensor.h"

namespace sorus::schema {

/// `std::monostate` is None. Bools, integers and floats are all `Scalar`.
using Value = std::variant<std::monostate, Tensor, Scalar, Shape, std::vector<double>, std::vector<Tensor>, std::string,
                           DType, Device, MemoryFormat, Generator, TensorOptions>;

/// What a parameter takes or an op returns.
enum class Type : uint8_t {
  None,
  Tensor,
  Operand,  ///< A tensor or a scalar.
  Scalar,
  Bool,
  Int,
  Float,
  Ints,
  Floats,
  Tensors,
  String,
  DType,
  Device,
  MemoryFormat,
  Generator,
  Options,        ///< The keywords dtype, layout, device, requires_grad, pin_memory and memory_format.
  StorageFormat,  ///< Only as the keyword layout.
};

}  // namespace sorus::schema
