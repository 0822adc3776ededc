// A list such as `stride` has one value for each spatial dimension, or a single value for all of them. The batch
// dimension of an input may be left out. A result is channels-last if the input or the weight is.
#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Padding by name: none, or as much as keeps the input's size.
enum class ConvPadding : uint8_t { Valid, Same };

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
              IntList padding = 0, IntList dilation = 1, int64_t groups = 1);
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation = 1, int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
              IntList padding = 0, IntList dilation = 1, int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation = 1, int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
              IntList padding = 0, IntList dilation = 1, int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, IntList stride, ConvPadding padding,
              IntList dilation = 1, int64_t groups = 1);

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
                        IntList padding = 0, IntList output_padding = 0, int64_t groups = 1, IntList dilation = 1);
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
                        IntList padding = 0, IntList output_padding = 0, int64_t groups = 1, IntList dilation = 1);
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntList stride = 1,
                        IntList padding = 0, IntList output_padding = 0, int64_t groups = 1, IntList dilation = 1);

/// `nn.functional.unfold`: each window of an image as a column. (`unfold` is the view.)
Tensor im2col(const Tensor& input, IntList kernel_size, IntList dilation = 1, IntList padding = 0, IntList stride = 1);
/// `nn.functional.fold`: sums columns back into an image.
Tensor col2im(const Tensor& input, IntList output_size, IntList kernel_size, IntList dilation = 1, IntList padding = 0,
              IntList stride = 1);

}  // namespace sorus
#pragma GCC visibility pop
