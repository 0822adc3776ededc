#include "call_key.h"

#include <bit>

#include "core/check.h"

namespace sorus::python {
namespace {

constexpr int kMaxDepth = 100;

}  // namespace

CallKey::CallKey(nb::handle args, nb::handle kwargs) {
  add(args.ptr(), 0);
  if (kwargs && PyDict_GET_SIZE(kwargs.ptr()) > 0) add(kwargs.ptr(), 0);
}

void CallKey::put(char tag, int64_t word) {
  key.push_back(tag);
  key.append(reinterpret_cast<const char*>(&word), sizeof(word));
}

void CallKey::add(PyObject* object, int depth) {
  SORUS_CHECK_AS(ValueError, depth <= kMaxDepth,
                 "compile: the arguments are nested more than {} deep, or contain themselves", kMaxDepth);
  const auto type = reinterpret_cast<int64_t>(Py_TYPE(object));
  if (is_tensor(object)) {
    tensors.push_back(unwrap(object));
    return put('t', type);
  }
  if (object == Py_None || PyBool_Check(object)) return put('o', reinterpret_cast<int64_t>(object));
  if (PyFloat_Check(object)) {
    put('f', type);
    return put('f', std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
  }
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow == 0) return put('i', value);
  }
  if (PyUnicode_CheckExact(object)) {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(object, &size)) {
      put('s', size);
      key.append(text, size);
      return;
    }
    PyErr_Clear();
  }
  if (PyTuple_Check(object) || PyList_Check(object)) {
    put('l', type);
    put('l', PySequence_Fast_GET_SIZE(object));
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index) {
      add(PySequence_Fast_GET_ITEM(object, index), depth + 1);
    }
    return;
  }
  if (PyDict_Check(object)) {
    put('d', type);
    put('d', PyDict_GET_SIZE(object));
    // A subclass may keep an order of its own.
    const nb::object items = nb::steal(PyDict_CheckExact(object) ? PyDict_Items(object) : PyMapping_Items(object));
    if (!items) throw_python_error();
    for (const nb::handle item : items) add(item.ptr(), depth + 1);
    return;
  }
  if (PySlice_Check(object)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(object);
    put(':', 0);
    for (PyObject* part : {slice->start, slice->stop, slice->step}) add(part, depth + 1);
    return;
  }
  if (const std::optional<Scalar> number = PyLong_Check(object) ? std::nullopt : to_scalar(object)) {
    put('n', type);
    return put('n', number->is_floating_point() ? std::bit_cast<int64_t>(number->to_double()) : number->to_int());
  }
  if (const std::optional<Device> device =
          PyUnicode_Check(object) || PyLong_Check(object) ? std::nullopt : to_device(object)) {
    return put('v', static_cast<int64_t>(device->type) << 8 | static_cast<uint8_t>(device->index));
  }
  objects.emplace_back(object);
  put('o', reinterpret_cast<int64_t>(object));
}

}  // namespace sorus::python
