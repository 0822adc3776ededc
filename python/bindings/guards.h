// The conditions on Python's state under which a compiled plan may be replayed. `sorus/_compiler/guards.py` finds them.
#pragma once

#include <Python.h>

namespace sorus::python {

/// Whether every condition of a `_C.Guards` holds. Needs the GIL, runs no Python code and leaves no error set.
bool guards_hold(PyObject* guards);

}  // namespace sorus::python
