// Between the tensors of a file and those of Sorus.
#pragma once

#include "onnx/proto.h"
#include "sorus/tensor.h"

namespace sorus::onnx {

/// Throws `ValueError` if no tensor can have these sizes.
int64_t element_count(const std::vector<int64_t>& dims);
/// The size that `raw_data` must have.
int64_t byte_count(const TensorProto& proto);

/// A new CPU tensor of the element type's carrier. The data must not be external.
Tensor decode(const TensorProto& proto);
Tensor decode(const SparseTensorProto& proto);

/// The tensor's values in row-major order. The result keeps them alive, and shares them if they are in that order.
TensorProto encode(std::string name, const Tensor& tensor);

}  // namespace sorus::onnx
