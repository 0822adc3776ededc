// A tensor's Python object.
//
// The object owns the tensor, and the tensor points back at it, so a tensor has one object at a time. If the object
// dies while C++ still uses the tensor, its class and attributes move into the tensor and pass to its next object.
// Counting references in C++ therefore never needs the GIL.
#include "tensor_type.h"

#include <structmember.h>

#include "core/check.h"
#include "core/if_memory_allows.h"
#include "core/tensor_impl.h"
#include "sorus/ops/view.h"

namespace sorus::python {

PyTypeObject* tensor_type = nullptr;

namespace {

/// `sorus.Tensor`, once the package has defined it.
PyTypeObject* plain_type = nullptr;

struct KeptState final : Attachment {
  KeptState(nb::handle type, nb::handle dict) : type(type), dict(dict) {}
  Owned type;
  Owned dict;
};

TensorObject& object_of(PyObject* self) { return *reinterpret_cast<TensorObject*>(self); }

/// Only then does the object's death take the attributes and hooks with it, so only then may the collector count them.
bool is_sole_owner(PyObject* self) { return unwrap(self).defined() && impl(unwrap(self)).use_count() == 1; }

PyObject* new_object(PyTypeObject* type, Tensor tensor) {
  PyObject* self = type->tp_alloc(type, 0);
  if (self == nullptr) return nullptr;
  impl(tensor).host_object = self;
  new (&object_of(self).tensor) Tensor(std::move(tensor));
  return self;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  TensorObject& object = object_of(self);
  PyTypeObject* type = Py_TYPE(self);
  if (object.tensor.defined()) {
    TensorImpl& tensor = impl(object.tensor);
    if (tensor.host_object == self) tensor.host_object = nullptr;
    if (tensor.use_count() > 1 && (type != plain_type || object.dict != nullptr)) {
      const auto keep = [&] {
        tensor.host_state = std::make_unique<KeptState>(reinterpret_cast<PyObject*>(type), object.dict);
      };
      if (!if_memory_allows(keep)) {
        const nb::error_scope pending;
        PyErr_SetString(PyExc_MemoryError, "a tensor has lost its class and attributes");
        PyErr_WriteUnraisable(nullptr);
      }
    }
  }
  if (object.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object.dict);
  object.tensor.~Tensor();
  type->tp_free(self);
  Py_DECREF(type);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  if (!is_sole_owner(self)) return 0;
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of(self).dict);
  return traverse_tape(unwrap(self), visit, arg);
}

int clear(PyObject* self) {
  if (!is_sole_owner(self)) return 0;
  Py_CLEAR(object_of(self).dict);
  clear_hooks(unwrap(self));
  return 0;
}

Py_ssize_t length(PyObject* self) {
  return guarded([&]() -> Py_ssize_t {
    SORUS_CHECK_AS(TypeError, unwrap(self).dim() > 0, "len() of a 0-d tensor");
    return unwrap(self).sizes()[0];
  });
}

PyObject* get_requires_grad(PyObject* self, void*) { return PyBool_FromLong(unwrap(self).requires_grad()); }

int set_requires_grad(PyObject* self, PyObject* value, void*) {
  return guarded([&] {
    SORUS_CHECK(value != nullptr && PyBool_Check(value), "requires_grad must be a bool");
    unwrap(self).requires_grad_(value == Py_True);
    return 0;
  });
}

PyObject* get_grad(PyObject* self, void*) {
  return guarded([&] { return wrap(unwrap(self).grad()); });
}

int set_grad(PyObject* self, PyObject* value, void*) {
  return guarded([&] {
    const bool clears = value == nullptr || value == Py_None;
    SORUS_CHECK_AS(TypeError, clears || is_tensor(value), "grad: expected a Tensor or None, got {}",
                   Py_TYPE(value)->tp_name);
    unwrap(self).set_grad(clears ? Tensor() : unwrap(value));
    return 0;
  });
}

Tensor with_own_version(const Tensor& source) {
  Tensor data = source.detach();
  impl(data).own_version = std::make_shared<std::atomic<uint64_t>>(0);
  return data;
}

PyObject* get_data(PyObject* self, void*) {
  return guarded([&] { return wrap(with_own_version(unwrap(self))); });
}

int set_data(PyObject* self, PyObject* value, void*) {
  return guarded([&] {
    SORUS_CHECK_AS(TypeError, value != nullptr && is_tensor(value), "data: expected a Tensor");
    unwrap(self).set_data(unwrap(value));
    return 0;
  });
}

PyTypeObject* as_tensor_subclass(nb::handle type) {
  SORUS_CHECK_AS(TypeError,
                 PyType_Check(type.ptr()) && PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()), tensor_type),
                 "expected a subclass of Tensor");
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

/// `tensor` must have no object yet.
nb::object with_class(nb::handle type, const Tensor& tensor) {
  return checked(new_object(as_tensor_subclass(type), tensor));
}

PyGetSetDef attributes[] = {
    {"requires_grad", get_requires_grad, set_requires_grad, "Whether backward computes a gradient for it.", nullptr},
    {"grad", get_grad, set_grad, "The gradient that backward has accumulated, or None.", nullptr},
    {"data", get_data, set_data, "The same values, with writes hidden from autograd.", nullptr},
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
    {},
};

// NOLINTBEGIN(clang-diagnostic-invalid-offsetof)
PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, dict), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY, nullptr},
    {},
};
// NOLINTEND(clang-diagnostic-invalid-offsetof)

PyObject* refuse_to_construct(PyTypeObject*, PyObject*, PyObject*) {
  return PyErr_Format(PyExc_TypeError, "use sorus.tensor() or a creation function to make a tensor");
}

}  // namespace

PyObject* wrap(Tensor tensor) {
  if (!tensor.defined()) Py_RETURN_NONE;
  TensorImpl& self = impl(tensor);
  // An object without references is on its way to `deallocate`.
  if (auto* object = static_cast<PyObject*>(self.host_object); object != nullptr && Py_REFCNT(object) > 0) {
    return Py_NewRef(object);
  }
  if (!self.host_state) return new_object(plain_type, std::move(tensor));
  const std::unique_ptr<Attachment> state = std::move(self.host_state);
  const auto& kept = static_cast<const KeptState&>(*state);
  PyObject* object = new_object(reinterpret_cast<PyTypeObject*>(kept.type.get().ptr()), std::move(tensor));
  if (object != nullptr) object_of(object).dict = Py_XNewRef(kept.dict.get().ptr());
  return object;
}

void bind_tensor_type(nb::module_& module) {
  PyType_Slot slots[] = {
      {Py_tp_new, reinterpret_cast<void*>(refuse_to_construct)},
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {Py_tp_getset, attributes},
      {Py_tp_members, members},
      {Py_mp_length, reinterpret_cast<void*>(length)},
      {Py_mp_subscript, reinterpret_cast<void*>(get_subscript)},
      {Py_mp_ass_subscript, reinterpret_cast<void*>(set_subscript)},
      {},
  };
  PyType_Spec spec = {"sorus._C.TensorBase", sizeof(TensorObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
  const nb::handle type = checked(PyType_FromSpec(&spec)).release();
  plain_type = tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("TensorBase") = type;
  module.def("register_tensor_class", [](nb::handle plain) { plain_type = as_tensor_subclass(plain.inc_ref()); });
  module.def("detach_as",
             [](nb::handle subclass, const Tensor& source) { return with_class(subclass, source.detach()); });
  module.def("alias_as", [](nb::handle subclass, const Tensor& source) { return with_class(subclass, alias(source)); });
}

}  // namespace sorus::python
