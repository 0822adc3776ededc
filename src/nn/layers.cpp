// The feed-forward layers that have parameters.
#include <array>

#include "core/check.h"
#include "nn/parameters.h"
#include "sorus/nn/activation.h"
#include "sorus/nn/convolution.h"
#include "sorus/nn/init.h"
#include "sorus/nn/linear.h"
#include "sorus/nn/normalization.h"
#include "sorus/ops/batch_norm.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/normalization.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/view.h"

namespace sorus::nn {
namespace {

Tensor bias_if(bool wanted, int64_t size, const Tensor& weight) {
  return wanted ? uniform_parameter(size, fan_in(weight.sizes())) : Tensor();
}

Tensor constant_if(bool wanted, IntList sizes, double value) {
  return wanted ? constant_parameter(sizes, value) : Tensor();
}

Shape for_each_dim(const char* name, const Spatial& values, int64_t dims) {
  if (values.size() == 1) return Shape(dims, values[0]);
  SORUS_CHECK_AS(ValueError, std::ssize(values) == dims, "Conv{}d: {} needs one value or {}, but got {}", dims, name,
                 dims, IntList(values));
  return values;
}

Tensor conv_weight(int64_t outer_channels, int64_t inner_channels, int64_t groups, const Spatial& kernel_size,
                   int64_t dims) {
  SORUS_CHECK_AS(ValueError, groups > 0 && outer_channels % groups == 0 && inner_channels % groups == 0,
                 "Conv{}d: {} and {} channels cannot be divided into {} groups", dims, outer_channels, inner_channels,
                 groups);
  Shape sizes = {outer_channels, inner_channels / groups};
  sizes.append(for_each_dim("kernel_size", kernel_size, dims));
  return uniform_parameter(sizes, fan_in(sizes));
}

/// The convolution's padding, as `pad` takes it.
Shape pad_widths(const ConvOptions& options, IntList kernel_size) {
  const int64_t dims = std::ssize(kernel_size);
  const Shape padding = for_each_dim("padding", options.padding, dims);
  const Shape dilation = for_each_dim("dilation", options.dilation, dims);
  Shape widths;
  for (int64_t dim = dims - 1; dim >= 0; --dim) {
    const int64_t total = options.same_padding ? dilation[dim] * (kernel_size[dim] - 1) : 2 * padding[dim];
    widths.append({total / 2, total - total / 2});
  }
  return widths;
}

template <int64_t kDims, class Padding>
Tensor convolve(const Conv<kDims>& conv, const Tensor& input, const Padding& padding) {
  const ConvOptions& options = conv.options;
  if (kDims == 1)
    return conv1d(input, conv.weight, conv.bias, options.stride, padding, options.dilation, options.groups);
  if (kDims == 3)
    return conv3d(input, conv.weight, conv.bias, options.stride, padding, options.dilation, options.groups);
  return conv2d(input, conv.weight, conv.bias, options.stride, padding, options.dilation, options.groups);
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(register_parameter("weight", uniform_parameter({out_features, in_features}, in_features))),
      bias(register_parameter("bias", bias_if(options.bias, out_features, weight))) {}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias); }

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingLookupOptions& options)
    : options(options),
      weight(register_parameter("weight", init::normal_(empty_parameter({num_embeddings, embedding_dim})))) {
  if (options.padding_idx) init::zeros_(select(weight.detach(), 0, *options.padding_idx));
}

Tensor Embedding::forward(const Tensor& input) { return embedding(input, weight, options); }

PReLU::PReLU(int64_t num_parameters, double init)
    : weight(register_parameter("weight", constant_parameter(num_parameters, init))) {}

Tensor PReLU::forward(const Tensor& input) { return prelu(input, weight); }

template <int64_t kDims>
Conv<kDims>::Conv(int64_t in_channels, int64_t out_channels, const Spatial& kernel_size, const ConvOptions& options)
    : options(options),
      weight(register_parameter("weight", conv_weight(out_channels, in_channels, options.groups, kernel_size, kDims))),
      bias(register_parameter("bias", bias_if(options.bias, out_channels, weight))) {
  SORUS_CHECK_AS(ValueError,
                 !options.same_padding || (for_each_dim("stride", options.stride, kDims) == Shape(kDims, 1) &&
                                           for_each_dim("padding", options.padding, kDims) == Shape(kDims, 0)),
                 "Conv{}d: same_padding needs a stride of 1 and no other padding, but got {} and {}", kDims,
                 IntList(options.stride), IntList(options.padding));
}

