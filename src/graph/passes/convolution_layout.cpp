// Runs convolutions, and the nodes between them, on channels-last images.
//
// One sweep goes through the nodes. A convolution that gains, and a node that reads such a result and works in either
// order, writes to a channels-last twin of its buffer. The buffer itself is filled in only if something needs the old
// order. Nodes that share twins form a region; if a region's conversions cost more than its convolutions gain, the
// sweep is repeated without those.
#include <algorithm>
#include <numeric>

#include "graph/channels_last.h"
#include "graph/convolution_choice.h"
#include "graph/epilogue.h"
#include "graph/passes.h"
#include "graph/rewriting.h"
#include "primitives/batch_norm.h"
#include "primitives/concatenate.h"
#include "primitives/copy.h"
#include "primitives/max_pool.h"
#include "primitives/pointwise.h"
#include "primitives/reduce.h"
#include "primitives/resample.h"

namespace sorus::graph {
namespace {

/// Its inputs and its output may each have any strides, though it is fastest if they agree.
bool keeps_order(const Node& node) {
  return node.is(prim::pointwise) || node.is(prim::copy) || node.is(prim::concatenate);
}

/// Its images must all be dense in one format.
bool takes_either_format(const Node& node) {
  return (node.is(prim::batch_norm) || node.is(prim::batch_norm_backward) || node.is(prim::max_pool) ||
          node.is(prim::max_pool_backward) || node.is(prim::resample)) &&
         node.inputs[0].layout.dim() == 4;
}

void set_channels_last(Node& node) {
  if (node.is(prim::max_pool)) set_attribute(node, &prim::MaxPoolAttributes::channels_last, 1);
  if (node.is(prim::max_pool_backward)) set_attribute(node, &prim::MaxPoolBackwardAttributes::channels_last, 1);
  if (node.is(prim::resample)) {
    set_attribute(node, &prim::ResampleAttributes::format, static_cast<int64_t>(MemoryFormat::ChannelsLast));
  }
  if (is_convolution(node)) set_attribute(node, &prim::ConvolutionAttributes::channels_last, 1);
}

/// Whether reading `input` in the order of `output` goes through memory in order.
bool runs_along(const Layout& input, const Layout& output) {
  if (input.dim() != output.dim()) return false;
  for (int64_t dim = 0; dim < output.dim(); ++dim) {
    if (output.sizes[dim] > 1 && output.strides[dim] == 1) return input.sizes[dim] == 1 || input.strides[dim] <= 1;
  }
  return true;
}

/// Sets of nodes, each with the time that it saves.
class Regions {
 public:
  explicit Regions(size_t nodes) : parents_(nodes), gains_(nodes) { std::iota(parents_.begin(), parents_.end(), 0); }

  double& gain(NodeId node) { return gains_[root(node)]; }

  void join(NodeId older, NodeId newer) {
    const NodeId kept = root(older), merged = root(newer);
    if (kept == merged) return;
    parents_[merged] = kept;
    gains_[kept] += gains_[merged];
  }

 private:
  NodeId root(NodeId node) {
    while (parents_[node] != node) node = parents_[node] = parents_[parents_[node]];
    return node;
  }

  std::vector<NodeId> parents_;
  std::vector<double> gains_;
};

using Choices = std::vector<std::optional<ConvolutionChoice>>;

class Sweep {
 public:
  /// It adds buffers to the graph, and leaves its nodes alone.
  Sweep(Graph& graph, const Accesses& accesses, const Choices& choices)
      : graph_(graph), accesses_(accesses), twins_(graph.buffers.size()), regions_(graph.nodes.size()) {
    for (; id_ < std::ssize(graph.nodes); ++id_) {
      Node node = graph.nodes[id_];
      if (choices[id_]) {
        convolve(node, *choices[id_]);
      } else if (should_follow(node)) {
        follow(node);
      } else if (!pad(node)) {
        keep(node);
      }
    }
  }

  bool is_loss(NodeId id) { return regions_.gain(id) < 0; }
  std::vector<Node> take_nodes() { return std::move(nodes_); }

 private:
  struct Twin {
    Operand original, copy;
    NodeId maker = kNoNode;
    bool is_only_copy = false;  ///< The original has not been filled in.
  };

