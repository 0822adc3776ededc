// A loaded model without its weights, which the modules of C++ and of Python keep and pass to each call.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/external_data.h"
#include "onnx/lowering.h"
#include "sorus/onnx.h"

namespace sorus::onnx {

struct Weight {
  /// Its dotted name in the module.
  std::string path;
  /// Else it is a buffer.
  bool is_parameter;
  /// As in `Initializer`.
  bool is_matrix;
  Slot slot;
  /// Its place among the `StoredTensors`' initializers.
  size_t position;
};

struct Loaded {
  std::shared_ptr<const Program> program;
  std::vector<Tensor> weights;
};

Loaded load_file(const std::string& path);
Loaded load_bytes(std::string_view bytes);

/// It never changes, so any number of threads may use it.
class Program {
 public:
  /// `bytes` are those of `source`. The weights' values are appended to `weights`.
  Program(const io::Source& source, std::string_view bytes, const std::optional<std::string>& path,
          std::vector<Tensor>& weights);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  const ModelInfo& info() const { return info_; }
  const std::vector<Weight>& weights() const { return weights_; }

  /// The outputs share no memory with each other, the arguments or the weights.
  io::List run(const io::List& positional, const io::Dict& named, TensorList weights) const;
  void save(const std::string& path, TensorList weights) const;

 private:
  struct Input {
    const TypeProto* type;
    Slot slot;
  };

  void read_values(const std::vector<TensorProto*>& initializers, TensorFiles& files, std::vector<Tensor>& weights);
  void bind_inputs(const io::List& positional, const io::Dict& named, Frame& frame) const;
  void check_weights(TensorList weights) const;

  ModelProto model_;
  ModelInfo info_;
  Lowered lowered_;
  /// In the order of `info_.inputs`.
  std::vector<Input> inputs_;
  /// What a call starts with: the constants.
  Frame constants_;
  std::vector<Weight> weights_;
  /// For each initializer: the proto, and its value unless it is a weight.
  std::vector<std::pair<const TensorProto*, Value>> initializers_;
};

}  // namespace sorus::onnx
