#pragma once

#include "sorus/nn/convolution.h"
#include "sorus/nn/module.h"
#include "sorus/ops/interpolate.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

struct MaxPoolOptions {
  /// The default is the kernel's size.
  Spatial stride = {};
  Spatial padding = 0;
  Spatial dilation = 1;
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  /// The default is the kernel's size.
  Spatial stride = {};
  Spatial padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

// clang-format off
struct MaxPool1d : Lambda { explicit MaxPool1d(const Spatial& kernel_size, const MaxPoolOptions& options = {}); };
struct MaxPool2d : Lambda { explicit MaxPool2d(const Spatial& kernel_size, const MaxPoolOptions& options = {}); };
struct MaxPool3d : Lambda { explicit MaxPool3d(const Spatial& kernel_size, const MaxPoolOptions& options = {}); };
struct AvgPool1d : Lambda { explicit AvgPool1d(const Spatial& kernel_size, const AvgPoolOptions& options = {}); };
struct AvgPool2d : Lambda { explicit AvgPool2d(const Spatial& kernel_size, const AvgPoolOptions& options = {}); };
struct AvgPool3d : Lambda { explicit AvgPool3d(const Spatial& kernel_size, const AvgPoolOptions& options = {}); };
struct AdaptiveMaxPool1d : Lambda { explicit AdaptiveMaxPool1d(const Spatial& output_size); };
struct AdaptiveMaxPool2d : Lambda { explicit AdaptiveMaxPool2d(const Spatial& output_size); };
struct AdaptiveMaxPool3d : Lambda { explicit AdaptiveMaxPool3d(const Spatial& output_size); };
struct AdaptiveAvgPool1d : Lambda { explicit AdaptiveAvgPool1d(const Spatial& output_size); };
struct AdaptiveAvgPool2d : Lambda { explicit AdaptiveAvgPool2d(const Spatial& output_size); };
struct AdaptiveAvgPool3d : Lambda { explicit AdaptiveAvgPool3d(const Spatial& output_size); };
struct Upsample : Lambda { explicit Upsample(const InterpolateOptions& options); };
// clang-format on

}  // namespace sorus::nn
#pragma GCC visibility pop
