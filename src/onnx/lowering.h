// From a model's graph to a `Body`: names become slots, functions are written out, and every node is checked.
#pragma once

#include <deque>
#include <map>

#include "onnx/body.h"

namespace sorus::onnx {

/// It refers to the model. No tensor has been read for it.
struct Lowered {
  Body main;
  Slot num_slots = kNoSlot + 1;
  /// The values that are in the file. An input with a default has its initializer's slot.
  std::map<const TensorProto*, Slot> initializers;
  std::map<const SparseTensorProto*, Slot> sparse_initializers;
  std::map<const AttributeProto*, Slot> constants;
  /// Copies of the nodes that referred to a function's attributes, with their values.
  std::deque<NodeProto> resolved_nodes;
};

/// `survey` must have found every operator supported.
Lowered lower(const ModelProto& model);

}  // namespace sorus::onnx
