// The static memory planner.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "casters.h"
#include "sorus/memory.h"

namespace sorus::python {
namespace {

using namespace nb::literals;

std::vector<int64_t> plan_offsets(const std::vector<std::tuple<int64_t, int64_t, int64_t>>& buffers,
                                  std::optional<int64_t> capacity, int64_t alignment,
                                  std::vector<std::vector<int64_t>> groups, std::optional<int64_t> work_limit) {
  std::vector<memory::Interval> intervals;
  intervals.reserve(buffers.size());
  for (const auto& [lower, upper, size] : buffers) intervals.push_back({lower, upper, size});
  return memory::plan_offsets(
      intervals, {.alignment = alignment, .capacity = capacity, .groups = std::move(groups), .work_limit = work_limit});
}

const Section kSection([](nb::module_& module) {
  module.def("plan_offsets", plan_offsets, "buffers"_a, "capacity"_a.none(), "alignment"_a, "groups"_a,
             "work_limit"_a.none());
});

}  // namespace
}  // namespace sorus::python
