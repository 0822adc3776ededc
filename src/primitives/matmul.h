#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct MatmulAttributes {
  /// Whether the call has the scalars alpha and beta. Without them both are 1.
  bool scaled;
  /// Whether a small gain in speed is no reason to keep a packed copy of a whole operand.
  bool saves_memory = false;
};

/// `alpha * a @ b + beta * addend`, with `matmul`'s rules for vectors and batches.
/// Inputs: a, b, and an optional addend that broadcasts to the result, all of one dtype. The output is contiguous.
/// It may have an `Epilogue`.
extern const Primitive matmul;

/// Floating-point `matmul` whose addend is its own output. Input 2 is absent.
extern const Primitive matmul_accumulate;

/// A packed matrix has room for a multiple of this many columns.
inline constexpr int64_t kPackedColumnUnit = 64;

/// Copies a float32 matrix into the order in which the back end reads the right operand of a product, whatever the rows
/// of the left one. The output has the sizes of the matrix, with the columns rounded up, but not its arrangement.
extern const Primitive pack_matrix;

struct PackedMatmulAttributes {
  int64_t columns;
  int64_t scaled;
};

/// `matmul` whose `b` is the output of `pack_matrix`.
extern const Primitive packed_matmul;

/// The sizes of `a @ b`. Throws, naming `op`, unless the operands suit `matmul`.
Shape matmul_sizes(const char* op, const Layout& a, const Layout& b, const Layout& addend);

/// The inference of a product whose right operand stands for the matrix `b`.
void infer_product(Signature& signature, const Layout& b);

}  // namespace sorus::prim
