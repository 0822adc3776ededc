#include "primitives/convolution.h"

#include "core/check.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

/// Checks what the three primitives have in common.
ConvolutionAttributes checked_attributes(const Signature& signature) {
  const auto attributes = signature.attributes.as<ConvolutionAttributes>();
  const Layout& first = signature.inputs.at(0);
  const Layout& second = signature.inputs.at(1);
  SORUS_CHECK(first.dim() == 4 && second.dim() == 4 && attributes.groups > 0,
              "convolution: expected two 4-d operands and at least one group, but got {}, {} and {} groups",
              first.sizes, second.sizes, attributes.groups);
  for (const Layout& input : signature.inputs) {
    SORUS_CHECK(!input.present || input.dtype == first.dtype,
                "convolution: the input, weight and bias must have one dtype, but got {} and {}", first.dtype,
                input.dtype);
  }
  SORUS_CHECK_AS(NotImplementedError, first.dtype != DType::Bool, "convolution: not implemented for bool");
  return attributes;
}

void set_result(Signature& signature, const ConvolutionAttributes& attributes, int64_t first, int64_t second) {
  const Shape sizes = {first, second, attributes.size[0], attributes.size[1]};
  checked_numel("convolution", sizes);
  const MemoryFormat format = attributes.channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous;
  signature.outputs = {Layout::contiguous(signature.inputs[0].dtype, sizes, format)};
}

template <bool kTransposed>
void infer_image(Signature& signature) {
  const ConvolutionAttributes attributes = checked_attributes(signature);
  const Shape& input = signature.inputs[0].sizes;
  const Shape& weight = signature.inputs[1].sizes;
  const Layout& bias = signature.inputs.at(2);
  SORUS_CHECK(weight[0] % attributes.groups == 0,
              "convolution: the first size of the weight {} must be divisible by groups={}", weight, attributes.groups);
  const int64_t grouped = checked_mul("convolution", weight[1], attributes.groups);
  const int64_t inputs = kTransposed ? weight[0] : grouped;
  const int64_t outputs = kTransposed ? grouped : weight[0];
  SORUS_CHECK(input[1] == inputs,
              "convolution: with groups={} and a weight of shape {}, the input {} must have {} channels, not {}",
              attributes.groups, weight, input, inputs, input[1]);
  SORUS_CHECK(!bias.present || (bias.dim() == 1 && bias.sizes[0] == outputs && bias.is_contiguous()),
              "convolution: with a weight of shape {}, the bias must have shape [{}], not {}", weight, outputs,
              bias.sizes);
  set_result(signature, attributes, input[0], outputs);
}

void infer_weight(Signature& signature) {
  const ConvolutionAttributes attributes = checked_attributes(signature);
  const Shape& input = signature.inputs[0].sizes;
  const Shape& grad = signature.inputs[1].sizes;
  SORUS_CHECK(input[0] == grad[0] && input[1] % attributes.groups == 0 && grad[1] % attributes.groups == 0,
              "convolution: the input {} and the gradient {} do not fit with groups={}", input, grad,
              attributes.groups);
  set_result(signature, attributes, grad[1], input[1] / attributes.groups);
}

}  // namespace

const Primitive convolution = {"convolution", 0, infer_image<false>, split_convolution};
const Primitive convolution_transpose = {"convolution_transpose", 0, infer_image<true>, split_convolution};
const Primitive convolution_weight = {"convolution_weight", 0, infer_weight, split_convolution_weight};

}  // namespace sorus::prim
