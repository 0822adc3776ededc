#include "onnx/stored.h"

#include "core/check.h"
#include "onnx/limits.h"
#include "onnx/messages.h"
#include "onnx/tensor_data.h"
#include "sorus/ops/creation.h"

namespace sorus::onnx {

StoredTensors::StoredTensors(ModelProto& model) {
  add(model.graph);
  for (FunctionProto& function : model.functions) {
    add(function.attribute_protos);
    add(function.nodes);
  }
}

void StoredTensors::add(GraphProto& graph) {
  for (TensorProto& tensor : graph.initializers) initializers.push_back(&tensor);
  add(graph.sparse_initializers);
  add(graph.nodes);
}

void StoredTensors::add(std::vector<NodeProto>& nodes) {
  for (NodeProto& node : nodes) add(node.attributes);
}

void StoredTensors::add(std::vector<AttributeProto>& attributes) {
  for (AttributeProto& attribute : attributes) {
    for (TensorProto& tensor : attribute.tensors) others.push_back(&tensor);
    add(attribute.sparse_tensors);
    for (GraphProto& graph : attribute.graphs) add(graph);
  }
}

void StoredTensors::add(std::vector<SparseTensorProto>& tensors) {
  for (SparseTensorProto& tensor : tensors) {
    others.insert(others.end(), {&tensor.values, &tensor.indices});
    sparse.push_back(&tensor);
  }
}

void check_stored(const StoredTensors& tensors, TensorFiles& files) {
  for (const TensorProto* tensor : tensors.initializers) files.check(*tensor);
  for (const TensorProto* tensor : tensors.others) files.check(*tensor);
  int64_t elements = 0;
  for (const SparseTensorProto* tensor : tensors.sparse) {
    try {
      elements += element_count(tensor->dims);
      SORUS_CHECK_AS(ValueError, elements <= kMostSparseElements, "the sparse tensors have more than {} elements",
                     kMostSparseElements);
    } catch (...) {
      rethrow_in(format_message("the tensor '{}'", {tensor->values.name}));
    }
  }
}

void take_bytes(TensorProto& tensor, TensorFiles& files) {
  const std::optional<TensorFiles::Place> place = files.find(tensor);
  if (!place) return;
  tensor.raw_data = Bytes::stowing(place->source.read_string(place->offset, byte_count(tensor)));
  tensor.external_data.clear();
}

Value take_value(TensorProto& tensor, TensorFiles& files) {
  const ElementType type = tensor.data_type;
  if (is_carried(type)) {
    take_bytes(tensor, files);
    return find_carrier(type) ? Value(decode(tensor), type) : Value();
  }
  // Any byte but zero is true in a file, so bools are converted.
  if (type == ElementType::Bool) take_bytes(tensor, files);
  const std::optional<TensorFiles::Place> place = files.find(tensor);
  Value value = place ? place->source.read_tensor(carrier(type), tensor.dims, place->offset) : decode(tensor);
  tensor.raw_data = {};
  tensor.external_data.clear();
  return value;
}

Value constant_value(const AttributeProto& attribute) {
  using Type = AttributeProto::Type;
  const TensorOptions options = {.device = kCpu};
  switch (attribute.type) {
    case Type::Tensor: return {decode(attribute.tensors[0]), attribute.tensors[0].data_type};
    case Type::SparseTensor: return {decode(attribute.sparse_tensors[0]), attribute.sparse_tensors[0].values.data_type};
    case Type::Float: return tensor(attribute.floats, IntList(), options);
    case Type::Floats: return tensor(attribute.floats, options);
    case Type::Int: return tensor(attribute.ints, IntList(), options);
    case Type::Ints: return tensor(attribute.ints, options);
    default: fail<NotImplementedError>("a Constant with the attribute '{}' is not supported", {attribute.name});
  }
}

}  // namespace sorus::onnx
