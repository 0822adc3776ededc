#include "primitives/packed_convolution.h"

#include "core/check.h"
#include "primitives/epilogue.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

Layout packed_layout(const PackingAttributes& attributes, IntList weight) {
  const auto [packing, transposed, groups] = attributes;
  int64_t outputs = weight[0] / groups, inputs = weight[1];
  if (transposed) std::swap(outputs, inputs);
  const int64_t side = square_side(packing);
  SORUS_CHECK(side == 1 || (groups == 1 && weight[2] == 3 && weight[3] == 3 && inputs >= kPackedChannels),
              "convolution: Winograd's method does not suit a weight of shape {}", weight);
  SORUS_CHECK(packing != Packing::Depthwise || (inputs == 1 && outputs == 1 && groups >= kPackedChannels),
              "convolution: a weight of shape {} cannot be packed as depthwise", weight);
  const int64_t of_tap = packing == Packing::Depthwise ? round_up(groups, kPackedChannels)
                                                       : groups * inputs * round_up(outputs, kPackedChannels);
  return Layout::contiguous(DType::Float32, Shape(1, (weight[2] + side - 1) * (weight[3] + side - 1) * of_tap));
}

void check_steps_of_one(const ConvolutionAttributes& attributes) {
  SORUS_CHECK(attributes.stride == (Pair{1, 1}) && attributes.dilation == (Pair{1, 1}),
              "convolution: Winograd's method needs a stride and a dilation of one");
}

void infer_packing(Signature& signature) {
  const Layout& weight = signature.inputs.at(0);
  SORUS_CHECK(weight.dtype == DType::Float32 && weight.dim() == 4 && weight.numel() > 0,
              "convolution: cannot pack a weight of {} and shape {}", weight.dtype, weight.sizes);
  signature.outputs = {packed_layout(signature.attributes.as<PackingAttributes>(), weight.sizes)};
}

void infer_packed_convolution(Signature& signature) {
  const auto attributes = signature.attributes.as<PackedConvolutionAttributes>();
  const Signature plain = unpacked(signature);
  const Layout& input = plain.inputs[0];
  SORUS_CHECK(signature.inputs[1] == packed_layout(attributes.weight, plain.inputs[1].sizes),
              "convolution: the weight was packed for another call");
  SORUS_CHECK(input.numel() > 0 && attributes.convolution.channels_last &&
                  (attributes.weight.packing == Packing::Panels || has_dense_pixels(input)),
              "convolution: no packed kernel for an input of shape {} and strides {}", input.sizes, input.strides);
  if (square_side(attributes.weight.packing) > 1) check_steps_of_one(attributes.convolution);
  signature.outputs = plain.outputs;
  infer_epilogue("convolution", signature);
}

void infer_winograd_weight(Signature& signature) {
  convolution_weight.infer(signature);
  const auto attributes = signature.attributes.as<ConvolutionAttributes>();
  check_steps_of_one(attributes);
  packed_layout({Packing::Winograd4, false, attributes.groups}, signature.outputs[0].sizes);
  for (const Layout& images : signature.inputs) {
    SORUS_CHECK(images.dtype == DType::Float32 && images.numel() > 0 && has_dense_pixels(images),
                "convolution: Winograd's method needs channels-last float32 images");
  }
}

}  // namespace

const Primitive pack_convolution = {"pack_convolution", kPacks, infer_packing};
const Primitive packed_convolution = {"packed_convolution", 0, infer_packed_convolution, split_convolution};
const Primitive winograd_weight = {"winograd_weight", 0, infer_winograd_weight, split_convolution_weight};

bool has_compact_windows(const ConvolutionAttributes& attributes, IntList weight_sizes) {
  for (const int axis : {0, 1}) {
    const int64_t steps = weight_sizes[axis + 2] - 1, dilation = steps > 0 ? attributes.dilation[axis] : 1;
    if (dilation > 2 || attributes.padding[axis] > steps * dilation) return false;
  }
  return true;
}

Signature unpacked(const Signature& signature) {
  const auto attributes = signature.attributes.as<PackedConvolutionAttributes>();
  const Layout weight = Layout::contiguous(DType::Float32, IntList(attributes.weight_sizes.data(), size_t{4}));
  Signature plain = {attributes.convolution, {signature.inputs.at(0), weight, signature.inputs.at(2)}};
  (attributes.weight.transposed ? convolution_transpose : convolution).infer(plain);
  return plain;
}

}  // namespace sorus::prim
