// Lets an elementwise node write over an input that nobody needs afterwards, which saves memory and stays in the cache.
// It runs last, since its buffers are no longer plain values.
#include <algorithm>
#include <numeric>

#include "graph/passes.h"
#include "graph/places.h"
#include "graph/rewriting.h"

namespace sorus::graph {
namespace {

/// Whether `output`, moved to `buffer`, lies element on element over all that the node reads there.
bool fits_over(const Graph& graph, const Node& node, Operand output, BufferId buffer) {
  if (graph.buffers[buffer].role != Role::Private || graph.buffers[buffer].device != graph.device_of(node))
    return false;
  output.buffer = buffer;
  const auto is_apart = [&](const Operand& operand) { return operand.buffer != buffer; };
  const auto is_safe = [&](const Operand& input) { return is_apart(input) || have_same_places(input, output); };
  return graph.is_whole(output) && std::ranges::all_of(node.inputs, is_safe) &&
         std::ranges::all_of(node.outputs, is_apart);
}

}  // namespace

void reuse_in_place(Graph& graph) {
  std::vector<NodeId> first_use(graph.buffers.size(), kNoNode);
  std::vector<NodeId> last_use(graph.buffers.size(), kNoNode);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for_each_operand(graph.nodes[id], [&](const Operand& operand) {
      if (std::exchange(last_use[operand.buffer], id) == kNoNode) first_use[operand.buffer] = id;
    });
  }

  std::vector<BufferId> home(graph.buffers.size());
  std::iota(home.begin(), home.end(), 0);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    for_each_operand(node, [&](Operand& operand) { operand.buffer = home[operand.buffer]; });
    if (!node.has(kElementwise)) continue;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      Operand& output = node.outputs[index];
      if (!output.present() || graph.buffers[output.buffer].role != Role::Private || first_use[output.buffer] != id ||
          !graph.replaces(node, index)) {
        continue;
      }
      const auto input = std::ranges::find_if(node.inputs, [&](const Operand& candidate) {
        return candidate.present() && last_use[candidate.buffer] == id &&
               fits_over(graph, node, output, candidate.buffer);
      });
      if (input == node.inputs.end()) continue;
      last_use[input->buffer] = last_use[output.buffer];
      home[output.buffer] = input->buffer;
      output.buffer = input->buffer;
    }
    if (is_copy(node) && have_same_places(node.inputs[0], node.outputs[0])) node.primitive = nullptr;
  }
  graph.sweep();
  check_pass(graph, "in place");
}

}  // namespace sorus::graph
