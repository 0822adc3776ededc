// Makes the pointwise work that follows a matrix product or a batch norm its epilogue.
#include <algorithm>

#include "graph/epilogue.h"
#include "graph/passes.h"
#include "primitives/batch_norm.h"
#include "primitives/matmul.h"
#include "primitives/quantized.h"

namespace sorus::graph {

namespace {

void attach_epilogues(Graph& graph, ListView<const Primitive*> primitives) {
  const Accesses accesses(graph);
  // From the end, so that a step which joins two products goes to the later one.
  for (NodeId id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    if (std::ranges::count(primitives, graph.nodes[id].primitive) > 0) attach_epilogue(graph, accesses, id);
  }
  graph.sweep();
}

}  // namespace

void fuse_matmul_epilogues(Graph& graph) { attach_epilogues(graph, {&prim::matmul, &prim::quantized_matmul}); }
void fuse_batch_norm_epilogues(Graph& graph) { attach_epilogues(graph, {&prim::batch_norm, &prim::pooled_batch_norm}); }

}  // namespace sorus::graph
