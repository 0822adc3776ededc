// Throwing errors with formatted messages. Arguments are type-erased so that a check costs little code and this header
// need not include a formatting library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include "sorus/device.h"
#include "sorus/dtype.h"
#include "sorus/error.h"
#include "sorus/scalar.h"
#include "sorus/shape.h"

namespace sorus {

/// One `{}` of a message. It borrows its value.
class FormatArg {
 public:
  template <class T>
  FormatArg(const T& value) : value_(&value), print_(&print<T>) {}
  std::string text() const { return print_(value_); }

 private:
  static std::string number(Scalar value);

  template <class T>
  static std::string print(const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      return std::string(std::string_view(value));
    } else if constexpr (std::is_same_v<T, char>) {
      return std::string(1, value);
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      return std::to_string(value);
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, Scalar>) {
      return number(value);
    } else if constexpr (std::is_same_v<T, DType>) {
      return std::string(name(value));
    } else {
      return to_string(value);
    }
  }

  const void* value_;
  std::string (*print_)(const void*);
};

/// Replaces each `{}` with the next argument: a number, a string, a dtype, a device or a list of integers.
std::string format_message(std::string_view pattern, std::initializer_list<FormatArg> args);

template <class Exception = Error>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view pattern, std::initializer_list<FormatArg> args = {}) {
  throw Exception(format_message(pattern, args));
}

/// Reports a warning through the host language, or on stderr.
void warn(const std::string& message);
void set_warning_handler(void (*handler)(const std::string& message));

}  // namespace sorus

/// Throws `Exception` unless `condition` holds. Start the message with the op's name, and give the values.
#define SORUS_CHECK_AS(Exception, condition, pattern, ...) \
  do {                                                     \
    if (!(condition)) [[unlikely]]                         \
      ::sorus::fail<Exception>(pattern, {__VA_ARGS__});    \
  } while (false)

#define SORUS_CHECK(condition, ...) SORUS_CHECK_AS(::sorus::Error, condition, __VA_ARGS__)
