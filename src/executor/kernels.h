#pragma once

#include <string>
#include <unordered_map>

#include "dispatch/prepared.h"
#include "graph/graph.h"

namespace sorus::executor {

/// Equal nodes share a kernel, which keeps an unrolled loop's in the processor's cache.
class Kernels {
 public:
  const Ref<Prepared>& get(const graph::Graph& graph, const graph::Node& node);

 private:
  std::unordered_map<std::string, Ref<Prepared>> known_;
};

/// What the kernel states, or else one for each element.
double flops_of(const graph::Node& node, const Prepared& prepared);

}  // namespace sorus::executor
