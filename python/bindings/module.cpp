#include <vector>

#include "tensor_type.h"

namespace sorus::python {
namespace {

std::vector<void (*)(nb::module_&)>& sections() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

}  // namespace

Section::Section(void (*bind)(nb::module_&)) { sections().push_back(bind); }

}  // namespace sorus::python

NB_MODULE(_C, module) {
  using namespace sorus::python;
  // Classes and constants stay referenced from C++ until the process ends.
  nb::set_leak_warnings(false);
  bind_host(module);
  bind_tensor_type(module);
  bind_ops(module);
  for (const auto bind : sections()) bind(module);
}
