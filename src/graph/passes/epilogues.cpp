// Makes the pointwise work that follows a matrix product or a batch norm its epilogue.
#include "graph/epilogue.h"
#include "graph/passes.h"
#include "primitives/batch_norm.h"
#include "primitives/matmul.h"
#include "primitives/quantized.h"

namespace sorus::graph {

void fuse_matmul_epilogues(Graph& graph) {
  const Accesses accesses(graph);
  // From the end, so that a step which joins two products goes to the later one.
  for (NodeId id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    if (node.is(prim::matmul) || node.is(prim::quantized_matmul)) attach_epilogue(graph, accesses, id);
  }
  graph.sweep();
}

void fuse_batch_norm_epilogues(Graph& graph) {
  const Accesses accesses(graph);
  for (NodeId id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    if (graph.nodes[id].is(prim::batch_norm)) attach_epilogue(graph, accesses, id);
  }
  graph.sweep();
}

}  // namespace sorus::graph
