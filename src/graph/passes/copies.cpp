// Removes copies: either their readers read the source, or the source's producers write to the target.
#include <algorithm>

#include "graph/buffer_merger.h"
#include "graph/passes.h"
#include "graph/places.h"
#include "graph/rewriting.h"

namespace sorus::graph {
namespace {

/// A buffer may be kept alive for a part that is this much smaller.
constexpr int64_t kSpareBytes = 64 << 10;

/// Whether the copy lets a much larger buffer die.
bool releases_memory(const Graph& graph, const Accesses& accesses, BufferId source, BufferId target) {
  const Buffer& buffer = graph.buffers[source];
  if (buffer.role != Role::Private || buffer.bytes <= 2 * graph.buffers[target].bytes + kSpareBytes) return false;
  const ListView<NodeId> readers = accesses.readers(target);
  return !readers.empty() && accesses.readers(source).back() < readers.back();
}

/// Either all readers change or none, since a copy that stays is the better thing to read.
bool forward_to_readers(Graph& graph, const Accesses& accesses, NodeId id) {
  const Node& copy = graph.nodes[id];
  const Operand& source = copy.inputs[0];
  const Operand& target = copy.outputs[0];
  if (accesses.definition(target.buffer) != id || releases_memory(graph, accesses, source.buffer, target.buffer)) {
    return false;
  }
  const ListView<NodeId> readers = accesses.readers(target.buffer);
  const Relocation relocation(target, source);
  const auto can_change = [&](NodeId reader) {
    const Node& node = graph.nodes[reader];
    return node.stream == copy.stream && !accesses.is_written_between(source.buffer, id, reader) &&
           relocation.suits(node, readers.size() == 1);
  };
  if (!std::ranges::all_of(readers, can_change)) return false;
  for (const NodeId reader : readers) relocation.apply(graph.nodes[reader]);
  return true;
}

bool does_nothing(const Node& copy) {
  return have_same_places(broadcast_to(copy.inputs[0], copy.outputs[0].layout.sizes), copy.outputs[0]);
}

/// In program order, a copy's target gains no readers before its turn, and no buffer gains a writer.
void forward_reads(Graph& graph) {
  const Accesses accesses(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    if (is_plain_copy(graph, node) && (does_nothing(node) || forward_to_readers(graph, accesses, id))) {
      node.primitive = nullptr;
    }
  }
  graph.sweep();
}

/// Whether the copy is all that remains of its source once steady work has moved to the prologue.
bool spares_work(const Graph& graph, const Accesses& accesses, const Node& copy) {
  const BufferId source = copy.inputs[0].buffer;
  const NodeId definition = accesses.definition(source);
  return accesses.is_steady(source) && !accesses.is_steady(copy.outputs[0].buffer) && definition != kNoNode &&
         !graph.nodes[definition].is(prim::copy);
}

void write_to_targets(Graph& graph) {
  const Accesses accesses(graph);
  BufferMerger merger(graph);
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    Node& node = graph.nodes[id];
    if (!is_plain_copy(graph, node) || spares_work(graph, accesses, node)) continue;
    if (!does_nothing(node)) {
      if (!merger.can_merge(node.inputs[0], node.outputs[0], id, false)) continue;
      merger.merge(node.inputs[0], node.outputs[0], id);
    }
    node.primitive = nullptr;
  }
  graph.sweep();
}

}  // namespace

void remove_copies(Graph& graph) {
  const auto has_copies = [&] { return std::ranges::any_of(graph.nodes, is_copy); };
  if (has_copies()) forward_reads(graph);
  if (has_copies()) write_to_targets(graph);
}

}  // namespace sorus::graph
