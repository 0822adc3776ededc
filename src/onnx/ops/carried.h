// Arithmetic on the element types that Sorus has no dtype for, whose values lie in a wider one (see `carrier`).
#pragma once

#include <utility>

#include "onnx/value.h"

namespace sorus::onnx {

/// The floats of 8 bits and fewer.
bool is_small_float(ElementType type);

/// The least and the greatest value of an integer type or of bool. Those of uint64 are given by their bits.
std::pair<int64_t, int64_t> integer_range(ElementType type);

/// The result of arithmetic in the carrier of `type` or a wider dtype, with its excess bits dropped.
Value wrapped(const Tensor& x, ElementType type);

/// A tensor that compares as the values do. It differs only for uint64, and the mapping is its own inverse.
Tensor ordered(const Tensor& x, ElementType type);

/// Shifts an int64 by 0 to 63 places, and fills with zeros.
Tensor shift_right_unsigned(const Tensor& x, const Tensor& places);

struct Rounding {
  /// How a number becomes a power of two, for float8_e8m0.
  enum class Mode : uint8_t { Up, Down, Nearest };

  /// Whether a float8 that is too large becomes the largest finite one.
  bool saturate = true;
  /// Before opset 24, infinities become NaN in the float8 types that lack a negative zero, even when saturating.
  int64_t opset = 24;
  Mode mode = Mode::Up;
};

/// What Cast does.
Value converted(const Value& value, ElementType type, const Rounding& rounding = {});

}  // namespace sorus::onnx
