#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace sorus {

enum class DType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64 };

namespace detail {
inline constexpr int8_t kElementSizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
}  // namespace detail

constexpr int64_t element_size(DType dtype) { return detail::kElementSizes[static_cast<int>(dtype)]; }

constexpr bool is_floating_point(DType dtype) { return dtype >= DType::Float16; }

/// "float32", "int64" and so on.
std::string_view name(DType dtype);

/// The smallest dtype that holds both, by PyTorch's rules.
DType promote_types(DType a, DType b);

/// Whether a result of dtype `from` may be written in place to a tensor of dtype `to`.
bool can_cast(DType from, DType to);

/// The dtype of new floating-point tensors: float32 unless set. It is shared by all threads.
DType get_default_dtype();
void set_default_dtype(DType dtype);

/// The dtype whose elements are `T`. float16 and bfloat16 have no C++ type: convert such a tensor to read it.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::UInt8;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return DType::Int8;
  } else if constexpr (std::is_same_v<T, int16_t>) {
    return DType::Int16;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::Int32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::Int64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::Float32;
  } else {
    static_assert(std::is_same_v<T, double>, "no dtype has this element type");
    return DType::Float64;
  }
}

}  // namespace sorus
#pragma GCC visibility pop
