#pragma once

#include <Python.h>

#include "ops/schema/call.h"

namespace sorus::python {

/// The arguments of a vectorcall, as the schema's parser reads them.
class PythonArguments final : public schema::Arguments {
 public:
  PythonArguments(PyObject* const* objects, size_t positional, ListView<std::string_view> keywords)
      : Arguments(positional, keywords), objects_(objects) {}

  bool is_none(size_t index) const override { return objects_[index] == Py_None; }
  bool read(size_t index, schema::Type type, bool lenient, schema::Value& value) const override;
  std::string type_name(size_t index) const override;

 private:
  PyObject* const* objects_;
};

}  // namespace sorus::python
