#pragma once

#include <optional>

#include "sorus/dtype.h"

#pragma GCC visibility push(default)
namespace sorus {

/// The dtype in which the calling thread runs products, convolutions and attention, if autocast is on.
std::optional<DType> get_autocast();
/// bfloat16, float16, or nothing to switch autocast off.
void set_autocast(std::optional<DType> dtype);

/// Sets autocast until the end of the scope.
class Autocast {
 public:
  explicit Autocast(std::optional<DType> dtype = DType::BFloat16) : previous_(get_autocast()) { set_autocast(dtype); }
  ~Autocast() { set_autocast(previous_); }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> previous_;
};

}  // namespace sorus
#pragma GCC visibility pop