template <int64_t kDims>
Tensor Conv<kDims>::forward(const Tensor& input) {
  if (options.padding_mode != PadMode::Constant) {
    const Tensor padded = pad(input, pad_widths(options, weight.sizes().last(kDims)), options.padding_mode);
    return convolve(*this, padded, ConvPadding::Valid);
  }
  return options.same_padding ? convolve(*this, input, ConvPadding::Same) : convolve(*this, input, options.padding);
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;

template <int64_t kDims>
ConvTranspose<kDims>::ConvTranspose(int64_t in_channels, int64_t out_channels, const Spatial& kernel_size,
                                    const ConvTransposeOptions& options)
    : options(options),
      weight(register_parameter("weight", conv_weight(in_channels, out_channels, options.groups, kernel_size, kDims))),
      bias(register_parameter("bias", bias_if(options.bias, out_channels, weight))) {}

template <int64_t kDims>
Tensor ConvTranspose<kDims>::forward(const Tensor& input) {
  constexpr std::array kOps = {conv_transpose1d, conv_transpose2d, conv_transpose3d};
  return kOps[kDims - 1](input, weight, bias, options.stride, options.padding, options.output_padding, options.groups,
                         options.dilation);
}

template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

template <int64_t kDims>
BatchNorm<kDims>::BatchNorm(int64_t num_features, const BatchNormOptions& options)
    : options(options),
      weight(register_parameter("weight", constant_if(options.affine, num_features, 1))),
      bias(register_parameter("bias", constant_if(options.affine, num_features, 0))),
      running_mean(register_buffer("running_mean", constant_if(options.track_running_stats, num_features, 0))),
      running_var(register_buffer("running_var", constant_if(options.track_running_stats, num_features, 1))),
      num_batches_tracked(register_buffer(
          "num_batches_tracked", options.track_running_stats ? zeros({}, {.dtype = DType::Int64}) : Tensor())) {}

template <int64_t kDims>
Tensor BatchNorm<kDims>::forward(const Tensor& input) {
  SORUS_CHECK_AS(ValueError, input.dim() == kDims + 2 || (kDims == 1 && input.dim() == 2),
                 "BatchNorm{}d: expected an input with {} dimensions, but got {}", kDims,
                 kDims == 1 ? "2 or 3" : std::to_string(kDims + 2), input.sizes());
  double momentum = options.momentum.value_or(0);
  if (is_training() && options.track_running_stats) {
    num_batches_tracked += 1;
    if (!options.momentum && !input.is_meta()) momentum = 1 / num_batches_tracked.item<double>();
  }
  return batch_norm(input, running_mean, running_var, weight, bias, is_training() || !options.track_running_stats,
                    momentum, options.eps);
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

LayerNorm::LayerNorm(IntList normalized_shape, const LayerNormOptions& options)
    : normalized_shape(normalized_shape),
      options(options),
      weight(register_parameter("weight", constant_if(options.elementwise_affine, normalized_shape, 1))),
      bias(register_parameter("bias", constant_if(options.elementwise_affine && options.bias, normalized_shape, 0))) {}

Tensor LayerNorm::forward(const Tensor& input) {
  return layer_norm(input, normalized_shape, weight, bias, options.eps);
}

RMSNorm::RMSNorm(IntList normalized_shape, const RMSNormOptions& options)
    : normalized_shape(normalized_shape),
      options(options),
      weight(register_parameter("weight", constant_if(options.elementwise_affine, normalized_shape, 1))) {}

Tensor RMSNorm::forward(const Tensor& input) { return rms_norm(input, normalized_shape, weight, options.eps); }

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : num_groups(num_groups),
      options(options),
      weight(register_parameter("weight", constant_if(options.affine, num_channels, 1))),
      bias(register_parameter("bias", constant_if(options.affine, num_channels, 0))) {
  SORUS_CHECK_AS(ValueError, num_groups > 0 && num_channels % num_groups == 0,
                 "GroupNorm: {} channels cannot be divided into {} groups", num_channels, num_groups);
}

Tensor GroupNorm::forward(const Tensor& input) { return group_norm(input, num_groups, weight, bias, options.eps); }

}  // namespace sorus::nn
