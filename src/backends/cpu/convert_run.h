// The plain loop behind the converters.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cpu/convert.h"
#include "core/element.h"

namespace sorus::cpu {

/// A bool is read as a byte, because memory from elsewhere may hold values other than 0 and 1.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class From, class To>
[[gnu::always_inline]] inline To convert_stored(Stored<From> value) {
  return convert_element<To>(static_cast<From>(value));
}

template <class From, class To>
[[gnu::noinline]] void convert_run(const void* source, int64_t source_stride, void* target, int64_t target_stride,
                                   int64_t count) {
  const auto* from = static_cast<const Stored<From>*>(source);
  auto* to = static_cast<To*>(target);
  for (int64_t i = 0; i < count; ++i) to[i * target_stride] = convert_stored<From, To>(from[i * source_stride]);
}

/// A converter that is vectorised for contiguous runs, or null if the pair has none.
Converter vector_converter(DType from, DType to);

}  // namespace sorus::cpu
