#include "sorus/ops/convolution.h"

#include "autograd/tape.h"
#include "dispatch/dispatch.h"
#include "ops/autocast.h"
#include "ops/schema/row.h"
#include "ops/spatial.h"
#include "primitives/convolution.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/reduction.h"

namespace sorus {

namespace {

using prim::ConvolutionAttributes;

/// The same convolution, for a result with the last two of `sizes`.
ConvolutionAttributes sized(ConvolutionAttributes attributes, IntList sizes) {
  attributes.size = {sizes[2], sizes[3]};
  return attributes;
}

Tensor convolve(bool transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
                const ConvolutionAttributes& attributes);

Tensor weight_gradient(const Tensor& input, const Tensor& grad, const ConvolutionAttributes& attributes) {
  Tensor out = run_one({.primitive = prim::convolution_weight, .attributes = attributes, .inputs = {input, grad}});
  if (needs_grad({input, grad})) {
    record("ConvolutionWeightBackward", {input, grad}, {out}, {input, grad}, [attributes](Backward& back) {
      if (back.needs(0)) back.set(0, convolve(true, back.saved(1), back.grad(), {}, sized(attributes, back.sizes(0))));
      if (back.needs(1)) back.set(1, convolve(false, back.saved(0), back.grad(), {}, sized(attributes, back.sizes(1))));
    });
  }
  return out;
}

Tensor convolve(bool transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
                const ConvolutionAttributes& attributes) {
  Tensor out = run_one({.primitive = transposed ? prim::convolution_transpose : prim::convolution,
                        .attributes = attributes,
                        .inputs = {input, weight, bias}});
  if (needs_grad({input, weight, bias})) {
    // A gradient in its weight's layout can become `grad` without a copy.
    ConvolutionAttributes of_weight = sized(attributes, weight.sizes());
    of_weight.channels_last = is_channels_last(weight);
    const Tensor saved[] = {weight.requires_grad() ? input : Tensor(), input.requires_grad() ? weight : Tensor()};
    record("ConvolutionBackward", {input, weight, bias}, {out}, TensorList(saved, 2), [=](Backward& back) {
      const Tensor& grad = back.grad();
      if (back.needs(0)) back.set(0, convolve(!transposed, grad, back.saved(1), {}, sized(attributes, back.sizes(0))));
      if (back.needs(1)) {
        back.set(1, transposed ? weight_gradient(grad, back.saved(0), of_weight)
                               : weight_gradient(back.saved(0), grad, of_weight));
      }
      if (back.needs(2)) back.set(2, sum(grad, {0, 2, 3}));
    });
  }
  return out;
}

/// A call of any of the public ops, with its operands in four dimensions.
class Convolution {
 public:
  Convolution(const char* op, int64_t dims, const Tensor& input, const Tensor& weight, const Tensor& bias,
              IntList stride, IntList dilation, int64_t groups)
      : spatial_(op, dims, input) {
    SORUS_CHECK(weight.dim() == dims + 2, "{}: expected a {}-d weight, but got shape {}", op, dims + 2, weight.sizes());
    SORUS_CHECK(groups > 0 && weight.size(0) >= groups,
                "{}: groups must be from 1 to the first size of the weight {}, but got {}", op, weight.sizes(), groups);
    input_ = spatial_.to_images(autocast_narrow(input));
    weight_ = spatial_.with_height(autocast_narrow(weight));
    if (bias.defined()) bias_ = contiguous(autocast_narrow(bias));
    SORUS_CHECK(weight_.size(2) > 0 && weight_.size(3) > 0, "{}: the kernel of the weight {} is empty", op,
                weight.sizes());
    SORUS_CHECK(input_.numel() > 0 || input_.size(0) == 0 || input_.size(1) == 0,
                "{}: only the batch or the channels may be empty, but got an input of shape {}", op, input.sizes());
    // PyTorch makes the input of a 1-d convolution contiguous, so only its weight can pass a layout on.
    attributes_ = {.stride = spatial_.pair("stride", stride, 1, 1),
                   .dilation = spatial_.pair("dilation", dilation, 1, 1),
                   .groups = groups,
                   .channels_last = (dims == 2 && is_channels_last(input_)) || is_channels_last(weight_)};
  }

  Tensor forward(IntList padding) {
    attributes_.padding = spatial_.pair("padding", padding, 0, 0);
    for (const int axis : {0, 1}) {
      const int64_t padded = checked_add(spatial_.op(), input_.size(axis + 2), 2 * attributes_.padding[axis]);
      SORUS_CHECK(padded >= window(axis),
                  "{}: the kernel spans {} elements, but the input has only {} along that dimension, padding included",
                  spatial_.op(), window(axis), padded);
      attributes_.size[axis] = (padded - window(axis)) / attributes_.stride[axis] + 1;
    }
    return run(false);
  }

