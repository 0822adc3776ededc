// Python's spellings of shapes, memory formats and layouts, and what NumPy objects are.
#pragma once

#include "casters.h"

namespace sorus::python {

std::optional<MemoryFormat> to_memory_format(PyObject* object);
bool is_strided_layout(PyObject* object);
/// A new `sorus.Size`.
PyObject* from_shape(IntList sizes);

bool is_numpy_array(PyObject* object);
bool is_numpy_scalar(PyObject* object);

}  // namespace sorus::python
