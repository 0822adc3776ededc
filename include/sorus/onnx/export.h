// Writes a module or a function as an ONNX file:
//
//   onnx::export_model(model, {images}, "classifier.onnx",
//                      {.input_names = {"images"}, .dynamic_axes = {{"images", {{0, "batch"}}}}});
//
// The code is called several times on tensors without values. docs/export.md says what can be exported.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sorus/autograd.h"
#include "sorus/nn/module.h"

#pragma GCC visibility push(default)
namespace sorus::onnx {

/// A dimension whose size the file leaves open. Those with one name have one size.
struct DynamicAxis {
  int64_t axis = 0;  ///< A negative one counts from the end.
  std::string name = {};
  /// The sizes for which the file must be right.
  int64_t min = 1;
  int64_t max = INT64_MAX;
};

struct ExportOptions {
  /// For the first inputs and outputs. The others are "input_1", "output_1" and so on, or "input" and "output" if
  /// alone.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// By the name of an input. For an output, it only names the dimensions that turn out to vary.
  std::map<std::string, std::vector<DynamicAxis>> dynamic_axes = {};
  /// From 14 to 23.
  int64_t opset_version = 20;
  /// The names of the tensors that become initializers. A module adds those of its `state_dict`.
  nn::Named<Tensor> weights = {};
};

/// Only the shapes and dtypes of `arguments` matter. Throws `NotImplementedError` for what cannot be exported. The file
/// is replaced at once, when all is written. Past 2 GB, the weights go to `path` + ".data".
void export_model(const autograd::TensorFunction& function, TensorList arguments, const std::string& path,
                  const ExportOptions& options = {});

/// The bytes of that file.
std::string export_to_bytes(const autograd::TensorFunction& function, TensorList arguments,
                            const ExportOptions& options = {});

/// For a `function` that calls `module`, which is in evaluation mode meanwhile.
void export_model(nn::Module& module, const autograd::TensorFunction& function, TensorList arguments,
                  const std::string& path, const ExportOptions& options = {});

/// For a module from one tensor to another.
void export_model(nn::Layer& module, const Tensor& input, const std::string& path, const ExportOptions& options = {});

}  // namespace sorus::onnx
#pragma GCC visibility pop
