#include "guards.h"

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "casters.h"
#include "host.h"

namespace sorus::python {
namespace {

/// What an entry looks at. `sorus/_compiler/places.py` has the same numbers.
enum class Kind : std::uint8_t {
  Item,            // owner[key] of a dict
  Truth,           // whether the number owner[key] is not zero
  ClassAttribute,  // the attribute `key` of the class `owner` or of its bases
  Cell,            // the contents of `owner`
  Instance,        // the __dict__ of `owner`, whose class is `key`
  Slot,            // what the built-in descriptor `key` gives for `owner`
  Function,        // the defaults of `owner`, whose code is `key`: a pair of the positional ones and the others
  List,            // all items of `owner`
  Dict,            // all keys and values of `owner`, in turn
  Iteration,       // all that the built-in iterator `key(owner)` yields
  Call,            // the result of the built-in `owner(*key)`
};

struct Entry {
  Kind kind;
  PyObject* owner;
  PyObject* key;
  PyObject* expected;  // null for "absent"
};

struct GuardsObject {
  PyObject_VAR_HEAD PyObject* source;  // the tuple of tuples that owns all that the entries point to
};

GuardsObject* as_guards(PyObject* object) { return reinterpret_cast<GuardsObject*>(object); }

std::span<Entry> entries_of(PyObject* guards) {
  return {reinterpret_cast<Entry*>(as_guards(guards) + 1), static_cast<std::size_t>(Py_SIZE(guards))};
}

std::span<PyObject*> items_of(PyObject* list_or_tuple) {
  return {PySequence_Fast_ITEMS(list_or_tuple), static_cast<std::size_t>(Py_SIZE(list_or_tuple))};
}

bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) || (a != a && b != b);
}

/// NumPy's scalars, unlike its arrays, can be hashed. Those that are numbers show a buffer with no dimensions.
bool same_numpy_scalar(PyObject* a, PyObject* b) {
  const PyTypeObject* type = Py_TYPE(a);
  if (!std::string_view(type->tp_name).starts_with("numpy.") || type->tp_hash == PyObject_HashNotImplemented ||
      PyObject_CheckBuffer(a) == 0) {
    return false;
  }
  Py_buffer first{};
  Py_buffer second{};
  const bool same = PyObject_GetBuffer(a, &first, PyBUF_RECORDS_RO) == 0 &&
                    PyObject_GetBuffer(b, &second, PyBUF_RECORDS_RO) == 0 && first.ndim == 0 &&
                    first.len == second.len && std::memcmp(first.buf, second.buf, first.len) == 0;
  PyBuffer_Release(&first);
  PyBuffer_Release(&second);
  return same;
}

bool same_value(PyObject* a, PyObject* b, int depth);

/// Plain values compare by type and value, all else by identity. Null stands for "absent".
bool same(PyObject* a, PyObject* b, int depth = 0) {
  return a == b || (a != nullptr && b != nullptr && Py_TYPE(a) == Py_TYPE(b) && same_value(a, b, depth));
}

bool same_items(PyObject* a, PyObject* b, int depth = 0) {
  const auto first = items_of(a);
  const auto second = items_of(b);
  if (first.size() != second.size()) return false;
  if (first.empty() || std::memcmp(first.data(), second.data(), first.size_bytes()) == 0) return true;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (!same(first[i], second[i], depth)) return false;
  }
  return true;
}

bool same_value(PyObject* a, PyObject* b, int depth) {
  constexpr int kMaxDepth = 32;
  if (PyFloat_CheckExact(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  if (PyComplex_CheckExact(a)) {
    return same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
           same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
  }
  if (PyTuple_Check(a)) return Py_TYPE(a)->tp_dictoffset == 0 && depth < kMaxDepth && same_items(a, b, depth + 1);
  return same_numpy_scalar(a, b);
}

/// For the result of a lookup that raises when there is nothing to find.
bool same_result(PyObject* result, PyObject* expected) {
  if (result == nullptr) PyErr_Clear();
  return same(Reference(result).get(), expected);
}

bool truth_holds(const Entry& entry) {
  PyObject* value = PyDict_GetItemWithError(entry.owner, entry.key);
  if (value == nullptr) return false;
  // A class written in Python, such as that of a tensor, could run any code to answer.
  if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) != 0) return false;
  return PyObject_IsTrue(value) == static_cast<int>(entry.expected == Py_True);
}

bool function_holds(const Entry& entry) {
  const auto or_none = [](PyObject* object) { return object != nullptr ? object : Py_None; };
  return PyFunction_GET_CODE(entry.owner) == entry.key &&
         same(or_none(PyFunction_GET_DEFAULTS(entry.owner)), PyTuple_GET_ITEM(entry.expected, 0)) &&
         or_none(PyFunction_GET_KW_DEFAULTS(entry.owner)) == PyTuple_GET_ITEM(entry.expected, 1);
}

bool dict_holds(const Entry& entry) {
  const auto expected = items_of(entry.expected);
  if (static_cast<std::size_t>(PyDict_GET_SIZE(entry.owner)) * 2 != expected.size()) return false;
  Py_ssize_t position = 0;
  for (std::size_t i = 0; i < expected.size(); i += 2) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    PyDict_Next(entry.owner, &position, &key, &value);
    if (!same(key, expected[i]) || !same(value, expected[i + 1])) return false;
  }
  return true;
}

bool iteration_holds(const Entry& entry) {
  const Reference iterator(PyObject_CallOneArg(entry.key, entry.owner));
  if (iterator == nullptr || PyIter_Check(iterator.get()) == 0) return false;
  for (PyObject* expected : items_of(entry.expected)) {
    if (!same(Reference(PyIter_Next(iterator.get())).get(), expected)) return false;
  }
  return Reference(PyIter_Next(iterator.get())) == nullptr;
}

