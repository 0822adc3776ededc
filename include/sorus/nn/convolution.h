#pragma once

#include <concepts>

#include "sorus/nn/module.h"
#include "sorus/ops/convolution.h"
#include "sorus/ops/shape.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

/// One integer for every spatial dimension, or one for each: `3` or `{3, 5}`.
struct Spatial : Shape {
  Spatial() = default;
  Spatial(std::integral auto value) : Shape({static_cast<int64_t>(value)}) {}
  Spatial(std::initializer_list<int64_t> values) : Shape(values) {}
};

struct ConvOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  /// In place of `padding`, as much as keeps the input's size: PyTorch's `padding="same"`.
  bool same_padding = false;
  Spatial dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  /// `Constant` pads with zeros.
  PadMode padding_mode = PadMode::Constant;
};

template <int64_t kDims>
class Conv : public Layer {
 public:
  Conv(int64_t in_channels, int64_t out_channels, const Spatial& kernel_size, const ConvOptions& options = {});

  const ConvOptions options;
  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

struct ConvTransposeOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  Spatial output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Spatial dilation = 1;
};

template <int64_t kDims>
class ConvTranspose : public Layer {
 public:
  ConvTranspose(int64_t in_channels, int64_t out_channels, const Spatial& kernel_size,
                const ConvTransposeOptions& options = {});

  const ConvTransposeOptions options;
  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace sorus::nn
#pragma GCC visibility pop
