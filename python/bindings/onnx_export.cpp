// `sorus.onnx.export`, once Python has flattened the arguments.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "core/scope_exit.h"
#include "dispatch/exporter.h"
#include "host.h"
#include "io/file.h"
#include "onnx/export/model.h"
#include "onnx/export/writer.h"

namespace sorus::python {
namespace {

using onnx::exporting::kOp;
using onnx::exporting::Point;
using Names = std::vector<std::string>;
using Axes = nn::Named<std::vector<std::tuple<int64_t, std::string, int64_t, int64_t>>>;

/// `sorus.onnx._paths.Explorer`.
class PythonGuide final : public onnx::exporting::Guide {
 public:
  explicit PythonGuide(nb::handle explorer) : explorer_(explorer) {}

  void begin(const std::vector<onnx::exporting::Symbol>& symbols) override {
    nb::list described;
    for (const auto& [name, example, min, max, axes] : symbols) {
      described.append(nb::make_tuple(name, min, max, axes[0].first, axes[0].second));
    }
    call_python(explorer_.attr("begin"), described);
  }
  std::vector<Point> propose(const std::vector<std::vector<size_t>>& directions) override {
    return nb::cast<std::vector<Point>>(call_python(explorer_.attr("propose"), directions));
  }
  int64_t path(const Point& point) override { return nb::cast<int64_t>(call_python(explorer_.attr("path"), point)); }

 private:
  nb::handle explorer_;
};

nb::object call_watching_sizes(nb::handle function, nb::handle watcher) {
  const ScopeExit restore([outer = std::exchange(size_watcher, watcher.ptr())] { size_watcher = outer; });
  return call_python(function);
}

/// The first call has the user's own sizes, so its error is theirs. A later one's only rules those sizes out.
autograd::TensorFunction with_rejections(nb::handle function) {
  return [function, is_first = true](TensorList inputs) mutable {
    const bool is_example = std::exchange(is_first, false);
    try {
      const nb::object arguments = nb::cast(std::vector(inputs.begin(), inputs.end()));
      return tensors_or_none(call_python(function, arguments, is_example), "the model's result");
    } catch (const nb::python_error& error) {
      if (is_example || !error.matches(PyExc_Exception)) throw;
      throw Error(nb::repr(error.value()).c_str());
    }
  };
}

/// Without a path, it returns the bytes.
nb::object export_onnx(nb::handle function, nb::handle explorer, const std::vector<Tensor>& arguments,
                       const std::optional<nb::bytes>& path, Names input_names, Names output_names, const Axes& axes,
                       int64_t opset, nn::Named<Tensor> weights) {
  onnx::ExportOptions options = {std::move(input_names), std::move(output_names), {}, opset, std::move(weights)};
  for (const auto& [name, listed] : axes) {
    std::vector<onnx::DynamicAxis>& dynamic = options.dynamic_axes[name];
    for (const auto& [axis, symbol, min, max] : listed) dynamic.push_back({axis, symbol, min, max});
  }
  const std::string target = path ? std::string(path->c_str(), path->size()) : "";
  if (path) io::check_path(kOp, target);
  PythonGuide guide(explorer);
  const onnx::ModelProto model = build_model(with_rejections(function), arguments, options, guide);
  if (path) {
    write_model(kOp, model, target);
    return nb::none();
  }
  const std::string bytes = serialize_model(kOp, model);
  return nb::bytes(bytes.data(), bytes.size());
}

const Section kSection([](nb::module_& module) {
  module.def("export_onnx", export_onnx, nb::arg("function"), nb::arg("explorer"), nb::arg("arguments"),
             nb::arg("path").none(), nb::arg("input_names"), nb::arg("output_names"), nb::arg("axes"), nb::arg("opset"),
             nb::arg("weights"));
  module.def("call_watching_sizes", call_watching_sizes, nb::arg("function"), nb::arg("watcher"));
  module.def("is_exporting", [] { return active_exporter() != nullptr; });
});

}  // namespace
}  // namespace sorus::python
