// What the files of the extension module share. Tensors and ops use CPython's own interface, for speed and build time;
// all else uses nanobind (`casters.h`).
#pragma once

#include <Python.h>

#include <memory>
#include <optional>

#include "sorus/tensor.h"

namespace sorus::python {

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
/// What a call of Python's C API has returned, for a thread that holds the GIL.
using Reference = std::unique_ptr<PyObject, DropReference>;

struct TensorObject {
  PyObject_HEAD Tensor tensor;
  PyObject* dict;
  PyObject* weak_references;
};

extern PyTypeObject* tensor_type;

inline bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type); }
inline const Tensor& unwrap(PyObject* object) { return reinterpret_cast<TensorObject*>(object)->tensor; }
/// A new reference to the tensor's one Python object; None for an undefined tensor.
PyObject* wrap(Tensor tensor);

/// Throws the Python error that is set, as a C++ exception.
[[noreturn]] void throw_python_error();
/// Call in a `catch` block: sets the Python error that matches the exception. If `op` is given and the message does
/// not start with it, it is put in front.
void set_python_error(const char* op = nullptr) noexcept;

/// A Python or NumPy bool, integer or float; nothing for any other object.
std::optional<Scalar> to_scalar(PyObject* object);
PyObject* from_scalar(Scalar value);

/// A new CPU tensor from a number, nested sequences or an array, as `sorus.tensor` makes it.
Tensor tensor_from_data(PyObject* data, std::optional<DType> dtype = {});

/// While a thread exports a model, the function through which it gets the sizes that it reads; else null.
extern constinit thread_local PyObject* size_watcher;

/// `tensor[key]` and `tensor[key] = value`: the type's mapping slots.
PyObject* get_subscript(PyObject* self, PyObject* key) noexcept;
int set_subscript(PyObject* self, PyObject* key, PyObject* value) noexcept;

}  // namespace sorus::python
