#include "primitives/lstm_cell.h"

#include "core/check.h"
#include "primitives/inference.h"

namespace sorus::prim {
namespace {

/// Returns the layout of a state.
Layout check_operands(const Signature& signature) {
  const Layout& state = signature.inputs.at(1);
  SORUS_CHECK(state.dim() == 2, "lstm_cell: expected a state of [batch, size], but got {}", state.sizes);
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    check_packed("lstm_cell", signature.inputs[input], DType::Float32, (input == 0 ? 4 : 1) * state.numel());
  }
  return Layout::contiguous(DType::Float32, state.sizes);
}

void infer_forward(Signature& signature) {
  const Layout state = check_operands(signature);
  infer_outputs("lstm_cell", signature, {state, state});
}

void infer_backward(Signature& signature) {
  const Layout state = check_operands(signature);
  infer_outputs("lstm_cell_backward", signature,
                {Layout::contiguous(DType::Float32, signature.inputs[0].sizes), state});
}

}  // namespace

const Primitive lstm_cell = {"lstm_cell", 0, infer_forward};
const Primitive lstm_cell_backward = {"lstm_cell_backward", 0, infer_backward};

}  // namespace sorus::prim
