#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace sorus {

/// Owns what `open` or its like has just returned, before anything that could throw.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number), error_(number < 0 ? errno : 0) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()), error_(other.error_) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  /// Why there is none, or zero.
  int error() const { return error_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
  int error_;
};

}  // namespace sorus
