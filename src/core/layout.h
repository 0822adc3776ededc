// Sizes and strides: all that inference and kernel selection know about a tensor.
#pragma once

#include <cstdint>

#include "sorus/dtype.h"
#include "sorus/shape.h"

namespace sorus {

using detail::SmallVector;

struct Layout {
  DType dtype = DType::Float32;
  Shape sizes = {};
  Shape strides = {};   ///< In elements; never negative.
  bool present = true;  ///< False for an optional operand that was left out.

  static Layout absent() { return {.present = false}; }
  static Layout contiguous(DType dtype, IntList sizes, MemoryFormat format = MemoryFormat::Contiguous);
  /// Without gaps, with the dimensions in the same order in memory as `model`'s: PyTorch's `preserve_format`.
  static Layout like(const Layout& model, DType dtype);

  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const;
  /// The elements from the first to the last, gaps included.
  int64_t span() const;
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  /// Whether the elements fill their span exactly once, in some order.
  bool is_dense() const;
  /// Whether a stride of zero makes elements share an address, as after `expand`.
  bool is_expanded() const;
  /// The format whose order the strides follow, as PyTorch judges it for convolution and pooling.
  MemoryFormat suggest_memory_format() const;

  bool operator==(const Layout&) const = default;
};

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// The product of `sizes`. Throws, naming `op`, on a negative size, too many dimensions or an overflow.
int64_t checked_numel(const char* op, IntList sizes);
/// Throw, naming `op`, on overflow.
int64_t checked_add(const char* op, int64_t a, int64_t b);
int64_t checked_mul(const char* op, int64_t a, int64_t b);

Shape contiguous_strides(IntList sizes, MemoryFormat format = MemoryFormat::Contiguous);

/// `dim` in [0, rank), counting a negative one from the end; else `IndexError`. A 0-d tensor takes 0 and -1.
int64_t wrap_dim(const char* op, int64_t dim, int64_t rank);
/// The same for several, in the order given. A repeated dimension throws.
Shape wrap_dims(const char* op, IntList dims, int64_t rank);

Shape broadcast_sizes(const char* op, IntList a, IntList b);
bool is_broadcastable_to(IntList sizes, IntList target);
/// The strides with which `layout` reads as a tensor of sizes `target`: zero where it is broadcast.
Shape broadcast_strides(const Layout& layout, IntList target);

}  // namespace sorus
