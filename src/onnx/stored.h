// The tensors that a model stores.
#pragma once

#include "onnx/external_data.h"
#include "onnx/value.h"

namespace sorus::onnx {

/// Every tensor in a model, its subgraphs and its functions, in an order that copies of the model share.
struct StoredTensors {
  explicit StoredTensors(ModelProto& model);

  std::vector<TensorProto*> initializers;
  /// Those in attributes, and the parts of sparse ones.
  std::vector<TensorProto*> others;
  std::vector<const SparseTensorProto*> sparse;

 private:
  void add(GraphProto& graph);
  void add(std::vector<NodeProto>& nodes);
  void add(std::vector<AttributeProto>& attributes);
  void add(std::vector<SparseTensorProto>& tensors);
};

/// Throws unless all of them can be read, within the limits.
void check_stored(const StoredTensors& tensors, TensorFiles& files);

/// Gives the tensor its own copy of its bytes, so that it needs no file.
void take_bytes(TensorProto& tensor, TensorFiles& files);

/// Reads or maps an initializer. The proto keeps its bytes only if its type is carried, since `encode` can write any
/// other. The result is nothing for a type that has no carrier.
Value take_value(TensorProto& tensor, TensorFiles& files);

/// The value of a Constant node with this attribute.
Value constant_value(const AttributeProto& attribute);

}  // namespace sorus::onnx
