// How fusion compares nodes whatever their shapes. Each node counts its elements in the order of its result's memory,
// and a walk gives an operand's address for each count. Reshapes and transposes that do not change that order vanish.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace sorus::graph::fusion {

struct Run {
  int64_t size;
  int64_t stride;

  bool operator==(const Run&) const = default;
};

/// Innermost first, without sizes of one, and merged wherever possible, so that equal walks have equal runs.
using Walk = SmallVector<Run, 3>;

struct Access {
  BufferId buffer = kAbsent;
  DType dtype = DType::Float32;
  int64_t offset = 0;
  Walk walk = {};

  /// Whether both give the same element for every count.
  bool is_same(const Access& other) const;
  /// False only if they certainly share no byte. It tells apart the column chunks of a matrix.
  bool may_overlap(const Access& other) const;
  bool is_broadcast() const;
  /// The operand for a kernel of these sizes, innermost first, which must refine the walk.
  Operand as_operand(IntList sizes) const;
};

/// The dimensions of `layout` by rising stride.
Shape memory_order(const Layout& layout);

/// `strides` belong to `sizes`, and `order` lists their dimensions, innermost first.
Access make_access(const Operand& operand, IntList sizes, IntList strides, IntList order);

/// The access repeated `count` times for each of its own counts: that of a row's total, as seen from the row.
Access repeat_each(const Access& access, int64_t count);

/// The coarsest sizes, innermost first, that split wherever `a` or `b` does. Both must have the same product.
std::optional<Shape> refine(IntList a, IntList b);

Shape sizes_of(const Walk& walk);
/// The walk's stride for each of `sizes`, which must refine it.
Shape strides_for(const Walk& walk, IntList sizes);

}  // namespace sorus::graph::fusion