  void convolve(Node& node, const ConvolutionChoice& choice) {
    regions_.gain(id_) += choice.gain;
    // The panel kernel rearranges what it reads, which is cheaper than a conversion only if it reads each pixel once.
    const bool reads_once = choice.packing == prim::Packing::Panels && node.inputs[1].layout.sizes[2] == 1;
    if (reads_once) {
      read_anywhere(node.inputs[0]);
    } else {
      read_channels_last(node.inputs[0], !choice.packing);
    }
    if (node.is(prim::convolution_weight)) {
      read_channels_last(node.inputs[1], !choice.packing);
      return emit(node, false);
    }
    for (size_t index = 1; index < node.inputs.size(); ++index) restore(node.inputs[index].buffer);
    emit(node, true);
  }

  bool should_follow(const Node& node) const {
    if (keeps_order(node)) {
      const Operand& output = node.outputs[0];
      if (!order_matters(output.layout) || !output.layout.is_contiguous() || !graph_.is_whole(output)) return false;
      // A copy to where the caller looks is itself the conversion.
      if (node.is(prim::copy) && graph_.buffers[output.buffer].role != Role::Private) return false;
    } else if (!takes_either_format(node) || !node.inputs[0].layout.is_contiguous()) {
      return false;
    }
    return std::ranges::any_of(node.inputs, [&](const Operand& input) {
      return is_in_twin(input) && (!keeps_order(node) || input.layout.dim() == node.outputs[0].layout.dim());
    });
  }

  /// Whether the operand can be had as channels-last images.
  bool is_in_twin(const Operand& operand) const {
    const std::optional<Operand> found = find(operand);
    return found && order_matters(found->layout) && found->layout.strides[1] == 1;
  }

  void follow(Node& node) {
    const bool is_dense = takes_either_format(node);
    const int64_t rank = is_dense ? 4 : node.outputs[0].layout.dim();
    for (Operand& input : node.inputs) {
      if (input.layout.dim() == rank && (is_dense || (order_matters(input.layout) && !input.layout.is_expanded()))) {
        read_channels_last(input, is_dense);
      } else if (is_dense) {
        restore(input.buffer);
      } else {
        read_anywhere(input);
      }
    }
    emit(node, true);
  }

  /// Padding copies images into part of a buffer that has just been filled. Both steps can go to a twin.
  bool pad(Node& node) {
    if (!node.is(prim::copy) || !is_in_twin(node.inputs[0])) return false;
    const BufferId buffer = node.outputs[0].buffer;
    const ListView<NodeId> writers = accesses_.writers(buffer);
    if (writers.size() != 2 || writers[1] != id_ || graph_.buffers[buffer].role != Role::Private) return false;
    Node fill = graph_.nodes[writers[0]];
    if (!fill.is(prim::copy) || fill.inputs[0].present() || !fill.scalars[0].is_constant() ||
        !can_have_twin(fill.outputs[0]) || node.inputs[0].buffer == buffer) {
      return false;
    }
    const Operand original = fill.outputs[0];
    const Operand twin = graph_.add_buffer(channels_last(original.layout), graph_.buffers[buffer].device);
    const std::optional<Operand> part = find_in_twin(node.outputs[0], twin);
    if (!part) return false;
    fill.outputs[0] = twin;
    node.outputs[0] = *part;
    read_anywhere(node.inputs[0]);
    nodes_.push_back(std::move(fill));
    nodes_.push_back(std::move(node));
    twins_[buffer] = {original, twin, id_, true};
    return true;
  }

  void keep(Node& node) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      Operand& input = node.inputs[index];
      const std::optional<Operand> found = find(input);
      if (found && takes_from_twin(node, index, found->layout)) {
        read_anywhere(input);
        if (keeps_order(node) && !runs_along(input.layout, node.outputs[0].layout)) charge(id_, input.layout);
      } else {
        restore(input.buffer);
      }
    }
    emit(node, false);
  }

  static bool takes_from_twin(const Node& node, size_t index, const Layout& found) {
    if (node.is(prim::pointwise)) return runs_along(found, node.outputs[0].layout);
    if (node.is(prim::convolution_weight) || keeps_order(node)) return true;
    return index == 0 && (is_convolution(node) || node.is(prim::reduce));
  }

  /// The operand's elements in the twin of its buffer, if that is up to date.
  std::optional<Operand> find(const Operand& operand) const {
    if (!operand.present()) return std::nullopt;
    const Twin& twin = twins_[operand.buffer];
    if (twin.maker == kNoNode || accesses_.is_written_between(operand.buffer, twin.maker, id_)) return std::nullopt;
    return find_in_twin(operand, twin.copy);
  }

