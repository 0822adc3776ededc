#include "graph/rewriting.h"

#include <algorithm>

#include "graph/epilogue.h"
#include "primitives/max_pool.h"

namespace sorus::graph {

std::optional<prim::Formula> plain_formula(const Node& node) {
  if (!node.is(prim::pointwise)) return {};
  const auto attributes = node.attributes.as<prim::PointwiseAttributes>();
  bool converts = false;
  for_each_operand(node, [&](const Operand& operand) { converts |= operand.layout.dtype != attributes.common; });
  return converts ? std::nullopt : std::optional(attributes.formula);
}

NodeId gradient_of_pooling(const Graph& graph, const Accesses& accesses, NodeId pool) {
  const Operand &images = graph.nodes[pool].inputs[0], &indices = graph.nodes[pool].outputs[1];
  const NodeId found = only_reader(accesses, indices, pool);
  if (found == kNoNode || !graph.nodes[found].is(prim::max_pool_backward)) return kNoNode;
  const Node& scatter = graph.nodes[found];
  const bool fits = has_same_elements(scatter.inputs[1], indices) &&
                    is_arranged_alike(scatter.inputs[0].layout, indices.layout) &&
                    is_arranged_alike(scatter.outputs[0].layout, images.layout);
  return fits ? found : kNoNode;
}

Node copy_like(const Node& model, const Operand& source, const Operand& target) {
  return {.primitive = &prim::copy,
          .inputs = {source},
          .outputs = {target},
          .origin = model.origin.rewritten(),
          .stream = model.stream,
          .is_recomputation = model.is_recomputation};
}

Operand transposed(Operand matrix) {
  std::swap(matrix.layout.sizes[0], matrix.layout.sizes[1]);
  std::swap(matrix.layout.strides[0], matrix.layout.strides[1]);
  return matrix;
}

bool defines_outputs(const Graph& graph, const Accesses& accesses, NodeId id) {
  return std::ranges::all_of(graph.nodes[id].outputs, [&](const Operand& output) {
    return !output.present() || accesses.definition(output.buffer) == id;
  });
}

void Insertions::apply(Graph& graph) {
  if (!nodes_.empty()) {
    std::vector<Node> merged;
    merged.reserve(graph.nodes.size() + nodes_.size());
    auto next = nodes_.begin();
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      for (; next != nodes_.end() && next->first == id; ++next) merged.push_back(std::move(next->second));
      merged.push_back(std::move(graph.nodes[id]));
    }
    graph.nodes = std::move(merged);
    nodes_.clear();
  }
  graph.sweep();
}

}  // namespace sorus::graph
