#include "nn/quantize.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "casters.h"
#include "ops/quantization.h"

namespace sorus::python {
namespace {

/// The bits, the codes, the statistics, the dtype, and whether the tensor is the transpose of that matrix.
using QuantizedParts = std::tuple<int64_t, Tensor, Tensor, DType, bool>;

const Section kQuantizeSection([](nb::module_& module) {
  module.def("quantize", [](const Tensor& matrix, int64_t bits) { return quantize(matrix, bits); });
  module.def("quantize_parameters", [](const nn::Named<Tensor>& parameters, const std::vector<Tensor>& exempt,
                                       int64_t bits, std::vector<std::string> skip) {
    nn::quantize_parameters(parameters, exempt, {bits, std::move(skip)});
  });
  module.def("quantized_parts", [](const Tensor& tensor) -> std::optional<QuantizedParts> {
    const std::optional<QuantizedWindow> window = quantized_window(tensor);
    if (!window || !window->is_whole()) return std::nullopt;
    const auto& [bits, codes, statistics, dtype] = window->matrix;
    return QuantizedParts(bits, codes, statistics, dtype, window->transposed);
  });
  module.def("from_quantized_parts", [](const QuantizedParts& parts) {
    const auto& [bits, codes, statistics, dtype, transposed] = parts;
    return make_quantized({bits, codes, statistics, dtype}, transposed);
  });
  module.def("quantized_bits", quantized_bits, nb::arg("input"),
             "16, 8 or 4 for a quantized tensor or a view of one, and otherwise None.");
  module.def("load_values", load_values);
});

}  // namespace
}  // namespace sorus::python
