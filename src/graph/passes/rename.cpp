// Gives each whole write a buffer of its own, so that in-place code becomes plain values.
#include <numeric>

#include "graph/passes.h"
#include "graph/rewriting.h"

namespace sorus::graph {

void rename_buffers(Graph& graph) {
  std::vector<NodeId> last_replacement(graph.buffers.size(), kNoNode);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const BufferId buffer = node.outputs[index].buffer;
      if (buffer == kAbsent || !graph.replaces(node, index)) continue;
      const Role role = graph.buffers[buffer].role;
      if (role == Role::Private || role == Role::Result) last_replacement[buffer] = id;
    }
  }

  // The last version keeps the buffer, as that of a result must. An earlier one gets a buffer when it is first used.
  std::vector<BufferId> current(graph.buffers.size());
  std::iota(current.begin(), current.end(), 0);
  for (size_t buffer = 0; buffer < current.size(); ++buffer) {
    if (last_replacement[buffer] != kNoNode) current[buffer] = kAbsent;
  }
  const auto rename = [&](Operand& operand) {
    if (!operand.present()) return;
    if (current[operand.buffer] == kAbsent) {
      current[operand.buffer] = static_cast<BufferId>(graph.buffers.size());
      const Buffer& original = graph.buffers[operand.buffer];
      graph.buffers.push_back({.bytes = original.bytes, .device = original.device});
    }
    operand.buffer = current[operand.buffer];
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    for (Operand& input : node.inputs) rename(input);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const BufferId buffer = node.outputs[index].buffer;
      if (buffer != kAbsent && id <= last_replacement[buffer] && graph.replaces(node, index)) {
        current[buffer] = id == last_replacement[buffer] ? buffer : kAbsent;
      }
      rename(node.outputs[index]);
    }
  }
}

}  // namespace sorus::graph
