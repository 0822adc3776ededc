// ONNX programs. `sorus/onnx/_model.py` makes modules of them.
#include "host.h"
#include "onnx/limits.h"
#include "onnx/program.h"
#include "runtime/host.h"

namespace sorus::python {
namespace {

struct OnnxProgram {
  std::shared_ptr<const onnx::Program> program;
};

// A name in a file need not be UTF-8, and must still find its input.
nb::object to_text(std::string_view bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape"));
}

std::string from_text(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

/// What is not a tensor, a list or None becomes a number, which the program refuses with the input's name.
io::Value to_value(nb::handle object, int64_t depth) {
  if (object.is_none()) return {};
  if (is_tensor(object.ptr())) return unwrap(object.ptr());
  if ((!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) || depth > onnx::kMostNesting) return 0;
  io::List items;
  for (const nb::handle item : object) items.push_back(to_value(item, depth + 1));
  return items;
}

nb::object to_python(const io::Value& value) {
  if (value.is_none()) return nb::none();
  if (const auto* tensor = value.get_if<Tensor>()) return checked(wrap(*tensor));
  nb::list items;
  for (const io::Value& item : value.as_list()) items.append(to_python(item));
  return items;
}

nb::list to_python(const std::vector<onnx::ValueInfo>& values) {
  nb::list all;
  for (const onnx::ValueInfo& value : values) {
    nb::list sizes;
    for (const onnx::Size& size : value.shape.value_or(std::vector<onnx::Size>())) {
      sizes.append(size.value ? nb::int_(*size.value) : size.symbol.empty() ? nb::none() : to_text(size.symbol));
    }
    all.append(nb::make_tuple(to_text(value.name), to_text(value.type),
                              value.dtype ? nb::cast(*value.dtype) : nb::none(),
                              value.shape ? nb::object(nb::tuple(sizes)) : nb::none(), value.has_default));
  }
  return all;
}

nb::dict to_python(const onnx::ModelInfo& info) {
  nb::dict opsets, metadata, op_counts, fields;
  nb::list unsupported;
  for (const auto& [domain, version] : info.opsets) opsets[to_text(domain)] = version;
  for (const auto& [key, value] : info.metadata) metadata[to_text(key)] = to_text(value);
  for (const auto& [op, count] : info.op_counts) op_counts[to_text(op)] = count;
  for (const std::string& op : info.unsupported_ops) unsupported.append(to_text(op));
  fields["ir_version"] = info.ir_version;
  fields["producer"] = to_text(info.producer);
  fields["opsets"] = opsets;
  fields["metadata"] = metadata;
  fields["inputs"] = to_python(info.inputs);
  fields["outputs"] = to_python(info.outputs);
  fields["op_counts"] = op_counts;
  fields["unsupported_ops"] = unsupported;
  fields["weight_count"] = info.weight_count;
  fields["weight_bytes"] = info.weight_bytes;
  return fields;
}

/// Returns the program, and for each weight its path, whether it is a parameter, and its tensor.
nb::tuple load(const nb::bytes& source, bool is_path) {
  const std::string_view bytes(source.c_str(), source.size());
  onnx::Loaded loaded;
  {
    const HostUnlock unlocked;
    loaded = is_path ? onnx::load_file(std::string(bytes)) : onnx::load_bytes(bytes);
  }
  nb::list weights;
  for (size_t index = 0; index < loaded.weights.size(); ++index) {
    const onnx::Weight& weight = loaded.program->weights()[index];
    weights.append(nb::make_tuple(to_text(weight.path), weight.is_parameter, weight.is_matrix, loaded.weights[index]));
  }
  return nb::make_tuple(OnnxProgram{loaded.program}, weights);
}

nb::dict inspect(const nb::bytes& source, bool is_path) {
  if (is_path) return to_python(onnx::inspect(std::string(source.c_str(), source.size())));
  return to_python(onnx::inspect(std::as_bytes(std::span(source.c_str(), source.size()))));
}

nb::tuple run(const OnnxProgram& self, const nb::tuple& args, const nb::dict& kwargs, const nb::list& weights) {
  io::List positional;
  io::Dict named;
  for (const nb::handle argument : args) positional.push_back(to_value(argument, 0));
  for (const auto [name, argument] : kwargs) named[from_text(name)] = to_value(argument, 0);
  return nb::tuple(to_python(self.program->run(positional, named, tensors_or_none(weights, "onnx: a weight"))));
}

void save(const OnnxProgram& self, const nb::bytes& path, const nb::list& weights) {
  self.program->save(std::string(path.c_str(), path.size()), tensors_or_none(weights, "onnx.save: a weight"));
}

/// The domain, the name and the first opset of each row.
nb::list operators() {
  nb::list rows;
  rows.append(nb::make_tuple("", "Constant", 1));
  for (const onnx::Operator* row : onnx::all_operators()) {
    rows.append(nb::make_tuple(to_text(row->traits.domain), to_text(row->name), row->since));
  }
  return rows;
}

const Section kOnnx([](nb::module_& module) {
  nb::class_<OnnxProgram>(module, "OnnxProgram")
      .def("info", [](const OnnxProgram& self) { return to_python(self.program->info()); })
      .def("run", run, nb::arg("args"), nb::arg("kwargs"), nb::arg("weights"))
      .def("save", save, nb::arg("path"), nb::arg("weights"))
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return nb::borrow(self); });
  module.def("_onnx_load", load, nb::arg("source"), nb::arg("is_path"));
  module.def("_onnx_inspect", inspect, nb::arg("source"), nb::arg("is_path"));
  module.def("_onnx_operators", operators);
});

}  // namespace
}  // namespace sorus::python
