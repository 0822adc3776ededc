#pragma once

#include "host.h"

namespace sorus::python {

/// Creates `TensorBase`, from which Python's `Tensor` derives.
void bind_tensor_type(nb::module_& module);
/// Adds the schema's methods and properties to it, and its functions to the module.
void bind_ops(nb::module_& module);

/// Visits the Python objects that only this tensor's hooks and node refer to.
int traverse_tape(const Tensor& tensor, visitproc visit, void* argument);
/// Drops the hooks among them.
void clear_hooks(const Tensor& tensor);

}  // namespace sorus::python
