#include "primitives/transfer.h"

#include "core/check.h"

namespace sorus::prim {
namespace {

void infer_transfer(Signature& signature) {
  const Layout& source = signature.inputs.at(0);
  SORUS_CHECK(source.dtype == DType::UInt8 && source.is_contiguous() &&
                  (signature.outputs.empty() || signature.outputs[0] == source),
              "swap: the operands must be runs of bytes of one length");
}

}  // namespace

const Primitive swap_in = {"swap_in", 0, infer_transfer};
const Primitive swap_out = {"swap_out", 0, infer_transfer};
const Primitive swap_wait = {"swap_wait", 0, infer_transfer};

}  // namespace sorus::prim
