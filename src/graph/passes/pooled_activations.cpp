// An activation that never falls takes the maximum of its inputs to the maximum of its results. So a ReLU, a leaky one
// or a hardtanh before a max pooling can move behind it, where there are fewer elements. Its gradient moves likewise.
//
// The pooling then picks other indices where the activation is flat, but those pass no gradient on. Where a leaky
// slope rounds two neighbouring floats to one, it picks the greater and not the first, as exact arithmetic would.
#include <algorithm>

#include "core/function_ref.h"
#include "graph/convolution_choice.h"
#include "graph/epilogue.h"
#include "graph/passes.h"
#include "graph/rewriting.h"
#include "primitives/max_pool.h"
#include "primitives/pointwise.h"

namespace sorus::graph {
namespace {

using prim::Formula;

/// The nodes of the pattern, in order. The last two are absent in inference.
struct Match {
  NodeId activation, pool, scatter = kNoNode, mask = kNoNode;
  bool mask_reads_result = false;
};

/// A pointwise node on tensors of one layout, whose other operands are constants.
struct Applied {
  Formula formula;
  std::vector<double> constants;

  bool operator==(const Applied&) const = default;
};

/// The gradient's node for an activation that can move.
std::optional<Applied> gradient_of(const Applied& activation, DType dtype) {
  const auto& [formula, constants] = activation;
  if (formula == Formula::relu) return Applied{Formula::threshold_backward, {0.0}};
  if (!is_floating_point(dtype) || element_size(dtype) < 4) return std::nullopt;  // rounding would make many ties
  if (formula == Formula::clamp && constants[0] <= constants[1]) return Applied{Formula::hardtanh_backward, constants};
  if (formula == Formula::leaky_relu && constants[0] >= 1e-6 && constants[0] <= 1) {
    return Applied{Formula::leaky_relu_backward, constants};
  }
  return std::nullopt;
}

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), accesses_(graph) {}

  std::optional<Match> match(NodeId id) const {
    const Node& pool = graph_.nodes[id];
    if (!pool.is(prim::max_pool)) return std::nullopt;
    // With a dilation, a window may lie wholly in the padding.
    const auto attributes = pool.attributes.as<prim::MaxPoolAttributes>();
    const Operand &activated = pool.inputs[0], &maxima = pool.outputs[0], &indices = pool.outputs[1];
    Match found = {accesses_.definition(activated.buffer), id};
    if (attributes.rows.dilation > 1 || attributes.columns.dilation > 1 || found.activation == kNoNode ||
        maxima.layout.numel() >= activated.layout.numel() || accesses_.definition(maxima.buffer) != id) {
      return std::nullopt;
    }
    const Node& activation = graph_.nodes[found.activation];
    const std::optional<Applied> applied = applied_by(activation, 1, activated.layout);
    const std::optional<Applied> gradient = applied ? gradient_of(*applied, activated.layout.dtype) : std::nullopt;
    if (!gradient || !has_same_elements(activation.outputs[0], activated)) return std::nullopt;
    if (indices.present() && !match_gradient(found, *gradient)) return std::nullopt;
    if (accesses_.readers(activated.buffer).size() != (found.mask_reads_result ? 2 : 1)) return std::nullopt;
    // After a convolution it costs less as an epilogue.
    const NodeId source = accesses_.definition(activation.inputs[0].buffer);
    if (!indices.present() && source != kNoNode && is_convolution(graph_.nodes[source])) return std::nullopt;
    const auto is_beside = [&](NodeId other) { return other == kNoNode || graph_.nodes[other].stream == pool.stream; };
    if (!is_beside(found.activation) || !is_beside(found.scatter) || !is_beside(found.mask)) return std::nullopt;
    return found;
  }

