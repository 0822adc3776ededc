// The callable objects that stand for the schema's ops.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <structmember.h>

#include <unordered_map>

#include "arguments.h"
#include "tensor_type.h"
#include "values.h"

namespace sorus::python {

constinit thread_local PyObject* size_watcher = nullptr;

namespace {

using schema::Op;
using schema::Overload;
using schema::Value;

struct OpObject {
  PyObject_HEAD vectorcallfunc vectorcall;
  const Op* op;
  /// A binary operator answers NotImplemented, so that Python can ask the other operand.
  bool is_operator;
};

PyTypeObject* function_type = nullptr;
PyTypeObject* method_type = nullptr;

const Op& op_of(PyObject* self) { return *reinterpret_cast<OpObject*>(self)->op; }

/// The named tuple of an overload's results.
PyTypeObject* tuple_type(const Overload& overload) {
  static auto* const types = new std::unordered_map<const Overload*, PyTypeObject*>;
  PyTypeObject*& type = (*types)[&overload];
  if (type != nullptr) return type;
  std::vector<PyStructSequence_Field> fields;
  for (const std::string& field : overload.fields) fields.push_back({field.c_str(), nullptr});
  fields.push_back({});
  const std::string& name = overload.names[0];
  const auto* full_name = new std::string("sorus.return_types." + name.substr(name.rfind('.') + 1));
  PyStructSequence_Desc description = {full_name->c_str(), nullptr, fields.data(), static_cast<int>(fields.size() - 1)};
  if ((type = PyStructSequence_NewType(&description)) == nullptr) throw_python_error();
  // No module holds the type, so it pickles and copies as a plain tuple.
  const nb::handle handle = reinterpret_cast<PyObject*>(type);
  handle.attr("__reduce__") = nb::cpp_function(
      [](nb::handle self) { return nb::make_tuple(nb::handle(&PyTuple_Type), nb::make_tuple(nb::list(self))); },
      nb::is_method());
  return type;
}

/// Takes over `result`, which is a number or a shape.
PyObject* watched(PyObject* result, const Overload& overload) {
  if (size_watcher == nullptr) return result;
  const nb::object plain = checked(result);
  const std::string& name = overload.names[0];
  const bool is_size = name == "shape" || name == "size" || name == "numel" || name == "nelement";
  return is_size ? PyObject_CallOneArg(size_watcher, plain.ptr()) : Py_NewRef(plain.ptr());
}

PyObject* to_python(Value& value, const Overload& overload) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return wrap(std::move(*tensor));
  if (const auto* scalar = std::get_if<Scalar>(&value)) return watched(from_scalar(*scalar), overload);
  if (const auto* shape = std::get_if<Shape>(&value)) return watched(from_shape(*shape), overload);
  if (const auto* dtype = std::get_if<DType>(&value)) return from_dtype(*dtype);
  if (const auto* device = std::get_if<Device>(&value)) return from_device(*device);
  auto* tensors = std::get_if<std::vector<Tensor>>(&value);
  if (tensors == nullptr) Py_RETURN_NONE;
  const bool named = !tensors->empty() && overload.fields.size() == tensors->size();
  nb::object tuple = checked(named ? PyStructSequence_New(tuple_type(overload))
                                   : PyTuple_New(static_cast<Py_ssize_t>(tensors->size())));
  for (size_t index = 0; index < tensors->size(); ++index) {
    PyTuple_SET_ITEM(tuple.ptr(), index, checked(wrap(std::move((*tensors)[index]))).release().ptr());
  }
  return tuple.release().ptr();
}

PyObject* call_op(PyObject* callable, PyObject* const* objects, size_t flagged_count, PyObject* names) noexcept {
  const OpObject& self = *reinterpret_cast<OpObject*>(callable);
  const auto call = [&]() -> PyObject* {
    detail::SmallVector<std::string_view, 8> keywords;
    for (Py_ssize_t index = 0; names != nullptr && index < PyTuple_GET_SIZE(names); ++index) {
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(PyTuple_GET_ITEM(names, index), &size);
      if (text == nullptr) return nullptr;
      keywords.push_back({text, static_cast<size_t>(size)});
    }
    const PythonArguments arguments(objects, PyVectorcall_NARGS(flagged_count), keywords);
    Value result;
    if (const Overload* overload = schema::try_call(*self.op, arguments, result)) return to_python(result, *overload);
    if (self.is_operator) Py_RETURN_NOTIMPLEMENTED;
    schema::fail_to_match(*self.op, arguments);
  };
  return guarded(call, self.is_operator ? nullptr : self.op->label.c_str());
}

std::string module_of(const Op& op) {
  const size_t dot = op.name.rfind('.');
  return dot == std::string::npos ? "sorus" : "sorus." + op.name.substr(0, dot);
}

std::string qualified_name(const Op& op) { return (op.is_method ? "Tensor." : "") + op.short_name; }

std::string documentation(const Op& op) {
  std::string text;
  for (const Op::Choice& choice : op.choices) text += schema::describe(op, *choice.overload) + "\n";
  return text + "\nAs in PyTorch.";
}

std::string short_name(const Op& op) { return op.short_name; }
std::string representation(const Op& op) { return "<op " + module_of(op) + "." + qualified_name(op) + ">"; }

template <std::string (*text)(const Op&), class... Unused>
PyObject* get_text(PyObject* self, Unused...) {
  return guarded([&] { return PyUnicode_FromString(text(op_of(self)).c_str()); });
}

PyObject* bind_method(PyObject* self, PyObject* instance, PyObject*) {
  return instance == nullptr ? Py_NewRef(self) : PyMethod_New(self, instance);
}

PyTypeObject* make_type(const char* name, bool is_method) {
  static PyGetSetDef attributes[] = {
      {"__name__", get_text<short_name>, nullptr, nullptr, nullptr},
      {"__qualname__", get_text<qualified_name>, nullptr, nullptr, nullptr},
      {"__module__", get_text<module_of>, nullptr, nullptr, nullptr},
      {"__doc__", get_text<documentation>, nullptr, nullptr, nullptr},
      {},
  };
  // A name as the result of `__reduce__` pickles the object by reference, like any function.
  static PyMethodDef methods[] = {{"__reduce__", get_text<qualified_name>, METH_NOARGS, nullptr}, {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, vectorcall), READONLY, nullptr},
      {},
  };
  const reprfunc repr = get_text<representation>;
  PyType_Slot slots[] = {
      {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
      {Py_tp_repr, reinterpret_cast<void*>(repr)},
      {Py_tp_getset, attributes},
      {Py_tp_methods, methods},
      {Py_tp_members, members},
      is_method ? PyType_Slot{Py_tp_descr_get, reinterpret_cast<void*>(bind_method)} : PyType_Slot{},
      {},
  };
  const unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                         Py_TPFLAGS_DISALLOW_INSTANTIATION | (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec = {name, sizeof(OpObject), 0, flags, slots};
  return reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
}

nb::object make_callable(const Op& op) {
  PyTypeObject* type = op.is_method ? method_type : function_type;
  nb::object object = checked(type->tp_alloc(type, 0));
  auto& self = *reinterpret_cast<OpObject*>(object.ptr());
  self.vectorcall = call_op;
  self.op = &op;
  self.is_operator = op.name.starts_with("__") && op.choices[0].overload->parameters.size() == 2;
  return object;
}

nb::dict describe_overload(const Op& op, const Op::Choice& choice) {
  const Overload& overload = *choice.overload;
  nb::list parameters;
  for (const schema::Parameter& parameter : overload.parameters) {
    nb::dict entry;
    entry["name"] = parameter.name;
    entry["type"] = schema::type_name(parameter.type);
    entry["default"] = parameter.default_text;
    entry["keyword_only"] = parameter.keyword_only;
    entry["variadic"] = parameter.variadic;
    entry["nullable"] = parameter.nullable;
    parameters.append(entry);
  }
  nb::list fields;
  for (const std::string& field : overload.fields) fields.append(field);
  nb::dict entry;
  entry["parameters"] = parameters;
  entry["self"] = overload.self;
  entry["returns"] = schema::type_name(overload.row.types[0]);
  entry["fields"] = fields;
  entry["out"] = !op.is_method && (overload.row.forms & kOut) != 0;
  return entry;
}

/// {"functions", "methods", "properties"} -> name -> overloads: what the stubs and the reference are written from.
nb::dict describe_ops() {
  const auto describe_all = [](const schema::Catalog::Ops& ops) {
    nb::dict described;
    for (const auto& [name, op] : ops) {
      nb::list overloads;
      for (const Op::Choice& choice : op.choices) overloads.append(describe_overload(op, choice));
      described[name.c_str()] = overloads;
    }
    return described;
  };
  nb::dict kinds;
  kinds["functions"] = describe_all(schema::catalog().functions);
  kinds["methods"] = describe_all(schema::catalog().methods);
  kinds["properties"] = describe_all(schema::catalog().properties);
  return kinds;
}

}  // namespace

void bind_ops(nb::module_& module) {
  function_type = make_type("sorus._C.Function", false);
  method_type = make_type("sorus._C.Method", true);
  const schema::Catalog& catalog = schema::catalog();
  const nb::handle tensor_class = reinterpret_cast<PyObject*>(tensor_type);
  for (const auto& [name, op] : catalog.methods) tensor_class.attr(name.c_str()) = make_callable(op);
  for (const auto& [name, op] : catalog.properties) {
    tensor_class.attr(name.c_str()) = nb::handle(&PyProperty_Type)(make_callable(op));
  }

  nb::dict namespaces;
  const nb::module_ internal = module.def_submodule("ops", "Ops for the package's own use.");
  for (const auto& [name, op] : catalog.functions) {
    if (op.short_name.starts_with('_')) {
      internal.attr(op.short_name.c_str()) = make_callable(op);
      continue;
    }
    const std::string prefix = name.size() == op.short_name.size() ? "" : name.substr(0, name.rfind('.'));
    namespaces.attr("setdefault")(prefix, nb::dict())[op.short_name.c_str()] = make_callable(op);
  }
  module.attr("namespace") = namespaces.attr("__getitem__");
  module.def("describe_ops", describe_ops);
}

}  // namespace sorus::python
