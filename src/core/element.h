// The C++ types of tensor elements, and conversions of single elements.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "sorus/dtype.h"
#include "sorus/scalar.h"

namespace sorus {

inline constexpr int kNumDTypes = 10;

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  /// Rounds to the nearest, ties to even.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0U : (wide + 0x7FFFU + ((wide >> 16) & 1U)) >> 16);
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  /// Rounds to the nearest, ties to even.
  explicit Float16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7FFFFFFFU;
    uint32_t narrow = 0;
    if (magnitude >= 0x47800000U) {  // 65536 and above
      narrow = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (magnitude < 0x38800000U) {  // subnormal: floats near 0.5 are spaced as these are, so the sum rounds
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    } else {
      narrow = (magnitude - kExponentShift + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>(narrow | ((wide >> 16) & 0x8000U));
  }
  operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    const uint32_t wide = magnitude < 0x400U
                              ? std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                              : (magnitude << 13) + (magnitude >= 0x7C00U ? 2 * kExponentShift : kExponentShift);
    return std::bit_cast<float>(wide | ((uint32_t{bits} & 0x8000U) << 16));
  }

 private:
  static constexpr uint32_t kExponentShift = (127U - 15U) << 23;
};

template <class T>
inline constexpr bool kIsNarrowFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

constexpr bool is_narrow_float(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The dtype in which arithmetic on `dtype` is done: float32, float64 or int64.
constexpr DType compute_dtype(DType dtype) {
  if (!is_floating_point(dtype)) return DType::Int64;
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// A cast that is defined for every value. Integers wrap; NaN and floats outside int64 count as its lowest value.
template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsNarrowFloat<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    const bool fits = value >= From(-0x1p63) && value < From(0x1p63);
    return static_cast<To>(fits ? static_cast<int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visit.template operator()<T>()` with the element type of `dtype`. It makes ten copies of `visit`, so keep
/// that small.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::Bool: return visit.template operator()<bool>();
    case DType::UInt8: return visit.template operator()<uint8_t>();
    case DType::Int8: return visit.template operator()<int8_t>();
    case DType::Int16: return visit.template operator()<int16_t>();
    case DType::Int32: return visit.template operator()<int32_t>();
    case DType::Int64: return visit.template operator()<int64_t>();
    case DType::Float16: return visit.template operator()<Float16>();
    case DType::BFloat16: return visit.template operator()<BFloat16>();
    case DType::Float32: return visit.template operator()<float>();
    case DType::Float64: break;
  }
  return visit.template operator()<double>();
}

Scalar load_element(const void* address, DType dtype);
/// Converts as `convert_element` does.
void store_element(void* address, DType dtype, Scalar value);
/// Throws, naming `op`, if `value` is outside the range of `dtype`.
void check_representable(const char* op, Scalar value, DType dtype);

}  // namespace sorus
