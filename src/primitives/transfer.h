// Copies between a swapped buffer and memory. They have no kernels: only plans use them, and the runner does the work.
// The operands are runs of bytes of one length.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// From the swapped input to the output.
extern const Primitive swap_in;
/// From the input to the swapped output.
extern const Primitive swap_out;
/// Takes the output of a `swap_out` on another stream, and does nothing. After it, that call's input may be reused.
extern const Primitive swap_wait;

inline bool is_transfer(const Primitive& primitive) {
  return &primitive == &swap_in || &primitive == &swap_out || &primitive == &swap_wait;
}

}  // namespace sorus::prim
