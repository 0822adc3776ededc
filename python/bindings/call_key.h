#pragma once

#include <string>
#include <vector>

#include "casters.h"

namespace sorus::python {

/// The arguments of a compiled function, taken apart. It borrows them.
struct CallKey {
  /// Only a trace needs `classes` and `parts`, so they stay empty without `is_complete`.
  CallKey(nb::handle args, nb::handle kwargs, bool is_complete = false);

  std::vector<Tensor> tensors;
  /// The nesting, the plain values, and the addresses of the other objects.
  std::string key;
  /// Those other objects, which must stay alive for as long as the key is used.
  std::vector<nb::handle> objects;

  /// The classes that the key names, which must stay alive too.
  std::vector<nb::handle> classes;
  /// The tensors, and the containers that hold them.
  std::vector<nb::handle> parts;

 private:
  void add(PyObject* object, int depth);
  void add_value(PyObject* object, int depth);
  void add_items(PyObject* container, int depth);
  bool add_attributes(PyObject* object, int depth, bool needs_tensor);
  void add_identity(PyObject* object);
  void put_class(char tag, PyObject* object);
  void put(char tag, int64_t word);

  bool is_complete_;
  int open_records_ = 0;
};

}  // namespace sorus::python
