#include "sorus/ops/grid_sample.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "ops/autocast.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {

template <>
struct schema::EnumNames<GridSampleMode> {
  static constexpr std::array kNames = {"bilinear", "nearest", "bicubic"};
};
template <>
struct schema::EnumNames<GridPadding> {
  static constexpr std::array kNames = {"zeros", "border", "reflection"};
};

namespace {

/// One neighbour of every point: its offset in the input's plane or volume, and its weight. No weight means one.
struct Tap {
  Tensor offset, weight;
};

/// One spatial dimension of the input.
struct Axis {
  int64_t size, stride;
  int64_t outside;  ///< An offset from this one up reads zero.
  const GridSampleOptions& options;

  std::vector<Tap> taps(const Tensor& coordinate) const {
    const auto length = static_cast<double>(size);
    const Tensor pixel =
        options.align_corners ? (coordinate + 1) * ((length - 1) / 2) : (coordinate + 1) * (length / 2) - 0.5;
    if (options.mode == GridSampleMode::Bicubic) return cubic_taps(pixel);
    const Tensor x = brought_inside(pixel);
    if (options.mode == GridSampleMode::Nearest) {
      // The weight keeps the grid on the tape, with a gradient of zero.
      const Tensor one = needs_grad(x) ? masked_fill(x, new_ones(x, {}, {.dtype = DType::Bool}), 1) : Tensor();
      return {{offset(round(x.detach())), one}};
    }
    const Tensor left = floor(x.detach()), share = x - left;
    return {{offset(left), 1 - share}, {offset(left + 1), share}};
  }

