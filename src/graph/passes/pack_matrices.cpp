// Packs the right operand of a product in a node of its own, where that is done once for many products: a steady weight
// for all calls, the weight of an unrolled loop for all its steps, or a tied weight for forward and backward.
#include <algorithm>
#include <unordered_map>

#include "graph/passes.h"
#include "graph/rewriting.h"
#include "primitives/matmul.h"

namespace sorus::graph {
namespace {

/// With fewer rows a product is bound by reading the matrix, which is no faster packed. With more, packing anew costs
/// next to nothing. In both cases a second copy is not worth its memory.
constexpr int64_t kLeastRows = 9;
constexpr int64_t kMostRows = 1024;
/// For a matrix that must be packed in every call: the products that repay it, and the room for all such copies.
constexpr int64_t kMostRepeatedRows = 256;
constexpr size_t kLeastRepeats = 4;
constexpr int64_t kRepeatedBytes = 32 << 20;
/// Two products repay it if each would spend the largest share on packing: with row-major operands, a matrix beyond L2,
/// and just too many rows to read it where it lies.
constexpr int64_t kLeastPairedRows = 33, kMostPairedRows = 64, kLeastPairedElements = (128 << 10) + 1;

/// Products on one stream that read the same values as their right operand.
using Group = std::vector<NodeId>;

int64_t rows_of(const Node& product) { return product.outputs[0].layout.numel() / product.inputs[1].layout.sizes[1]; }

bool may_gain(const Graph& graph, const Accesses& accesses, const Node& node) {
  if (!node.is(prim::matmul) || graph.device_of(node) != kCpu || accesses.is_steady(node.outputs[0].buffer))
    return false;
  const Layout& b = node.inputs[1].layout;
  if (b.dim() != 2 || b.dtype != DType::Float32 || b.is_expanded() || b.sizes[0] == 0) return false;
  if (b.sizes[1] < prim::kPackedColumnUnit / 2) return false;
  const int64_t rows = rows_of(node);
  return rows >= kLeastRows && rows <= (accesses.is_steady(node.inputs[1].buffer) ? kMostRows : kMostRepeatedRows);
}

std::vector<Group> find_groups(const Graph& graph, const Accesses& accesses) {
  std::vector<Group> groups;
  // By buffer and offset, the latest group for each layout and stream.
  std::unordered_map<uint64_t, std::vector<size_t>> latest;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!may_gain(graph, accesses, node)) continue;
    const Operand& b = node.inputs[1];
    std::vector<size_t>& known = latest[b.offset * graph.buffers.size() + b.buffer];
    auto match = std::ranges::find_if(known, [&](size_t group) {
      const Node& first = graph.nodes[groups[group][0]];
      return first.inputs[1] == b && first.stream == node.stream;
    });
    const bool is_new = match == known.end();
    if (is_new) match = known.insert(match, 0);
    if (is_new || accesses.is_written_between(b.buffer, groups[*match][0], id)) {
      *match = groups.size();
      groups.emplace_back();
    }
    groups[*match].push_back(id);
  }
  return groups;
}

/// For a matrix that must be packed in every call.
bool repays(const Graph& graph, const Group& group) {
  const auto packs_itself = [&](NodeId id) {
    const Node& node = graph.nodes[id];
    const Layout& b = node.inputs[1].layout;
    return node.inputs[0].layout.strides.back() == 1 && b.strides[1] == 1 && b.numel() >= kLeastPairedElements &&
           rows_of(node) >= kLeastPairedRows && rows_of(node) <= kMostPairedRows &&
           !node.attributes.as<prim::MatmulAttributes>().saves_memory;
  };
  return group.size() >= kLeastRepeats || std::ranges::count_if(group, packs_itself) >= 2;
}

/// Makes the products read a packed matrix, and returns the node that packs it.
Node pack(Graph& graph, const Group& group) {
  const Node& first = graph.nodes[group[0]];
  Node packing = {.primitive = &prim::pack_matrix,
                  .inputs = {first.inputs[1]},
                  .origin = first.origin.rewritten(),
                  .stream = first.stream};
  graph.add_outputs(packing, graph.device_of(first));
  for (const NodeId id : group) {
    Node& node = graph.nodes[id];
    node.primitive = &prim::packed_matmul;
    node.attributes = prim::PackedMatmulAttributes{.columns = node.inputs[1].layout.sizes[1],
                                                   .scaled = node.attributes.as<prim::MatmulAttributes>().scaled};
    node.inputs[1] = packing.outputs[0];
  }
  return packing;
}

}  // namespace

void pack_matrices(Graph& graph) {
  const Accesses accesses(graph);
  Insertions insertions;
  int64_t room = kRepeatedBytes;
  for (const Group& group : find_groups(graph, accesses)) {
    const Operand& b = graph.nodes[group[0]].inputs[1];
    if (!accesses.is_steady(b.buffer)) {
      const int64_t bytes = b.layout.numel() * element_size(b.layout.dtype);
      if (!repays(graph, group) || bytes > room) continue;
      room -= bytes;
    }
    insertions.add_before(group[0], pack(graph, group));
  }
  insertions.apply(graph);
}

}  // namespace sorus::graph
