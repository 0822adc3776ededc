#include "primitives/sequence.h"

#include "core/check.h"

namespace sorus::prim {
namespace {

void infer_sequence(Signature& signature) {
  for (const Layout& input : signature.inputs) {
    SORUS_CHECK(!input.present || input.dim() == 0, "sequence: the start and the end must be 0-d, not of shape {}",
                input.sizes);
  }
  SORUS_CHECK(signature.inputs.size() == 2 && signature.outputs.at(0).dim() == 1,
              "sequence: expected two inputs and a 1-d output");
}

}  // namespace

const Primitive sequence = {"sequence", 0, infer_sequence};

}  // namespace sorus::prim
