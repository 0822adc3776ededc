#include "primitives/ctc.h"

#include "core/check.h"
#include "primitives/inference.h"

namespace sorus::prim {
namespace {

void infer_ctc_loss(Signature& signature) {
  const auto attributes = signature.attributes.as<CtcAttributes>();
  const Layout &input = signature.inputs.at(0), &targets = signature.inputs.at(1);
  SORUS_CHECK(input.dim() == 3 && input.numel() > 0 && input.is_contiguous(),
              "ctc_loss: log_probs must be (time, batch, classes) or (time, classes), and not empty, but have shape {}",
              input.sizes);
  SORUS_CHECK_AS(NotImplementedError, is_floating_point(input.dtype), "ctc_loss: not implemented for {}", input.dtype);
  const int64_t batch = input.sizes[1];
  SORUS_CHECK(attributes.blank >= 0 && attributes.blank < input.sizes[2], "ctc_loss: blank {} is not among {} classes",
              attributes.blank, input.sizes[2]);
  SORUS_CHECK(targets.dim() == 1 || (targets.dim() == 2 && targets.sizes[0] == batch),
              "ctc_loss: the targets must be a vector or have {} rows, but have shape {}", batch, targets.sizes);
  check_packed("ctc_loss", targets, DType::Int64, targets.numel());
  for (const size_t lengths : {2, 3}) check_packed("ctc_loss", signature.inputs.at(lengths), DType::Int64, batch);
  infer_outputs("ctc_loss", signature,
                {Layout::contiguous(input.dtype, {batch}),
                 attributes.with_gradient ? Layout::contiguous(input.dtype, input.sizes) : Layout::absent()});
}

}  // namespace

const Primitive ctc_loss = {"ctc_loss", kChecksValues, infer_ctc_loss};

}  // namespace sorus::prim
