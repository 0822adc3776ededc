#include "backends/cpu/convert.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/convert_run.h"
#include "core/check.h"

namespace sorus::cpu {
namespace {

template <class Word>
void fill_run(Word value, char* target, int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(Word);
  if (value == 0 || sizeof(Word) == 1) {
    std::memset(target, static_cast<int>(value), count * sizeof(Word));
    return;
  }
  Word line[kLine];
  std::fill_n(line, kLine, value);
  for (; count >= kLine; count -= kLine, target += sizeof(line)) std::memcpy(target, line, sizeof(line));
  std::memcpy(target, line, count * sizeof(Word));
}

/// Elements move as bytes, so one loop serves all dtypes of a width.
template <class Word>
void copy_run(const void* source, int64_t source_stride, void* target, int64_t target_stride, int64_t count) {
  constexpr int64_t kWidth = sizeof(Word);
  const auto* from = static_cast<const char*>(source);
  auto* to = static_cast<char*>(target);
  if (count >= 8 && target_stride == 1 && source_stride == 1) {
    std::memmove(to, from, count * kWidth);
  } else if (count >= 8 && target_stride == 1 && source_stride == 0) {
    Word value;
    std::memcpy(&value, from, kWidth);
    fill_run(value, to, count);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      std::memmove(to + i * target_stride * kWidth, from + i * source_stride * kWidth, kWidth);
    }
  }
}

template <class T>
constexpr bool kIsComputeType = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int64_t>;

}  // namespace

Converter converter(DType from, DType to) {
  if (from == to) {
    switch (element_size(from)) {
      case 1: return copy_run<uint8_t>;
      case 2: return copy_run<uint16_t>;
      case 4: return copy_run<uint32_t>;
      default: return copy_run<uint64_t>;
    }
  }
  if (const Converter vectorised = vector_converter(from, to)) return vectorised;
  const Converter plain = visit_dtype(from, [to]<class From>() {
    return visit_dtype(to, []<class To>() -> Converter {
      if constexpr (!std::is_same_v<From, To> && (kIsComputeType<From> || kIsComputeType<To>)) {
        return convert_run<From, To>;
      }
      return nullptr;
    });
  });
  SORUS_CHECK(plain != nullptr, "converter: there is no direct conversion from {} to {}", from, to);
  return plain;
}

}  // namespace sorus::cpu
