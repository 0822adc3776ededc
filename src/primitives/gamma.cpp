#include "primitives/gamma.h"

#include "primitives/inference.h"

namespace sorus::prim {
namespace {

void infer(const char* op, Signature& signature) {
  const Layout& first = signature.inputs.at(0);
  for (const Layout& input : signature.inputs) check_packed(op, input, DType::Float64, first.numel());
  infer_outputs(op, signature, {Layout::contiguous(DType::Float64, first.sizes)});
}

}  // namespace

const Primitive incomplete_gamma = {"incomplete_gamma", 0, [](Signature& s) { infer("igamma", s); }};
const Primitive random_gamma = {"random_gamma", kRandom | kChecksValues, [](Signature& s) { infer("gamma", s); }};
const Primitive random_binomial = {"random_binomial", kRandom | kChecksValues,
                                   [](Signature& s) { infer("binomial", s); }};

}  // namespace sorus::prim
