// What each buffer holds as the calls are translated in order. ONNX has no writes, so each makes a new value.
#pragma once

#include "core/function_ref.h"
#include "onnx/export/recording.h"
#include "onnx/export/views.h"
#include "sorus/nn/module.h"

namespace sorus::onnx::exporting {

/// One operand, from its place in each of `count` recordings.
View view_of(size_t count, FunctionRef<const Place&(size_t sample)> place);

class Memory {
 public:
  Memory(Builder& builder, const std::vector<Recording>& recordings, const nn::Named<Tensor>& weights);

  Builder& builder() const { return builder_; }
  /// Null for an absent operand.
  Wire read(const View& view);
  void write(const View& view, Wire values);
  /// Makes it an error to use what the buffer holds now.
  void spoil(graph::BufferId buffer, const std::string& reason);

 private:
  const Contents& contents(graph::BufferId buffer);
  View whole(graph::BufferId buffer) const;
  Wire host_values(graph::BufferId buffer);
  Wire read_state(View view);
  Wire value_of(const Tensor& tensor, const std::string& name);

  Builder& builder_;
  const std::vector<Recording>& recordings_;
  std::vector<std::optional<Contents>> contents_;
  std::vector<bool> is_written_;
  std::unordered_map<const Storage*, nn::Named<Tensor>> weights_;
  /// The state that is in the graph, by its storage.
  std::unordered_map<const Storage*, std::vector<Wire>> state_;
};

}  // namespace sorus::onnx::exporting