 private:
  /// Keys' kernel. Here the padding moves each neighbour, and not the point.
  std::vector<Tap> cubic_taps(const Tensor& x) const {
    constexpr double kA = -0.75;
    const auto near = [](const Tensor& d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [](const Tensor& d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
    const Tensor left = floor(x.detach()), t = x - left;
    const auto at = [&](int step) { return offset(brought_inside(left + step)); };
    return {{at(-1), far(t + 1)}, {at(0), near(t)}, {at(1), near(1 - t)}, {at(2), far(2 - t)}};
  }

  Tensor brought_inside(Tensor x) const {
    if (options.padding_mode == GridPadding::Zeros) return x;
    const auto last = static_cast<double>(size - 1);
    const double margin = options.align_corners ? 0 : 0.5, period = 2 * (last + 2 * margin);
    if (options.padding_mode == GridPadding::Reflection && period > 0) {
      const Tensor phase = fmod(abs(x + margin), period);
      x = minimum(phase, period - phase) - margin;
    }
    // Unlike `clamp`, this gives the border itself no gradient, and takes NaN to the first pixel.
    return where(gt(x, 0), where(lt(x, last), x, last), 0);
  }

  Tensor offset(const Tensor& position) const {
    const Tensor inside = logical_and(ge(position, 0), lt(position, size));
    return where(inside, to(where(inside, position, 0), DType::Int64) * stride, outside);
  }
};

Tap combined(const Tap& a, const Tap& b) {
  if (!a.offset.defined()) return b;
  return {a.offset + b.offset, a.weight.defined() ? a.weight * b.weight : Tensor()};
}

/// The centres of `count` pixels.
Tensor pixel_centres(int64_t count, bool align_corners, const TensorOptions& options) {
  if (count == 1) return zeros({1}, options);
  const double end = align_corners ? 1 : 1 - 1 / static_cast<double>(count);
  return linspace(-end, end, count, options);
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  const Tensor values = autocast_wide(input), points = autocast_wide(grid);
  const int64_t dims = input.dim() - 2;
  SORUS_CHECK(
      (dims == 2 || dims == 3) && grid.dim() == input.dim() && grid.size(0) == input.size(0) && grid.size(-1) == dims,
      "grid_sample: expected an input (N, C, H, W) with a grid (N, h, w, 2), or (N, C, D, H, W) with "
      "(N, d, h, w, 3), but got {} and {}",
      input.sizes(), grid.sizes());
  SORUS_CHECK_AS(NotImplementedError, values.is_floating_point(), "grid_sample: not implemented for {}", input.dtype());
  SORUS_CHECK(values.dtype() == points.dtype(), "grid_sample: the input is {}, but the grid is {}", values.dtype(),
              points.dtype());
  SORUS_CHECK(dims == 2 || options.mode != GridSampleMode::Bicubic, "grid_sample: bicubic needs a 4-d input, not {}",
              input.sizes());
  const int64_t outside = checked_numel("grid_sample", input.sizes().last(dims));
  SORUS_CHECK(outside > 0, "grid_sample: cannot sample the empty planes of an input of shape {}", input.sizes());

  const DType wide = compute_dtype(values.dtype());
  const std::vector<Tensor> coordinates = unbind(unsqueeze(flatten(to(points, wide), 1, dims), 1), -1);
  std::vector<Tap> taps(1);
  for (int64_t axis = 0, stride = 1; axis < dims; stride *= input.size(-++axis)) {
    std::vector<Tap> more;
    for (const Tap& tap : Axis{input.size(-1 - axis), stride, outside, options}.taps(coordinates[axis])) {
      for (const Tap& earlier : taps) more.push_back(combined(earlier, tap));
    }
    taps = std::move(more);
  }

  // A weight of zero would not hide a NaN, so what is outside reads a zero that follows the plane.
  const Tensor planes = constant_pad_nd(flatten(to(values, wide), 2), {0, 1});
  Tensor result;
  for (const Tap& tap : taps) {
    const Tensor read = gather(planes, 2, expand(clamp_max(tap.offset, outside), {-1, input.size(1), -1}));
    if (result.defined()) {
      result = addcmul(result, read, tap.weight);
    } else {
      result = tap.weight.defined() ? read * tap.weight : read;
    }
  }
  return contiguous(to(unflatten(result, 2, grid.sizes().drop_first(1).drop_last(1)), values.dtype()));
}

Tensor affine_grid(const Tensor& theta, IntList size, bool align_corners) {
  const int64_t dims = std::ssize(size) - 2;
  SORUS_CHECK_AS(ValueError, theta.is_floating_point(), "affine_grid: theta must be floating-point, not {}",
                 theta.dtype());
  SORUS_CHECK_AS(NotImplementedError, dims == 2 || dims == 3, "affine_grid: size must have 4 or 5 values, but is {}",
                 size);
  SORUS_CHECK_AS(ValueError, theta.dim() == 3 && theta.size(1) == dims && theta.size(2) == dims + 1,
                 "affine_grid: a size of {} needs theta of shape (N, {}, {}), but got {}", size, dims, dims + 1,
                 theta.sizes());
  for (const int64_t extent : size) {
    SORUS_CHECK_AS(ValueError, extent > 0, "affine_grid: every size must be positive, but got {}", size);
  }
  SORUS_CHECK(theta.size(0) == size[0], "affine_grid: got {} maps for a size of {}", theta.size(0), size);
  const Autocast off(std::nullopt);
  const Tensor maps = to(theta, compute_dtype(theta.dtype()));
  std::vector<Tensor> centres;
  for (const int64_t count : size.last(dims)) centres.push_back(pixel_centres(count, align_corners, maps.options()));
  const std::vector<Tensor> mesh = meshgrid(centres);
  std::vector<Tensor> columns(mesh.rbegin(), mesh.rend());
  columns.push_back(new_ones(maps, size.last(dims)));
  const Tensor points = matmul(flatten(stack(columns, -1), 0, -2), adjoint(maps));
  return to(unflatten(contiguous(points), 1, size.last(dims)), theta.dtype());
}

namespace {

Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding, bool align_corners) {
  SORUS_CHECK(mode >= 0 && mode <= 2 && padding >= 0 && padding <= 2,
              "grid_sampler: the modes must be 0, 1 or 2, but are {} and {}", mode, padding);
  return grid_sample(input, grid,
                     {static_cast<GridSampleMode>(mode), static_cast<GridPadding>(padding), align_corners});
}

const schema::Rows kRows = {
    {"nn.functional.grid_sample(input, grid, mode='bilinear', padding_mode='zeros', align_corners=None)", kFunction,
     +[](const Tensor& input, const Tensor& grid, GridSampleMode mode, GridPadding padding,
         std::optional<bool> align_corners) {
       return grid_sample(input, grid, {mode, padding, align_corners.value_or(false)});
     }},
    {"grid_sampler|grid_sampler_2d|grid_sampler_3d(input, grid, interpolation_mode, padding_mode, align_corners)",
     kFunction, grid_sampler},
    {"nn.functional.affine_grid(theta, size, align_corners=None)", kFunction,
     +[](const Tensor& theta, IntList size, std::optional<bool> align_corners) {
       return affine_grid(theta, size, align_corners.value_or(false));
     }},
    {"affine_grid_generator(theta, size, align_corners)", kFunction, affine_grid},
};

}  // namespace
}  // namespace sorus
