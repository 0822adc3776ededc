// Sampling images and volumes at given points. A point is (x, y) or (x, y, z), where x runs along the last dimension,
// and the input spans -1 to 1. With `align_corners` these are the centres of its corner pixels, else their outer edges.
#pragma once

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// `Bilinear` is trilinear for volumes. `Bicubic` is for images only.
enum class GridSampleMode : uint8_t { Bilinear, Nearest, Bicubic };
/// What lies outside the input.
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

struct GridSampleOptions {
  GridSampleMode mode = GridSampleMode::Bilinear;
  GridPadding padding_mode = GridPadding::Zeros;
  bool align_corners = false;
};

/// An input (N, C, H, W) and a grid (N, h, w, 2) give (N, C, h, w); likewise with a depth.
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});
/// The grid for a result of shape `size`, moved by the affine maps `theta`: (N, 2, 3) or (N, 3, 4).
Tensor affine_grid(const Tensor& theta, IntList size, bool align_corners = false);

}  // namespace sorus
#pragma GCC visibility pop
