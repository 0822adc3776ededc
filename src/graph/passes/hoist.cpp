// Constant folding: moves the work that is the same in every call to the prologue.
#include <algorithm>

#include "graph/passes.h"
#include "graph/rewriting.h"

namespace sorus::graph {
namespace {

/// Up to this size a kept value is worth the launch that it saves, however it was made.
constexpr int64_t kAlwaysKeptBytes = 64 << 10;

bool is_steady(const Accesses& accesses, const Node& node) {
  const auto is_kept = [&](const Operand& output) { return !output.present() || accesses.is_steady(output.buffer); };
  return !node.has(kHasEffects) && std::ranges::any_of(node.outputs, &Operand::present) &&
         std::ranges::all_of(node.outputs, is_kept);
}

/// The steady nodes, apart from those that cheaply spread a little data over much memory.
std::vector<bool> worth_keeping(const Graph& graph, const Accesses& accesses) {
  // For each buffer, how many bytes its values stem from.
  std::vector<int64_t> substance;
  substance.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) substance.push_back(buffer.bytes);

  std::vector<bool> is_worth(graph.nodes.size());
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!is_steady(accesses, node)) continue;
    is_worth[id] = true;
    if (!node.has(kElementwise) && std::ranges::any_of(node.inputs, &Operand::present)) continue;
    int64_t sources = 0;
    for (const Operand& input : node.inputs) {
      if (input.present()) sources += std::min(substance[input.buffer], input.end() - input.offset);
    }
    for (const Operand& output : node.outputs) {
      if (!output.present()) continue;
      if (substance[output.buffer] > std::max(sources, kAlwaysKeptBytes)) is_worth[id] = false;
      substance[output.buffer] = std::min(substance[output.buffer], sources);
    }
  }
  return is_worth;
}

}  // namespace

void hoist_steady_work(Graph& graph) {
  const Accesses accesses(graph);
  std::vector<bool> moves = worth_keeping(graph, accesses);
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    if (!moves[id]) continue;
    for (const Operand& input : graph.nodes[id].inputs) {
      const NodeId definition = input.present() ? accesses.definition(input.buffer) : kNoNode;
      if (definition != kNoNode) moves[definition] = true;
    }
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!moves[id]) continue;
    Node& node = graph.nodes[id];
    for (const Operand& output : node.outputs) {
      if (output.present()) graph.buffers[output.buffer].role = Role::Derived;
    }
    node.stream = 0;
    graph.prologue.push_back(std::exchange(node, {}));
  }
  graph.sweep();
}

}  // namespace sorus::graph