  Tensor forward(ConvPadding padding) {
    if (padding == ConvPadding::Valid) return forward(IntList(0));
    for (const int axis : {0, 1}) {
      SORUS_CHECK(attributes_.stride[axis] == 1, "{}: padding='same' needs a stride of 1, but got {}", spatial_.op(),
                  attributes_.stride[axis]);
      attributes_.padding[axis] = (window(axis) - 1) / 2;
      attributes_.size[axis] = input_.size(axis + 2);
    }
    return run(false);
  }

  Tensor transposed(IntList padding, IntList output_padding) {
    const char* op = spatial_.op();
    attributes_.padding = spatial_.pair("padding", padding, 0, 0);
    const prim::Pair extra = spatial_.pair("output_padding", output_padding, 0, 0);
    for (const int axis : {0, 1}) {
      SORUS_CHECK(extra[axis] < attributes_.stride[axis] || extra[axis] < attributes_.dilation[axis],
                  "{}: output_padding {} must be smaller than the stride {} or the dilation {}", op, extra[axis],
                  attributes_.stride[axis], attributes_.dilation[axis]);
      const int64_t spread = checked_mul(op, input_.size(axis + 2) - 1, attributes_.stride[axis]);
      attributes_.size[axis] =
          checked_add(op, checked_add(op, spread, window(axis)), extra[axis] - 2 * attributes_.padding[axis]);
      SORUS_CHECK(attributes_.size[axis] > 0, "{}: with padding {}, the output would have a size of {}", op, padding,
                  attributes_.size[axis]);
    }
    return run(true);
  }

 private:
  /// The elements from a dilated kernel's first to its last.
  int64_t window(int axis) const {
    return checked_mul(spatial_.op(), weight_.size(axis + 2) - 1, attributes_.dilation[axis]) + 1;
  }

  Tensor run(bool transposed) const {
    return spatial_.from_images(convolve(transposed, input_, weight_, bias_, attributes_));
  }

  Spatial spatial_;
  Tensor input_, weight_, bias_;
  ConvolutionAttributes attributes_;
};

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
              IntList dilation, int64_t groups) {
  return Convolution("conv1d", 1, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation, int64_t groups) {
  return Convolution("conv1d", 1, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
              IntList dilation, int64_t groups) {
  return Convolution("conv2d", 2, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation, int64_t groups) {
  return Convolution("conv2d", 2, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
                        IntList output_padding, int64_t groups, IntList dilation) {
  return Convolution("conv_transpose1d", 1, input, weight, bias, stride, dilation, groups)
      .transposed(padding, output_padding);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
                        IntList output_padding, int64_t groups, IntList dilation) {
  return Convolution("conv_transpose2d", 2, input, weight, bias, stride, dilation, groups)
      .transposed(padding, output_padding);
}

namespace {

using Padded = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, IntList, IntList, IntList, int64_t);

template <int64_t kDims>
Tensor padded_by_name(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
                      std::string_view padding, IntList dilation, int64_t groups) {
  const char* op = kDims == 1 ? "conv1d" : "conv2d";
  SORUS_CHECK(padding == "valid" || padding == "same", "{}: padding must be 'valid', 'same' or integers, not '{}'", op,
              padding);
  return Convolution(op, kDims, input, weight, bias, stride, dilation, groups)
      .forward(padding == "same" ? ConvPadding::Same : ConvPadding::Valid);
}

const schema::Rows kRows = {
    {"conv1d|nn.functional.conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", kFunction,
     Padded(conv1d)},
    {"conv1d|nn.functional.conv1d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",
     kFunction, padded_by_name<1>},
    {"conv2d|nn.functional.conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", kFunction,
     Padded(conv2d)},
    {"conv2d|nn.functional.conv2d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",
     kFunction, padded_by_name<2>},
    {"conv_transpose1d|nn.functional.conv_transpose1d(input, weight, bias=None, stride=1, padding=0, "
     "output_padding=0, groups=1, dilation=1)",
     kFunction, conv_transpose1d},
    {"conv_transpose2d|nn.functional.conv_transpose2d(input, weight, bias=None, stride=1, padding=0, "
     "output_padding=0, groups=1, dilation=1)",
     kFunction, conv_transpose2d},
};

}  // namespace
}  // namespace sorus
