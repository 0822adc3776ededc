#include "graph/epilogue.h"

#include <algorithm>
#include <numeric>

#include "primitives/epilogue.h"

namespace sorus::graph {
namespace {

using prim::Epilogue;

class Chain {
 public:
  Chain(Graph& graph, const Accesses& accesses, NodeId id)
      : graph_(graph),
        accesses_(accesses),
        fused_(graph.nodes[id]),
        members_(1, id),
        stays_(fused_.outputs.size() > 1) {
    if (const auto* begun = dynamic_cast<const Epilogue*>(fused_.program.get())) epilogue_ = *begun;
  }

  /// Takes in the first reader of the value so far, if that is possible.
  bool extend() {
    const Operand value = fused_.outputs[0];
    const ListView<NodeId> readers = accesses_.readers(value.buffer);
    if (accesses_.definition(value.buffer) != members_.back() || readers.empty()) return false;
    const NodeId next = readers[0];
    const bool keeps = readers.size() > 1;
    if ((keeps && (stays_ || epilogue_.kept)) || next >= kept_reader_ || !is_step(graph_.nodes[next], value.buffer))
      return false;
    if (stays_ ? !can_advance(next, value.buffer) : !can_end_at(next)) return false;
    if (keeps) {
      epilogue_.kept = epilogue_.steps.size();
      fused_.outputs.push_back(value);
      kept_reader_ = readers[1];
    }
    add_step(graph_.nodes[next], value.buffer);
    members_.push_back(next);
    return epilogue_.steps.size() < Epilogue::kMaxSteps;
  }

  NodeId commit() {
    const NodeId place = stays_ ? members_[0] : members_.back();
    if (members_.size() > 1) {
      for (const NodeId id : members_) graph_.nodes[id].primitive = nullptr;
      fused_.program = std::make_shared<Epilogue>(std::move(epilogue_));
      graph_.nodes[place] = std::move(fused_);
    }
    return place;
  }

 private:
  bool is_step(const Node& node, BufferId value) const {
    if (!node.is(prim::pointwise) || node.stream != fused_.stream) return false;
    const auto [formula, common] = node.attributes.as<prim::PointwiseAttributes>();
    const Layout& result = node.outputs[0].layout;
    if (!suits_epilogue(formula) || common != DType::Float32 || result.dtype != DType::Float32) return false;
    return std::ranges::all_of(node.inputs, [&](const Operand& input) {
      if (!input.present()) return true;
      if (input.layout.dtype != DType::Float32) return false;
      if (input.buffer == value) return graph_.is_whole(input) && is_arranged_alike(input.layout, result);
      return in_memory_order(input, result).layout.strides.back() <= 1;
    });
  }

  /// The output holds partial sums early on, so it cannot be one of the inputs, even of the last step.
  bool can_end_at(NodeId last) const {
    const Node& node = graph_.nodes[last];
    const auto is_overwritten = [&](const Operand& input) { return may_overlap(input, node.outputs[0]); };
    return std::ranges::none_of(fused_.inputs, is_overwritten) && std::ranges::none_of(node.inputs, is_overwritten) &&
           std::ranges::all_of(members_, [&](NodeId id) { return can_delay(graph_, accesses_, id, last); });
  }

  /// Whether the step gives the same in the place of the first node, and nothing sees that it came early.
  bool can_advance(NodeId step, BufferId value) const {
    const Node& node = graph_.nodes[step];
    const auto is_ready = [&](const Operand& input) {
      return !input.present() || input.buffer == value ||
             !accesses_.is_written_between(input.buffer, members_[0] - 1, step);
    };
    return accesses_.definition(node.outputs[0].buffer) == step && std::ranges::all_of(node.inputs, is_ready) &&
           std::ranges::all_of(node.scalars, &Number::is_constant);
  }

  void add_step(const Node& node, BufferId value) {
    const Operand& output = node.outputs[0];
    Epilogue::Step step = {node.attributes.as<prim::PointwiseAttributes>().formula, {}, node.origin, output.layout};
    size_t scalar = 0;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Operand& input = node.inputs[index];
      if (!input.present()) {
        step.sources[index] = {Epilogue::Source::kScalar, static_cast<uint32_t>(fused_.scalars.size())};
        fused_.scalars.push_back(node.scalars[scalar++]);
      } else if (input.buffer != value) {
        step.sources[index] = {Epilogue::Source::kInput, static_cast<uint32_t>(fused_.inputs.size())};
        fused_.inputs.push_back(in_memory_order(input, output.layout));
      }
    }
    epilogue_.steps.push_back(step);
    fused_.outputs[0].buffer = output.buffer;
    fused_.outputs[0].offset = output.offset;
  }

  Graph& graph_;
  const Accesses& accesses_;
  Node fused_;
  Epilogue epilogue_;
  SmallVector<NodeId, 4> members_;
  /// A node with further outputs cannot wait for the steps, so they come to it.
  bool stays_;
  /// The first node outside the chain that reads the kept value, which the chain must end before.
  NodeId kept_reader_ = std::numeric_limits<NodeId>::max();
};

}  // namespace

NodeId attach_epilogue(Graph& graph, const Accesses& accesses, NodeId id) {
  const Operand& result = graph.nodes[id].outputs[0];
  if (result.layout.dtype != DType::Float32 || result.layout.numel() == 0 || accesses.is_steady(result.buffer) ||
      graph.buffers[result.buffer].device != kCpu) {
    return id;
  }
  Chain chain(graph, accesses, id);
  while (chain.extend()) {
  }
  return chain.commit();
}

bool can_delay(const Graph& graph, const Accesses& accesses, NodeId id, NodeId place) {
  const Node& node = graph.nodes[id];
  // A node with effects may change a variable, and there is no cheap way to rule one out in between.
  if (node.may_fail || (place > id + 1 && !std::ranges::all_of(node.scalars, &Number::is_constant))) return false;
  return std::ranges::none_of(node.inputs, [&](const Operand& input) {
    return input.present() && accesses.is_written_between(input.buffer, id, place);
  });
}

Operand in_memory_order(const Operand& input, const Layout& result) {
  const Shape strides = broadcast_strides(input.layout, result.sizes);
  Shape order(result.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return result.strides[a] > result.strides[b]; });
  Layout layout = {.dtype = input.layout.dtype};
  for (const int64_t dim : order) {
    const int64_t size = result.sizes[dim];
    if (size == 1) continue;
    if (layout.dim() > 0 && layout.strides.back() == size * strides[dim]) {
      layout.sizes.back() *= size;
      layout.strides.back() = strides[dim];
    } else {
      layout.sizes.push_back(size);
      layout.strides.push_back(strides[dim]);
    }
  }
  if (layout.dim() == 0) layout = Layout::contiguous(layout.dtype, Shape(1, 1));
  return {input.buffer, input.offset, layout};
}

bool is_arranged_alike(const Layout& a, const Layout& b) {
  if (a.sizes != b.sizes) return false;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.sizes[dim] > 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return true;
}

bool has_same_order(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype &&
         (is_arranged_alike(a, b) || (a.numel() == b.numel() && a.is_contiguous() && b.is_contiguous()));
}

}  // namespace sorus::graph
