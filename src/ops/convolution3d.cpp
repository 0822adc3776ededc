// Convolution of volumes, as one convolution of images: the depth joins the batch, and the kernel's planes join the
// channels. That costs a copy of the input (or, transposed, of the result) for each plane of the kernel.
#include "autograd/tape.h"
#include "core/element.h"
#include "dispatch/exporter.h"
#include "ops/autocast.h"
#include "ops/resample.h"
#include "ops/schema/row.h"
#include "ops/spatial.h"
#include "sorus/ops/convolution.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

prim::Pair in_plane(const Triple& values) { return {values[1], values[2]}; }

/// A call of either public op, with its operands in five dimensions.
class VolumeConvolution {
 public:
  VolumeConvolution(const char* op, bool transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
                    IntList stride, IntList dilation, int64_t groups)
      : spatial_(op, 3, input),
        input_(spatial_.to_images(autocast_narrow(input))),
        weight_(autocast_narrow(weight)),
        bias_(autocast_narrow(bias)),
        stride_(triple(spatial_, "stride", stride, 1)),
        dilation_(triple(spatial_, "dilation", dilation, 1)),
        groups_(groups) {
    SORUS_CHECK(weight.dim() == 5, "{}: expected a 5-d weight, but got shape {}", op, weight.sizes());
    SORUS_CHECK(groups > 0 && weight.size(0) >= groups && weight.size(0) % groups == 0,
                "{}: groups must divide the first size of the weight {}, but got {}", op, weight.sizes(), groups);
    const int64_t grouped = checked_mul(op, weight.size(1), groups);
    outputs_ = transposed ? grouped : weight.size(0);
    SORUS_CHECK(input_.size(1) == (transposed ? weight.size(0) : grouped),
                "{}: with {} groups, a weight of shape {} does not fit the channels of an input of shape {}", op,
                groups, weight.sizes(), input.sizes());
    SORUS_CHECK(!bias.defined() || (bias.sizes() == IntList(outputs_) && bias_.dtype() == input_.dtype()),
                "{}: expected a {} bias of shape [{}], but got {} of shape {}", op, input_.dtype(), outputs_,
                bias_.dtype(), bias.sizes());
    for (const int dim : {2, 3, 4}) {
      SORUS_CHECK(weight.size(dim) > 0, "{}: the kernel of the weight {} is empty", op, weight.sizes());
      SORUS_CHECK(input_.size(dim) > 0, "{}: only the batch or the channels may be empty, but got an input of shape {}",
                  op, input.sizes());
    }
  }

  Tensor forward(IntList given) const {
    const Triple padding = triple(spatial_, "padding", given, 0);
    Triple size;
    for (const int axis : {0, 1, 2}) {
      const int64_t padded = checked_add(spatial_.op(), input_.size(axis + 2), 2 * padding[axis]);
      SORUS_CHECK(padded >= window(axis),
                  "{}: the kernel spans {} elements, but the input has only {} along that dimension, padding included",
                  spatial_.op(), window(axis), padded);
      size[axis] = (padded - window(axis)) / stride_[axis] + 1;
    }
    return is_exported() ? exported(false, size, padding) : convolve(size[0], padding[0], in_plane(padding));
  }

  Tensor forward(ConvPadding padding) const {
    if (padding == ConvPadding::Valid) return forward(IntList(0));
    SORUS_CHECK((stride_ == Triple{1, 1, 1}), "{}: padding='same' needs a stride of 1, but got {}", spatial_.op(),
                IntList(stride_));
    const Triple before = {(window(0) - 1) / 2, (window(1) - 1) / 2, (window(2) - 1) / 2};
    if (is_exported()) return exported(false, {input_.size(2), input_.size(3), input_.size(4)}, before);
    return convolve(input_.size(2), before[0], padding);
  }

  Tensor transposed(IntList given, IntList output_padding) const {
    const char* op = spatial_.op();
    const Triple padding = triple(spatial_, "padding", given, 0);
    const Triple extra = triple(spatial_, "output_padding", output_padding, 0);
    Triple size;
    for (const int axis : {0, 1, 2}) {
      SORUS_CHECK(extra[axis] < stride_[axis] || extra[axis] < dilation_[axis],
                  "{}: output_padding {} must be smaller than the stride {} or the dilation {}", op, extra[axis],
                  stride_[axis], dilation_[axis]);
      const int64_t spread = checked_mul(op, input_.size(axis + 2) - 1, stride_[axis]);
      size[axis] = checked_add(op, checked_add(op, spread, window(axis)), extra[axis] - 2 * padding[axis]);
      SORUS_CHECK(size[axis] > 0, "{}: with padding {}, the output would have a size of {}", op, given, size[axis]);
    }
    if (is_exported()) return exported(true, size, padding);
    const int64_t batch = input_.size(0), depth = input_.size(2), planes = weight_.size(2);
    const Tensor images =
        conv_transpose2d(flatten(transpose(input_, 1, 2), 0, 1), flatten(weight_, 1, 2), {}, in_plane(stride_),
                         in_plane(padding), in_plane(extra), groups_, in_plane(dilation_));
    const Tensor parts = movedim(reshape(images, {batch, depth, outputs_, planes, size[1], size[2]}), 1, 3);
    prim::ResampleAttributes fold = windows_in_depth(size[0], depth, padding[0]);
    fold.transposed = true;
    const Tensor result = resample(flatten(parts, 2, 3), fold, MemoryFormat::Contiguous);
    return finish(bias_.defined() ? result + reshape(bias_, {outputs_, 1, 1, 1}) : result);
  }

