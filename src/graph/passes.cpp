#include "graph/passes.h"

#include <cstdlib>
#include <string_view>

namespace sorus::graph {
namespace {

struct Pass {
  const char* name;
  void (*run)(Graph& graph);
};

constexpr Pass kPasses[] = {
    {"dead code", remove_dead_code},
};

bool is_verifying() {
  const char* text = std::getenv("SORUS_VERIFY");
  return text != nullptr && *text != '\0' && std::string_view(text) != "0";
}

}  // namespace

void optimize(Graph& graph) {
  const bool verifies = is_verifying();
  if (verifies) verify(graph, "trace");
  for (const Pass& pass : kPasses) {
    pass.run(graph);
    if (verifies) verify(graph, pass.name);
  }
}

}  // namespace sorus::graph
