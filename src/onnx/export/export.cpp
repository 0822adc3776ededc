#include "sorus/onnx/export.h"

#include "core/check.h"
#include "core/scope_exit.h"
#include "dispatch/recorder.h"
#include "io/file.h"
#include "onnx/export/emit.h"
#include "onnx/export/model.h"
#include "onnx/export/variants.h"
#include "onnx/export/writer.h"

namespace sorus::onnx {
namespace {

using namespace exporting;

constexpr int64_t kFirstOpset = 14;
constexpr int64_t kLastOpset = 23;

/// The oldest version of the format that has this opset, so that old runtimes can read the file.
int64_t ir_version_of(int64_t opset) { return opset < 15 ? 7 : opset < 19 ? 8 : opset < 21 ? 9 : opset < 23 ? 10 : 11; }

std::vector<std::string> complete_names(std::vector<std::string> names, size_t count, const std::string& stem) {
  SORUS_CHECK_AS(ValueError, names.size() <= count, "{}: got {} {} names, but the model has {} {}s", kOp, names.size(),
                 stem, count, stem);
  while (names.size() < count) names.push_back(count == 1 ? stem : stem + '_' + std::to_string(names.size()));
  return names;
}

ListView<DynamicAxis> axes_of(const ExportOptions& options, const std::string& name) {
  const auto found = options.dynamic_axes.find(name);
  return found == options.dynamic_axes.end() ? ListView<DynamicAxis>() : ListView<DynamicAxis>(found->second);
}

int64_t checked_axis(const DynamicAxis& dynamic, const std::string& name, int64_t rank) {
  SORUS_CHECK_AS(ValueError, dynamic.axis >= -rank && dynamic.axis < rank,
                 "{}: dimension {} of '{}' cannot be dynamic, because it has {} dimensions", kOp, dynamic.axis, name,
                 rank);
  return dynamic.axis < 0 ? dynamic.axis + rank : dynamic.axis;
}

std::string default_symbol(const std::string& name, int64_t axis) { return format_message("{}_dim{}", {name, axis}); }

std::vector<Symbol> find_symbols(TensorList arguments, const std::vector<std::string>& names,
                                 const ExportOptions& options) {
  std::vector<Symbol> symbols;
  for (size_t index = 0; index < arguments.size(); ++index) {
    std::vector<bool> is_dynamic(arguments[index].dim());
    for (const DynamicAxis& dynamic : axes_of(options, names[index])) {
      const int64_t axis = checked_axis(dynamic, names[index], arguments[index].dim());
      SORUS_CHECK_AS(ValueError, !is_dynamic[axis], "{}: dimension {} of '{}' is listed twice", kOp, axis,
                     names[index]);
      is_dynamic[axis] = true;
      const std::string name = dynamic.name.empty() ? default_symbol(names[index], axis) : dynamic.name;
      const int64_t size = arguments[index].size(axis);
      auto symbol = std::ranges::find(symbols, name, &Symbol::name);
      if (symbol == symbols.end()) symbol = symbols.insert(symbol, {name, size, 0, INT64_MAX, {}});
      SORUS_CHECK_AS(ValueError, symbol->example == size, "{}: '{}' has the size {} in '{}', but {} in '{}'", kOp, name,
                     symbol->example, names[symbol->axes[0].first], size, names[index]);
      SORUS_CHECK_AS(ValueError, (size >= dynamic.min || size == 0) && size <= dynamic.max,
                     "{}: '{}' has the size {} in '{}', which is outside its range of {} to {}", kOp, name, size,
                     names[index], dynamic.min, dynamic.max);
      symbol->min = std::max(symbol->min, dynamic.min);
      symbol->max = std::min(symbol->max, dynamic.max);
      symbol->axes.emplace_back(index, axis);
    }
  }
  return symbols;
}

/// A size of an output is named after the input's size that it equals, or else as the user asks.
ValueInfoProto describe_output(const Block& main, size_t index, const std::string& name,
                               const std::vector<Symbol>& symbols, const ExportOptions& options) {
  const Wire value = main.outputs[index];
  ValueInfoProto info = value_info(name, value);
  std::vector<Dimension>& shape = *info.type.shape;  // NOLINT(bugprone-unchecked-optional-access): always set
  for (const DynamicAxis& dynamic : axes_of(options, name)) {
    if (std::ranges::count(symbols, dynamic.name, &Symbol::name) > 0) continue;
    shape[checked_axis(dynamic, name, value->dim())].param = dynamic.name;
  }
  for (int64_t axis = 0; axis < value->dim(); ++axis) {
    const auto same = std::ranges::find_if(symbols, [&](const Symbol& symbol) {
      return main.inputs[symbol.axes[0].first]->sizes[symbol.axes[0].second] == value->sizes[axis];
    });
    if (shape[axis].param.empty()) shape[axis].param = same != symbols.end() ? same->name : default_symbol(name, axis);
  }
  return info;
}

}  // namespace

ModelProto exporting::build_model(const autograd::TensorFunction& function, TensorList arguments,
                                  const ExportOptions& options, Guide& guide) {
  SORUS_CHECK(active_recorder() == nullptr, "{}: cannot be called in a function that is being compiled or exported",
              kOp);
  SORUS_CHECK_AS(NotImplementedError, options.opset_version >= kFirstOpset && options.opset_version <= kLastOpset,
                 "{}: opset_version must be from {} to {}, but is {}", kOp, kFirstOpset, kLastOpset,
                 options.opset_version);
  const std::vector<std::string> input_names = complete_names(options.input_names, arguments.size(), "input");
  const std::vector<Symbol> symbols = find_symbols(arguments, input_names, options);
  std::vector<Layout> layouts;
  for (const Tensor& argument : arguments) layouts.push_back(layout_of(argument));
  Variants variants(function, guide, options.opset_version, options.weights);
  const Translated translated = variants.translate(layouts, symbols);
  const Block& main = *translated.usual;
  const std::vector<std::string> output_names = complete_names(options.output_names, main.outputs.size(), "output");
  for (const auto& [name, axes] : options.dynamic_axes) {
    SORUS_CHECK_AS(ValueError, std::ranges::count(input_names, name) + std::ranges::count(output_names, name) > 0,
                   "{}: dynamic_axes has '{}', which is the name of no input or output", kOp, name);
  }

  std::vector<ValueInfoProto> inputs, outputs;
  for (size_t index = 0; index < input_names.size(); ++index) {
    inputs.push_back(value_info(input_names[index], main.inputs[index]));
  }
  for (const Symbol& symbol : symbols) {
    for (const auto& [index, axis] : symbol.axes) inputs[index].type.shape.value()[axis].param = symbol.name;
  }
  for (size_t index = 0; index < output_names.size(); ++index) {
    outputs.push_back(describe_output(main, index, output_names[index], symbols, options));
  }
  return {.ir_version = ir_version_of(options.opset_version),
          .opset_imports = {{"", options.opset_version}},
          .producer_name = "sorus",
          .graph = emit(*translated.whole, std::move(inputs), std::move(outputs))};
}

void export_model(const autograd::TensorFunction& function, TensorList arguments, const std::string& path,
                  const ExportOptions& options) {
  io::check_path(kOp, path);
  Guide blind;
  write_model(kOp, build_model(function, arguments, options, blind), path);
}

std::string export_to_bytes(const autograd::TensorFunction& function, TensorList arguments,
                            const ExportOptions& options) {
  Guide blind;
  return serialize_model(kOp, build_model(function, arguments, options, blind));
}

void export_model(nn::Module& module, const autograd::TensorFunction& function, TensorList arguments,
                  const std::string& path, const ExportOptions& options) {
  ExportOptions named = options;
  for (const auto& [key, value] : module.state_dict())
    named.weights.emplace_back(io::to_string(key), value.as_tensor());
  std::vector<std::pair<nn::Module*, bool>> modes;
  for (const auto& [name, part] : module.named_modules()) modes.emplace_back(&part.get(), part.get().is_training());
  // Parents come first, and set their children too.
  const ScopeExit restore([&] {
    for (const auto& [part, is_training] : modes) part->train(is_training);
  });
  module.eval();
  export_model(function, arguments, path, named);
}

void export_model(nn::Layer& module, const Tensor& input, const std::string& path, const ExportOptions& options) {
  export_model(module, [&](TensorList inputs) { return std::vector{module(inputs[0])}; }, input, path, options);
}

}  // namespace sorus::onnx
