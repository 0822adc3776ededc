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

/// Checks the input, and gives the layout of the maxima.
Layout checked_pooling(const Signature& signature) {
  const auto attributes = signature.attributes.as<PooledBatchNormAttributes>();
  const auto& [size, pooling] = attributes;
  const MemoryFormat format = pooling.channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous;
  const Layout& input = signature.inputs[0];
  SORUS_CHECK(attributes.is_allowed() && input.dtype == DType::Float32 && input.is_contiguous(format) &&
                  input.numel() == input.sizes[0] * input.sizes[1] * size[0] * size[1],
              "batch_norm: no kernel pools {} of shape {} and strides {}", input.dtype, input.sizes, input.strides);
  return Layout::contiguous(input.dtype, {input.sizes[0], input.sizes[1], pooling.rows.count, pooling.columns.count},
                            format);
}

void infer_pooled(Signature& signature) {
  const Layout channels = checked_channels(signature, 4), maxima = checked_pooling(signature);
  signature.outputs = {maxima, channels, channels, Layout::absent(), Layout::absent()};
  if (signature.attributes.as<PooledBatchNormAttributes>().pooling.with_indices) {
    signature.outputs[3] = {DType::Int32, maxima.sizes, maxima.strides};
    signature.outputs[4] = maxima;
  }
  infer_epilogue("batch_norm", signature);
}

void infer_pooled_backward(Signature& signature) {
  checked_channels(signature, 5);
  const Layout maxima = checked_pooling(signature);
  SORUS_CHECK(signature.inputs.at(6) == maxima &&
                  signature.inputs.at(7) == (Layout{DType::Int32, maxima.sizes, maxima.strides}),
              "batch_norm: expected a gradient and indices of shape {} and strides {}", maxima.sizes, maxima.strides);
  signature.outputs = {like_input(signature)};
}

}  // namespace

const Primitive batch_norm = {"batch_norm", 0, infer_batch_norm};
const Primitive batch_norm_backward = {"batch_norm_backward", 0, infer_batch_norm_backward};
const Primitive pooled_batch_norm = {"pooled_batch_norm", 0, infer_pooled};
const Primitive pooled_batch_norm_backward = {"pooled_batch_norm_backward", 0, infer_pooled_backward};

}  // namespace sorus::prim
