#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct MatmulAttributes {
  /// Whether the call has the scalars alpha and beta. Without them both are 1.
  bool scaled;
};

/// `alpha * a @ b + beta * addend`, with `matmul`'s rules for vectors and batches.
/// Inputs: a, b, and an optional addend that broadcasts to the result, all of one dtype. The output is contiguous.
extern const Primitive matmul;

/// The sizes of `a @ b`. Throws, naming `op`, unless the operands suit `matmul`.
Shape matmul_sizes(const char* op, const Layout& a, const Layout& b, const Layout& addend);

}  // namespace sorus::prim
