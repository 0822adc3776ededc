#include "graph/passes.h"

#include <cstdlib>
#include <optional>
#include <string_view>

#include "dispatch/observer.h"

namespace sorus::graph {
namespace {

struct Pass {
  const char* name;
  void (*run)(Graph& graph);
  std::optional<Goal> only_for = {};
};

constexpr Pass kPasses[] = {
    {"dead code", remove_dead_code},
    {"rename", rename_buffers},
    {"padded sums", add_padded_in_place},
    {"broadcasts", shrink_broadcasts},
    {"algebra", simplify_algebra},
    {"dead code", remove_dead_code},
    {"copies", remove_copies},
    {"common subexpressions", merge_common_subexpressions},
    {"batch norm folding", fold_batch_norms},
    {"pooled relu", pool_before_relu, Goal::Memory},
    {"pooled activations", pool_before_activations, Goal::Speed},
    {"convolution layout", choose_convolution_layouts},
    {"pointwise convolutions", multiply_pointwise_convolutions},
    {"copies", remove_copies},
    {"hoist", hoist_steady_work},
    {"narrow matmuls", narrow_matmuls},
    {"matmul sums", fold_matmul_sums},
    {"matmul epilogues", fuse_matmul_epilogues},
    {"matmul in place", accumulate_matmuls_in_place},
    {"pack matrices", pack_matrices},
    {"convolution packing", pack_convolutions},
    {"pooled batch norms", fuse_pooled_batch_norms, Goal::Speed},
    {"batch norm epilogues", fuse_batch_norm_epilogues},
    {"hoist", hoist_steady_work},
    {"dead code", remove_dead_code},
    {"fusion", fuse_pointwise},
    {"joins", join_in_place},
    {"schedule", schedule},
};

}  // namespace

void check_pass(const Graph& graph, const char* name) {
  const char* text = std::getenv("SORUS_VERIFY");
  if (text != nullptr && *text != '\0' && std::string_view(text) != "0") verify(graph, name);
}

void optimize(Graph& graph, Goal goal) {
  check_pass(graph, "trace");
  for (const Pass& pass : kPasses) {
    if (pass.only_for.value_or(goal) != goal) continue;
    const Span span(SpanKind::Compile, pass.name);
    pass.run(graph);
    check_pass(graph, pass.name);
  }
}

}  // namespace sorus::graph
