#pragma once

#include <string>
#include <vector>

#include "casters.h"

namespace sorus::python {

/// The arguments of a compiled function, taken apart. It borrows them.
struct CallKey {
  CallKey(nb::handle args, nb::handle kwargs);

  std::vector<Tensor> tensors;
  /// The nesting, the plain values, and the addresses of the other objects.
  std::string key;
  /// Those other objects, which must stay alive for as long as the key is used.
  std::vector<nb::handle> objects;

 private:
  void add(PyObject* object, int depth);
  void put(char tag, int64_t word);
};

}  // namespace sorus::python
