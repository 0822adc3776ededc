// Joins a batch norm with the max pooling that follows it, and likewise their gradients. The activation that stood
// between them has moved behind the pooling by now, and becomes the epilogue later.
#include <algorithm>

#include "graph/epilogue.h"
#include "graph/passes.h"
#include "graph/rewriting.h"
#include "primitives/batch_norm.h"
#include "primitives/epilogue.h"

namespace sorus::graph {
namespace {

/// The nodes of the pattern, in order. The last two are absent in inference.
struct PooledNorm {
  NodeId norm, pool, scatter = kNoNode, gradient = kNoNode;
};

prim::PooledBatchNormAttributes joined_attributes(const Node& pool) {
  const Shape& sizes = pool.inputs[0].layout.sizes;
  return {{sizes[2], sizes[3]}, pool.attributes.as<prim::MaxPoolAttributes>()};
}

/// Whether the pooling reads just the norm's result, with a plane for each of its samples and channels.
bool can_join(const Node& norm, const Node& pool) {
  if (!norm.is(prim::batch_norm) || norm.stream != pool.stream) return false;
  const prim::PooledBatchNormAttributes attributes = joined_attributes(pool);
  const Layout &input = norm.inputs[0].layout, &images = pool.inputs[0].layout;
  return attributes.is_allowed() && input.dtype == DType::Float32 &&
         has_same_elements(norm.outputs[0], pool.inputs[0]) && has_same_order(input, images) &&
         input.sizes[0] * input.sizes[1] == images.sizes[0] * images.sizes[1] &&
         (!attributes.pooling.channels_last || input.sizes == images.sizes);
}

bool match_norm_gradient(const Graph& graph, const Accesses& accesses, PooledNorm& found) {
  const Node &norm = graph.nodes[found.norm], &pool = graph.nodes[found.pool];
  found.scatter = gradient_of_pooling(graph, accesses, found.pool);
  if (found.scatter == kNoNode) return false;
  const Node& scatter = graph.nodes[found.scatter];
  found.gradient = only_reader(accesses, scatter.outputs[0], found.scatter);
  if (found.gradient == kNoNode) return false;
  const Node& gradient = graph.nodes[found.gradient];
  const Operand& input = norm.inputs[0];
  return gradient.is(prim::batch_norm_backward) &&
         gradient.attributes.as<prim::BatchNormBackwardAttributes>().from_batch && gradient.inputs[0] == input &&
         has_same_elements(gradient.inputs[4], scatter.outputs[0]) && scatter.stream == pool.stream &&
         gradient.stream == pool.stream && !accesses.is_written_between(input.buffer, found.norm, found.gradient) &&
         can_delay(graph, accesses, found.scatter, found.gradient);
}

std::optional<PooledNorm> match_pooled_norm(const Graph& graph, const Accesses& accesses, NodeId id) {
  const Node& pool = graph.nodes[id];
  if (!pool.is(prim::max_pool) || graph.device_of(pool) != kCpu) return std::nullopt;
  const Operand &normalized = pool.inputs[0], &maxima = pool.outputs[0];
  PooledNorm found = {accesses.definition(normalized.buffer), id};
  if (found.norm == kNoNode || only_reader(accesses, normalized, found.norm) != id ||
      !can_join(graph.nodes[found.norm], pool)) {
    return std::nullopt;
  }
  // The maxima are written in the norm's place.
  if (graph.buffers[maxima.buffer].role == Role::Outside || accesses.writers(maxima.buffer).size() > 1) {
    return std::nullopt;
  }
  if (pool.outputs[1].present() && !match_norm_gradient(graph, accesses, found)) return std::nullopt;
  // More maxima would keep more for the gradient than the norm's result takes.
  if (2 * maxima.layout.numel() > normalized.layout.numel()) return std::nullopt;
  return found;
}

void join_forward(Graph& graph, Node& norm, const Node& pool) {
  norm.primitive = &prim::pooled_batch_norm;
  norm.attributes = joined_attributes(pool);
  Signature signature = norm.signature();
  signature.outputs.clear();
  norm.primitive->infer(signature);
  norm.outputs[0] = {pool.outputs[0].buffer, pool.outputs[0].offset, signature.outputs[0]};
  for (const Layout& layout : std::span(signature.outputs).subspan(3)) {
    norm.outputs.push_back(layout.present ? graph.add_buffer(layout, kCpu) : Operand());
  }
  auto epilogue = std::make_shared<prim::Epilogue>();
  epilogue->pooling =
      signature.outputs[0].sizes == pool.outputs[0].layout.sizes ? pool.origin : pool.origin.rewritten();
  norm.program = std::move(epilogue);
}

/// Leaves `gradient` to give the parameters' gradients, and returns the node that gives the input's from those.
Node join_backward(Graph& graph, const Node& norm, const Node& scatter, Node& gradient) {
  const Operand &indices = norm.outputs[3], &picked = norm.outputs[4];
  const Operand grad = {scatter.inputs[0].buffer, scatter.inputs[0].offset, picked.layout};
  gradient.origin.is_rewritten = true;
  Node of_input = gradient;
  for (const size_t index : {1, 2}) {
    if (!gradient.outputs[index].present()) gradient.outputs[index] = graph.add_buffer(norm.outputs[1].layout, kCpu);
  }
  gradient.attributes = prim::BatchNormBackwardAttributes{true, false, true};
  gradient.inputs[0] = picked;
  gradient.inputs[4] = grad;
  gradient.outputs[0] = {};

  of_input.primitive = &prim::pooled_batch_norm_backward;
  of_input.attributes = norm.attributes;
  of_input.inputs.resize(4);
  of_input.inputs.insert(of_input.inputs.end(), {gradient.outputs[1], gradient.outputs[2], grad, indices});
  of_input.outputs.resize(1);
  return of_input;
}

}  // namespace

void fuse_pooled_batch_norms(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is(prim::max_pool); })) return;
  const Accesses accesses(graph);
  std::vector<PooledNorm> matches;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (const std::optional<PooledNorm> found = match_pooled_norm(graph, accesses, id)) matches.push_back(*found);
  }
  Insertions insertions;
  for (const auto& [norm, pool, scatter, gradient] : matches) {
    join_forward(graph, graph.nodes[norm], graph.nodes[pool]);
    graph.nodes[pool].primitive = nullptr;
    if (gradient == kNoNode) continue;
    Node of_input = join_backward(graph, graph.nodes[norm], graph.nodes[scatter], graph.nodes[gradient]);
    if (of_input.outputs[0].present()) {
      std::swap(of_input, graph.nodes[gradient]);
      insertions.add_before(gradient, std::move(of_input));
    }
    graph.nodes[scatter].primitive = nullptr;
  }
  insertions.apply(graph);
}

}  // namespace sorus::graph
