#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace sorus {

/// The base of all that Sorus throws; `RuntimeError` in Python. A message starts with the op's name.
/// The subclasses become the Python exceptions of the same names.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ValueError : public Error {
 public:
  using Error::Error;
};

class IndexError : public Error {
 public:
  using Error::Error;
};

class TypeError : public Error {
 public:
  using Error::Error;
};

class NotImplementedError : public Error {
 public:
  using Error::Error;
};

class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

/// A failed system call on a file; `OSError` in Python.
class IoError : public Error {
 public:
  IoError(const std::string& message, int error_number) : Error(message), error_number_(error_number) {}
  int error_number() const noexcept { return error_number_; }

 private:
  int error_number_;
};

}  // namespace sorus
#pragma GCC visibility pop
