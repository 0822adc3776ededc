#pragma once

#include <optional>
#include <vector>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

enum class InterpolateMode : uint8_t { Nearest, NearestExact, Linear, Bilinear, Bicubic, Trilinear, Area };

/// Give `size` or `scale_factor`, with one value for each spatial dimension or a single value for all of them.
struct InterpolateOptions {
  Shape size = {};
  std::vector<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::Nearest;
  std::optional<bool> align_corners = {};
  bool recompute_scale_factor = false;
  bool antialias = false;
};

/// Resamples the dimensions after the batch and the channels.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace sorus
#pragma GCC visibility pop