 private:
  /// The elements from a dilated kernel's first to its last.
  int64_t window(int axis) const { return checked_mul(spatial_.op(), weight_.size(axis + 2) - 1, dilation_[axis]) + 1; }

  /// Other runtimes have an op for it.
  bool is_exported() const {
    return active_exporter() != nullptr && input_.dtype() == weight_.dtype() && !needs_grad({input_, weight_, bias_});
  }

  Tensor exported(bool transposed, const Triple& size, const Triple& padding) const {
    return finish(active_exporter()->record_whole(
        {.primitive = prim::volume_convolution,
         .attributes = prim::VolumeConvolutionAttributes{stride_, padding, dilation_, groups_, transposed},
         .inputs = {input_, weight_, bias_}},
        Layout::contiguous(input_.dtype(), {input_.size(0), outputs_, size[0], size[1], size[2]}))[0]);
  }

  prim::ResampleAttributes windows_in_depth(int64_t size, int64_t count, int64_t padding) const {
    return {prim::Resampling::Unfold, 2, size, {count, weight_.size(2), stride_[0], padding, dilation_[0]}};
  }

  template <class Padding>
  Tensor convolve(int64_t depth, int64_t depth_padding, const Padding& padding) const {
    const int64_t batch = input_.size(0), planes = weight_.size(2);
    const Tensor unfolded =
        planes == 1 && depth_padding == 0
            ? slice(input_, 2, 0, {}, stride_[0])
            : resample(input_, windows_in_depth(input_.size(2), depth, depth_padding), MemoryFormat::Contiguous);
    const Tensor stacks = movedim(unflatten(unfolded, 2, {planes, depth}), 3, 1);  // batch, depth, channels, planes, ..
    const auto convolve_images = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return conv2d(flatten(x, 0, 1), weight, bias, in_plane(stride_), padding, in_plane(dilation_), groups_);
    };
    Tensor images;
    if (groups_ > 1 && weight_.size(1) == 1 && !is_narrow_float(input_.dtype())) {
      // Plane by plane, a depthwise convolution stays one, and that has a far quicker kernel than small groups.
      const std::vector<Tensor> inputs = unbind(stacks, 3), weights = unbind(weight_, 2);
      images = convolve_images(inputs[0], weights[0], bias_);
      for (int64_t plane = 1; plane < planes; ++plane)
        images = images + convolve_images(inputs[plane], weights[plane], {});
    } else {
      images = convolve_images(flatten(stacks, 2, 3), flatten(weight_, 1, 2), bias_);
    }
    return finish(transpose(unflatten(images, 0, {batch, depth}), 1, 2));
  }

  Tensor finish(const Tensor& volumes) const {
    const MemoryFormat format = suggested_format(input_);
    return spatial_.from_images(
        contiguous(volumes, format == MemoryFormat::Contiguous ? suggested_format(weight_) : format));
  }

  Spatial spatial_;
  Tensor input_, weight_, bias_;
  Triple stride_, dilation_;
  int64_t groups_, outputs_;
};

}  // namespace

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
              IntList dilation, int64_t groups) {
  return VolumeConvolution("conv3d", false, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation, int64_t groups) {
  return VolumeConvolution("conv3d", false, input, weight, bias, stride, dilation, groups).forward(padding);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, IntList padding,
                        IntList output_padding, int64_t groups, IntList dilation) {
  return VolumeConvolution("conv_transpose3d", true, input, weight, bias, stride, dilation, groups)
      .transposed(padding, output_padding);
}

namespace {

using Padded = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, IntList, IntList, IntList, int64_t);

Tensor padded_by_name(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride,
                      std::string_view padding, IntList dilation, int64_t groups) {
  SORUS_CHECK(padding == "valid" || padding == "same", "conv3d: padding must be 'valid', 'same' or integers, not '{}'",
              padding);
  return conv3d(input, weight, bias, stride, padding == "same" ? ConvPadding::Same : ConvPadding::Valid, dilation,
                groups);
}

const schema::Rows kRows = {
    {"conv3d|nn.functional.conv3d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", kFunction,
     Padded(conv3d)},
    {"conv3d|nn.functional.conv3d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",
     kFunction, padded_by_name},
    {"conv_transpose3d|nn.functional.conv_transpose3d(input, weight, bias=None, stride=1, padding=0, "
     "output_padding=0, groups=1, dilation=1)",
     kFunction, conv_transpose3d},
};

}  // namespace
}  // namespace sorus
