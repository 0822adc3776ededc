#pragma once

#include <optional>

#include "casters.h"

namespace sorus::python {

/// A C++ guard as a context manager.
template <class Guard>
struct Scope {
  std::optional<Guard> guard;
};

/// `__enter__` takes the guard's arguments.
template <class Guard, class... Args>
void bind_scope(nb::module_& module, const char* name) {
  nb::class_<Scope<Guard>>(module, name)
      .def(nb::init<>())
      .def("__enter__", [](Scope<Guard>& self, Args... args) { self.guard.emplace(args...); })
      .def("__exit__", [](Scope<Guard>& self, const nb::args&) { self.guard.reset(); });
}

}  // namespace sorus::python
