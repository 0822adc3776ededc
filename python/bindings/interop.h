#pragma once

#include "casters.h"

namespace sorus::python {

/// A tensor over the memory of a NumPy array or any other buffer.
Tensor tensor_from_buffer(PyObject* object);

}  // namespace sorus::python