 private:
  bool match_gradient(Match& found, const Applied& gradient) const {
    const Node& pool = graph_.nodes[found.pool];
    found.scatter = gradient_of_pooling(graph_, accesses_, found.pool);
    if (found.scatter == kNoNode) return false;
    const Node& scatter = graph_.nodes[found.scatter];
    found.mask = only_reader(accesses_, scatter.outputs[0], found.scatter);
    if (found.mask == kNoNode) return false;
    const Node& mask = graph_.nodes[found.mask];
    if (applied_by(mask, 2, pool.inputs[0].layout) != gradient ||
        !has_same_elements(mask.inputs[1], scatter.outputs[0]))
      return false;
    found.mask_reads_result = gradient.formula == Formula::threshold_backward;
    const Operand& saved = found.mask_reads_result ? pool.inputs[0] : graph_.nodes[found.activation].inputs[0];
    return has_same_elements(mask.inputs[0], saved) &&
           !accesses_.is_written_between(saved.buffer, found.activation, found.mask);
  }

  /// If the first `tensors` operands of the node, and its result, have this layout.
  static std::optional<Applied> applied_by(const Node& node, size_t tensors, const Layout& layout) {
    const std::optional<Formula> formula = plain_formula(node);
    if (!formula || node.scalars.size() + tensors != node.inputs.size() ||
        !std::ranges::all_of(node.scalars, &Number::is_constant)) {
      return std::nullopt;
    }
    const Layout& result = node.outputs[0].layout;
    const auto fits = [&](const Operand& input) { return input.present() && is_arranged_alike(input.layout, result); };
    if (!has_same_order(result, layout) || !std::all_of(node.inputs.begin(), node.inputs.begin() + tensors, fits))
      return std::nullopt;
    Applied applied = {*formula};
    for (const Number& scalar : node.scalars) applied.constants.push_back(scalar.value.to_double());
    return applied;
  }

  const Graph& graph_;
  Accesses accesses_;
};

/// Each pair of nodes changes places, so what the pair reads is read, and what it gives is written, where it was
/// before.
void swap_pairs(Graph& graph, const Match& match) {
  const auto replace = [](Operand& operand, const Operand& by) { operand = {by.buffer, by.offset, operand.layout}; };
  Node &activation = graph.nodes[match.activation], &pool = graph.nodes[match.pool];
  const Device device = graph.device_of(pool);
  const Operand pooled = pool.outputs[0], maxima = graph.add_buffer(pooled.layout, device);
  replace(pool.inputs[0], activation.inputs[0]);
  pool.outputs[0] = activation.inputs[0] = maxima;
  activation.outputs[0] = pooled;
  activation.origin.is_rewritten = pool.origin.is_rewritten = true;
  std::swap(activation, pool);
  if (match.mask == kNoNode) return;

  Node &scatter = graph.nodes[match.scatter], &mask = graph.nodes[match.mask];
  const Operand masked = graph.add_buffer(pooled.layout, device);
  mask.inputs[0] = match.mask_reads_result ? pooled : maxima;
  mask.inputs[1] = std::exchange(scatter.inputs[0], masked);
  replace(scatter.outputs[0], mask.outputs[0]);
  mask.outputs[0] = masked;
  scatter.origin.is_rewritten = mask.origin.is_rewritten = true;
  std::swap(scatter, mask);
}

void move_activations(Graph& graph, FunctionRef<bool(const Node& activation, const Node& pool)> is_wanted) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is(prim::max_pool); })) return;
  const Matcher matcher(graph);
  std::vector<Match> matches;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const std::optional<Match> found = matcher.match(id);
    if (found && is_wanted(graph.nodes[found->activation], graph.nodes[id])) matches.push_back(*found);
  }
  for (const Match& match : matches) swap_pairs(graph, match);
}

}  // namespace

void pool_before_activations(Graph& graph) {
  move_activations(graph, [](const Node&, const Node&) { return true; });
}

void pool_before_relu(Graph& graph) {
  move_activations(graph, [](const Node& activation, const Node& pool) {
    return plain_formula(activation) == Formula::relu &&
           activation.outputs[0].layout.sizes == pool.inputs[0].layout.sizes;
  });
}

}  // namespace sorus::graph