bool entry_holds(const Entry& entry) {
  const auto& [kind, owner, key, expected] = entry;
  switch (kind) {
    case Kind::Item: return same(PyDict_GetItemWithError(owner, key), expected);
    case Kind::Truth: return truth_holds(entry);
    case Kind::ClassAttribute: return same(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(owner), key), expected);
    case Kind::Cell: return same(PyCell_GET(owner), expected);
    case Kind::Instance:
      return reinterpret_cast<PyObject*>(Py_TYPE(owner)) == key &&
             (expected == nullptr || same_result(PyObject_GenericGetDict(owner, nullptr), expected));
    case Kind::Slot: return same_result(Py_TYPE(key)->tp_descr_get(key, owner, nullptr), expected);
    case Kind::Function: return function_holds(entry);
    case Kind::List: return same_items(owner, expected);
    case Kind::Dict: return dict_holds(entry);
    case Kind::Iteration: return iteration_holds(entry);
    case Kind::Call: return same_result(PyObject_Call(owner, key, nullptr), expected);
  }
  return false;
}

/// Clears the error of a lookup, if there is one.
bool has_failed() {
  if (PyErr_Occurred() == nullptr) return false;
  PyErr_Clear();
  return true;
}

/// The checks above use macros that trust the types of their arguments.
bool is_well_formed(const Entry& entry) {
  const auto& [kind, owner, key, expected] = entry;
  const bool expects_tuple = expected != nullptr && PyTuple_Check(expected);
  switch (kind) {
    case Kind::Item:
    case Kind::Truth: return PyDict_Check(owner);
    case Kind::ClassAttribute: return PyType_Check(owner) && PyUnicode_Check(key);
    case Kind::Cell: return PyCell_Check(owner);
    case Kind::Instance: return true;
    case Kind::Slot: return Py_TYPE(key)->tp_descr_get != nullptr;
    case Kind::Function: return PyFunction_Check(owner) && expects_tuple && PyTuple_GET_SIZE(expected) == 2;
    case Kind::List: return PyList_Check(owner) && expects_tuple;
    case Kind::Dict: return PyDict_Check(owner) && expects_tuple;
    case Kind::Iteration: return expects_tuple;
    case Kind::Call: return PyTuple_Check(key);
  }
  return false;
}

/// `Guards(entries, absent)`: each entry is a tuple `(kind, owner, key, expected)`.
PyObject* construct(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* source = nullptr;
  PyObject* absent = nullptr;
  if (PyArg_ParseTuple(arguments, "O!O:Guards", &PyTuple_Type, &source, &absent) == 0) return nullptr;
  Reference guards(type->tp_alloc(type, PyTuple_GET_SIZE(source)));
  if (guards == nullptr) return nullptr;
  as_guards(guards.get())->source = Py_NewRef(source);
  Entry* entry = entries_of(guards.get()).data();
  for (PyObject* item : items_of(source)) {
    const bool is_parsed = PyTuple_Check(item) && PyArg_ParseTuple(item, "bOOO", &entry->kind, &entry->owner,
                                                                   &entry->key, &entry->expected) != 0;
    if (entry->expected == absent) entry->expected = nullptr;
    if (!is_parsed || !is_well_formed(*entry++)) {
      PyErr_SetString(PyExc_TypeError, "Guards: an entry is not a (kind, owner, key, expected) that fit together");
      return nullptr;
    }
  }
  return guards.release();
}

int traverse_guards(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_guards(self)->source);
  return 0;
}

int clear_guards(PyObject* self) {
  Py_SET_SIZE(self, 0);
  Py_CLEAR(as_guards(self)->source);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear_guards(self);
  type->tp_free(self);
  Py_DECREF(type);
}

Py_ssize_t length(PyObject* self) { return Py_SIZE(self); }

PyObject* holds(PyObject* self, PyObject* /*unused*/) { return PyBool_FromLong(static_cast<long>(guards_hold(self))); }

PyObject* failures(PyObject* self, PyObject* /*unused*/) {
  Reference positions(PyList_New(0));
  if (positions == nullptr) return nullptr;
  const auto entries = entries_of(self);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool is_held = entry_holds(entries[i]);
    if (!has_failed() && is_held) continue;
    const Reference position(PyLong_FromSize_t(i));
    if (position == nullptr || PyList_Append(positions.get(), position.get()) != 0) return nullptr;
  }
  return positions.release();
}

PyObject* make_guards_type() {
  static PyMethodDef methods[] = {
      {"holds", holds, METH_NOARGS, "Whether every entry holds."},
      {"failures", failures, METH_NOARGS, "The positions of the entries that do not hold."},
      {},
  };
  PyType_Slot slots[] = {
      {Py_tp_new, reinterpret_cast<void*>(construct)},
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_guards)},
      {Py_tp_clear, reinterpret_cast<void*>(clear_guards)},
      {Py_sq_length, reinterpret_cast<void*>(length)},
      {Py_tp_methods, methods},
      {},
  };
  PyType_Spec spec = {"sorus._C.Guards", sizeof(GuardsObject), sizeof(Entry), Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
                      slots};
  return PyType_FromSpec(&spec);
}

const Section section([](nb::module_& module) { module.attr("Guards") = checked(make_guards_type()); });

}  // namespace

bool guards_hold(PyObject* guards) {
  bool is_held = as_guards(guards)->source != nullptr;
  for (const Entry& entry : entries_of(guards)) {
    is_held = entry_holds(entry);
    if (!is_held) break;
  }
  return !has_failed() && is_held;
}

}  // namespace sorus::python