  void read_anywhere(Operand& input) {
    if (std::optional<Operand> found = find(input)) {
      regions_.join(twins_[input.buffer].maker, id_);
      input = std::move(*found);
    } else {
      restore(input.buffer);
    }
  }

  void read_channels_last(Operand& input, bool is_dense) {
    const BufferId buffer = input.buffer;
    read_anywhere(input);
    const Layout wanted = channels_last(input.layout);
    if (is_arranged_alike(input.layout, wanted)) {
      input.layout = wanted;
    } else if (is_dense || (input.layout.strides[1] != 1 && input.layout.sizes[1] > 1)) {
      const Operand converted = graph_.add_buffer(wanted, graph_.buffers[buffer].device);
      add_copy(input, converted, id_);
      if (input.buffer == buffer && can_have_twin(input)) twins_[buffer] = {input, converted, id_};
      input = converted;
    }
  }

  bool can_have_twin(const Operand& operand) const {
    return order_matters(operand.layout) && operand.layout.is_contiguous() && graph_.is_whole(operand);
  }

  /// Adds the node, whose inputs are settled. If `is_channels_last`, the images among its outputs become so.
  void emit(Node& node, bool is_channels_last) {
    SmallVector<Twin, 2> made;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      Operand& output = node.outputs[index];
      if (!output.present()) continue;
      if (!graph_.replaces(node, index)) restore(output.buffer);
      twins_[output.buffer] = {};
      if (!is_channels_last || output.layout.dim() < 3) continue;
      const Layout wanted = channels_last(output.layout);
      if (is_arranged_alike(output.layout, wanted)) {
        output.layout = wanted;
      } else {
        made.push_back({output, graph_.add_buffer(wanted, graph_.buffers[output.buffer].device), id_});
        output = made.back().copy;
      }
    }
    if (is_channels_last) set_channels_last(node);
    nodes_.push_back(std::move(node));
    for (Twin& twin : made) {
      const BufferId buffer = twin.original.buffer;
      const bool is_kept = can_have_twin(twin.original);
      twin.is_only_copy = is_kept && graph_.buffers[buffer].role == Role::Private;
      if (!twin.is_only_copy) add_copy(twin.copy, twin.original, id_);
      if (is_kept) twins_[buffer] = std::move(twin);
    }
  }

  /// Brings a buffer, which may be absent, up to date.
  void restore(BufferId buffer) {
    if (buffer == kAbsent) return;
    Twin& twin = twins_[buffer];
    if (std::exchange(twin.is_only_copy, false)) add_copy(twin.copy, twin.original, twin.maker);
  }

  void add_copy(const Operand& from, const Operand& to, NodeId payer) {
    const Node& cause = graph_.nodes[id_];
    nodes_.push_back({.primitive = &prim::copy,
                      .inputs = {from},
                      .outputs = {to},
                      .origin = cause.origin.rewritten(),
                      .stream = cause.stream,
                      .is_recomputation = cause.is_recomputation});
    charge(payer, to.layout);
  }

  void charge(NodeId payer, const Layout& converted) {
    regions_.gain(payer) -= kConversionTime * static_cast<double>(converted.numel());
  }

  Graph& graph_;
  const Accesses& accesses_;
  std::vector<Twin> twins_;  ///< Of the buffers that the graph had at the start.
  Regions regions_;
  std::vector<Node> nodes_;
  NodeId id_ = 0;
};

}  // namespace

void choose_convolution_layouts(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_convolution)) return;
  const Accesses accesses(graph);
  Choices choices;
  for (const Node& node : graph.nodes) choices.push_back(choose_convolution(graph, accesses, node));

  const size_t buffers = graph.buffers.size();
  Sweep trial(graph, accesses, choices);
  bool has_loss = false;
  for (NodeId id = 0; id < std::ssize(choices); ++id) {
    if (!choices[id] || !trial.is_loss(id)) continue;
    choices[id].reset();
    has_loss = true;
  }
  if (has_loss) graph.buffers.resize(buffers);
  graph.nodes = has_loss ? Sweep(graph, accesses, choices).take_nodes() : trial.take_nodes();
}

}  // namespace sorus::graph
