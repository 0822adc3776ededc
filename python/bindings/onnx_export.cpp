// `sorus.onnx.export`, once Python has flattened the arguments.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "dispatch/exporter.h"
#include "host.h"
#include "sorus/onnx/export.h"

namespace sorus::python {
namespace {

using Names = std::vector<std::string>;
using Axes = nn::Named<std::vector<std::tuple<int64_t, std::string, int64_t, int64_t>>>;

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
nb::object export_onnx(nb::handle function, const std::vector<Tensor>& arguments, const std::optional<nb::bytes>& path,
                       Names input_names, Names output_names, const Axes& axes, int64_t opset,
                       nn::Named<Tensor> weights) {
  onnx::ExportOptions options = {std::move(input_names), std::move(output_names), {}, opset, std::move(weights)};
  for (const auto& [name, listed] : axes) {
    std::vector<onnx::DynamicAxis>& dynamic = options.dynamic_axes[name];
    for (const auto& [axis, symbol, min, max] : listed) dynamic.push_back({axis, symbol, min, max});
  }
  if (path) {
    onnx::export_model(with_rejections(function), arguments, std::string(path->c_str(), path->size()), options);
    return nb::none();
  }
  const std::string bytes = onnx::export_to_bytes(with_rejections(function), arguments, options);
  return nb::bytes(bytes.data(), bytes.size());
}

const Section kSection([](nb::module_& module) {
  module.def("export_onnx", export_onnx, nb::arg("function"), nb::arg("arguments"), nb::arg("path").none(),
             nb::arg("input_names"), nb::arg("output_names"), nb::arg("axes"), nb::arg("opset"), nb::arg("weights"));
  module.def("is_exporting", [] { return active_exporter() != nullptr; });
});

}  // namespace
}  // namespace sorus::python
