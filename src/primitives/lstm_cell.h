// The pointwise part of an LSTM's step. All operands are contiguous float32.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

/// Inputs: the gates before activation [batch, 4 * size], in the order input, forget, cell, output, and the cell state
/// [batch, size]. Outputs: the new hidden state and the new cell state.
extern const Primitive lstm_cell;
/// Inputs: those of `lstm_cell`, then the gradients of its outputs, each optional. Outputs: its inputs' gradients.
extern const Primitive lstm_cell_backward;

}  // namespace sorus::prim
