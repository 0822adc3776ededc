#pragma once

#include "casters.h"

namespace nanobind::dlpack {
struct dltensor;
}

namespace sorus::python {

/// A tensor over the memory of a NumPy array or any other buffer.
Tensor tensor_from_buffer(PyObject* object);

/// A tensor over `source`'s memory. `release` runs when its last view is gone.
Tensor tensor_from_dlpack(const nanobind::dlpack::dltensor& source, bool read_only, std::function<void()> release);
/// A `DLManagedTensorVersioned` that shares the tensor's memory. The receiver calls its deleter.
void* export_managed(const Tensor& tensor);

}  // namespace sorus::python
