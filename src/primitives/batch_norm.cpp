#include "primitives/batch_norm.h"

#include "core/check.h"
#include "core/element.h"
#include "primitives/epilogue.h"

namespace sorus::prim {
namespace {

/// Checks the input and the `count` operands after it, and gives the layout of those.
Layout checked_channels(const Signature& signature, size_t count) {
  const Layout& input = signature.inputs.at(0);
  SORUS_CHECK(input.dim() >= 2 && input.numel() > 0 && compute_dtype(input.dtype) == DType::Float32 &&
                  (input.is_contiguous() || input.is_contiguous(input.suggest_memory_format())),
              "batch_norm: no kernel for {} of shape {} and strides {}", input.dtype, input.sizes, input.strides);
  const Layout channels = Layout::contiguous(DType::Float32, {input.sizes[1]});
  for (size_t i = 1; i <= count; ++i) {
    const Layout& operand = signature.inputs.at(i);
    SORUS_CHECK(!operand.present ||
                    (operand.dtype == channels.dtype && operand.sizes == channels.sizes && operand.is_contiguous()),
                "batch_norm: expected contiguous float32 of shape {}, but got {} of shape {}", channels.sizes,
                operand.dtype, operand.sizes);
  }
  return channels;
}

Layout like_input(const Signature& signature) {
  const Layout& input = signature.inputs[0];
  return Layout::contiguous(input.dtype, input.sizes,
                            input.is_contiguous() ? MemoryFormat::Contiguous : input.suggest_memory_format());
}

void infer_batch_norm(Signature& signature) {
  const Layout channels = checked_channels(signature, 4);
  signature.outputs = {like_input(signature), channels, channels};
  infer_epilogue("batch_norm", signature);
}

void infer_batch_norm_backward(Signature& signature) {
  const auto attributes = signature.attributes.as<BatchNormBackwardAttributes>();
  const Layout channels = checked_channels(signature, 3);
  SORUS_CHECK(signature.inputs.at(4).sizes == signature.inputs[0].sizes,
              "batch_norm: the gradient has shape {}, but the input {}", signature.inputs[4].sizes,
              signature.inputs[0].sizes);
  const Layout parameter = attributes.parameter_grads ? channels : Layout::absent();
  signature.outputs = {attributes.input_grad ? like_input(signature) : Layout::absent(), parameter, parameter};
}

}  // namespace

const Primitive batch_norm = {"batch_norm", 0, infer_batch_norm};
const Primitive batch_norm_backward = {"batch_norm_backward", 0, infer_batch_norm_backward};

}  // namespace sorus::prim
