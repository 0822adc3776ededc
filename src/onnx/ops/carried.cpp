#include "onnx/ops/carried.h"

#include <cmath>

#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

using enum ElementType;

struct FloatFormat {
  /// What a number too large for the format becomes, unless it saturates.
  enum class Overflow : uint8_t { NotANumber, Infinity, Largest };

  int mantissa_bits;
  double smallest_normal;
  double largest;
  Overflow overflow;
  bool has_negative_zero = true;
};

FloatFormat format_of(ElementType type) {
  using enum FloatFormat::Overflow;
  switch (type) {
    case Float8E4M3FN: return {3, 0x1p-6, 448, NotANumber};
    case Float8E4M3FNUZ: return {3, 0x1p-7, 240, NotANumber, false};
    case Float8E5M2: return {2, 0x1p-14, 57344, Infinity};
    case Float8E5M2FNUZ: return {2, 0x1p-15, 57344, NotANumber, false};
    case Float6E2M3: return {3, 1, 7.5, Largest};
    case Float6E3M2: return {2, 0.25, 28, Largest};
    default: return {1, 1, 6, Largest};
  }
}

/// The greatest power of two that does not exceed each float64.
Tensor binade(const Tensor& magnitude) {
  return view_dtype(bitwise_and(view_dtype(magnitude, DType::Int64), 0x7FF0000000000000), DType::Float64);
}

Tensor rounded_to_power(const Tensor& x, const Rounding& rounding) {
  const Tensor magnitude = clamp_max(abs(x), 0x1p128);
  Tensor power = binade(magnitude);
  if (rounding.mode == Rounding::Mode::Up) power = where(gt(magnitude, power), power * 2, power);
  if (rounding.mode == Rounding::Mode::Nearest) power = where(ge(magnitude, power * 1.5), power * 2, power);
  const Tensor kept = clamp(power, 0x1p-127, 0x1p127);
  return masked_fill(kept, rounding.saturate ? isnan(x) : ne(kept, power), NAN);
}

Tensor rounded_to_format(const Tensor& x, const FloatFormat& format, const Rounding& rounding) {
  using enum FloatFormat::Overflow;
  const Tensor magnitude = clamp_max(abs(x), 4 * format.largest);
  const Tensor spacing = clamp_min(binade(magnitude), format.smallest_normal) / (1 << format.mantissa_bits);
  const Tensor nearest = round(magnitude / spacing) * spacing;
  const bool saturates = rounding.saturate || format.overflow == Largest;
  const double beyond = saturates ? format.largest : format.overflow == Infinity ? INFINITY : NAN;
  const Tensor result = copysign(masked_fill(nearest, gt(nearest, format.largest), beyond), x);
  if (format.overflow == Largest) return masked_fill(result, isnan(x), 0);
  if (format.has_negative_zero) return result;
  const Tensor unsigned_zero = masked_fill(result, eq(result, 0), 0);
  return rounding.opset < 24 ? masked_fill(unsigned_zero, isinf(x), NAN) : unsigned_zero;
}

}  // namespace

bool is_small_float(ElementType type) { return is_carried(type) && is_floating_point(carrier(type)); }

std::pair<int64_t, int64_t> integer_range(ElementType type) {
  if (type == Bool) return {0, 1};
  const uint64_t all = ~uint64_t{0} >> (64 - bits(type));
  const bool is_signed =
      type == Int2 || type == Int4 || type == Int8 || type == Int16 || type == Int32 || type == Int64;
  const auto most = static_cast<int64_t>(is_signed ? all >> 1 : all);
  return {is_signed ? -most - 1 : 0, most};
}

Value wrapped(const Tensor& x, ElementType type) {
  SORUS_CHECK_AS(NotImplementedError, !is_small_float(type), "not implemented for {}", name(type));
  if (!is_carried(type) || type == UInt64) return {to(x, carrier(type)), type};
  const auto [least, most] = integer_range(type);
  const Tensor narrow = to(x, carrier(type));
  return {least == 0 ? bitwise_and(narrow, most) : bitwise_and(narrow - least, most - least) + least, type};
}

Tensor ordered(const Tensor& x, ElementType type) { return type == UInt64 ? bitwise_xor(x, INT64_MIN) : x; }

Tensor shift_right_unsigned(const Tensor& x, const Tensor& places) {
  const Tensor halved = bitwise_and(bitwise_right_shift(x, 1), INT64_MAX);
  return where(eq(places, 0), x, bitwise_right_shift(halved, clamp_min(places - 1, 0)));
}

Value converted(const Value& value, ElementType type, const Rounding& rounding) {
  Tensor x = value.tensor();
  if (value.type() == type) return {x, type};
  const DType dtype = carrier(type);
  if (value.type() == UInt64 && is_floating_point(dtype)) {
    // Each half is exact, so their sum rounds once.
    const Tensor high = bitwise_and(bitwise_right_shift(x, 32), 0xFFFFFFFF), low = bitwise_and(x, 0xFFFFFFFF);
    x = to(high, DType::Float64) * 0x1p32 + to(low, DType::Float64);
  }
  if (!is_carried(type)) return to(x, dtype);
  if (is_small_float(type)) {
    const Tensor wide = to(x.detach(), DType::Float64);
    return {
        to(type == Float8E8M0 ? rounded_to_power(wide, rounding) : rounded_to_format(wide, format_of(type), rounding),
           dtype),
        type};
  }
  if (type == UInt64 && x.is_floating_point()) {
    x = to(x, DType::Float64);
    x = where(ge(x, 0x1p63), x - 0x1p64, x);
  }
  if (bits(type) < 8 && x.is_floating_point()) {
    // ONNX leaves a float that is out of range undefined. In ml_dtypes, which holds these types for NumPy, it is zero.
    const auto [least, most] = integer_range(type);
    x = where(logical_and(gt(x, least - 1), lt(x, most + 1)), x, 0);
  }
  return wrapped(to(x, DType::Int64), type);
}

}  // namespace sorus::onnx
