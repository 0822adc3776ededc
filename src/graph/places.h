// Where the elements of operands lie, and how a node can find them somewhere else.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace sorus::graph {

/// The operand as a tensor of these sizes, with a stride of zero where it is broadcast.
Operand broadcast_to(const Operand& operand, IntList sizes);

/// Whether each index names the same bytes in both.
bool have_same_places(const Operand& a, const Operand& b);

/// Sharper than `may_overlap`: it also tells apart slices that interleave, such as two ranges of columns.
bool may_share_elements(const Operand& a, const Operand& b);

/// Takes each element of one operand to the element of another that has the same index.
class Relocation {
 public:
  /// A node with more inputs is left alone, since going through them all for each would take quadratic time.
  static constexpr size_t kMostInputs = 1024;

  /// `to` is broadcast to the sizes of `from`.
  Relocation(const Operand& from, const Operand& to);

  /// Where the elements of `operand` go. Nothing if they are not all among those of `from`, or if no strides describe
  /// their new places.
  std::optional<Operand> operator()(const Operand& operand) const;

  /// Whether the node stays valid, and about as fast, once its operands in the buffer of `from` have moved. With
  /// `may_transpose` it may take over the cost of reordering the elements.
  bool suits(const Node& node, bool may_transpose) const;
  /// Moves those operands. The relocation must suit the node.
  void apply(Node& node) const;

 private:
  struct Axis {
    int64_t size;
    int64_t from_stride;
    int64_t to_stride;
  };

  /// A distance in `from` as one in `to`. It adds `count` times the steps along each axis to `reach`.
  std::optional<int64_t> translate(int64_t distance, int64_t count, Shape& reach) const;

  Operand from_;
  Operand to_;
  SmallVector<Axis, 6> axes_;  ///< From the outermost in `from`.
  bool is_defined_;
};

}  // namespace sorus::graph
