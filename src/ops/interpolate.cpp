#include "sorus/ops/interpolate.h"

#include <bit>
#include <cmath>

#include "ops/resample.h"
#include "ops/schema/row.h"
#include "ops/spatial.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/pooling.h"

namespace sorus {
namespace {

using prim::Resampling;

constexpr std::array kModeNames = {"nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"};

/// The spatial dimensions that a mode is for, or zero for any.
int64_t dims_of(InterpolateMode mode) {
  constexpr int64_t kDims[] = {0, 0, 1, 2, 2, 3, 0};
  return kDims[static_cast<size_t>(mode)];
}

Resampling kind_of(const InterpolateOptions& options) {
  switch (options.mode) {
    case InterpolateMode::Nearest: return Resampling::Nearest;
    case InterpolateMode::NearestExact: return Resampling::NearestExact;
    case InterpolateMode::Area: return Resampling::Mean;
    case InterpolateMode::Bicubic: return options.antialias ? Resampling::SmoothCubic : Resampling::Cubic;
    default: return options.antialias ? Resampling::SmoothLinear : Resampling::Linear;
  }
}

void check_arguments(const Tensor& input, const InterpolateOptions& options) {
  const int64_t dims = input.dim() - 2, mode_dims = dims_of(options.mode);
  const char* mode = kModeNames[static_cast<size_t>(options.mode)];
  SORUS_CHECK_AS(ValueError, mode_dims > 0 || !options.align_corners,
                 "interpolate: mode '{}' has no corners to align; leave align_corners out", mode);
  SORUS_CHECK_AS(ValueError, options.size.empty() != options.scale_factor.empty(),
                 "interpolate: give either size or scale_factor");
  const size_t count = options.size.size() + options.scale_factor.size();
  SORUS_CHECK_AS(ValueError, count == 1 || count == dims,
                 "interpolate: an input of shape {} has {} spatial dimensions, but got values for {}", input.sizes(),
                 dims, count);
  SORUS_CHECK_AS(ValueError, !options.recompute_scale_factor || options.size.empty(),
                 "interpolate: recompute_scale_factor needs a scale_factor, not a size");
  SORUS_CHECK_AS(ValueError, !options.antialias || (mode_dims == 2 && dims == 2),
                 "interpolate: antialias needs mode 'bilinear' or 'bicubic' and a 4-d input, but got '{}' and shape {}",
                 mode, input.sizes());
  SORUS_CHECK_AS(NotImplementedError, dims >= 1 && dims <= 3 && (mode_dims == 0 || mode_dims == dims),
                 "interpolate: mode '{}' is not implemented for an input of shape {}", mode, input.sizes());
  SORUS_CHECK_AS(NotImplementedError,
                 input.is_floating_point() || (input.dtype() == DType::UInt8 && options.mode != InterpolateMode::Area),
                 "interpolate: mode '{}' is not implemented for {}", mode, input.dtype());
  for (const int64_t size : input.sizes().drop_first(1)) {
    SORUS_CHECK(size > 0, "interpolate: only the batch may be empty, but got an input of shape {}", input.sizes());
  }
}

prim::ResampleAttributes step_along(int64_t dim, int64_t size, const InterpolateOptions& options) {
  const auto own = [&](const auto& values) { return values[values.size() == 1 ? 0 : dim - 2]; };
  prim::ResampleAttributes step = {kind_of(options), dim, size};
  step.align_corners = options.align_corners.value_or(false);
  if (options.size.empty()) {
    const double factor = own(options.scale_factor), scaled = static_cast<double>(size) * factor;
    SORUS_CHECK(scaled >= 1 && scaled < 0x1p62, "interpolate: a size of {} cannot be scaled by {}", size, factor);
    step.windows.count = static_cast<int64_t>(scaled);
    // As in PyTorch, a factor that the sizes round to 1, or for nearest neighbours to 2, counts as exactly that.
    const bool is_exact = step.kind == Resampling::Nearest
                              ? step.windows.count == size || step.windows.count == 2 * size
                              : step.kind == Resampling::Linear && step.windows.count == size;
    if (!options.recompute_scale_factor && !is_exact) step.scale_factor = std::bit_cast<uint64_t>(factor);
  } else {
    step.windows.count = own(options.size);
    SORUS_CHECK(step.windows.count > 0, "interpolate: size must be positive, but got {}", options.size);
  }
  return step;
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  check_arguments(input, options);
  const MemoryFormat format = suggested_format(input);
  SmallVector<prim::ResampleAttributes, 3> steps;
  Shape sizes;
  for (int64_t dim = 2; dim < input.dim(); ++dim) {
    steps.push_back(step_along(dim, input.size(dim), options));
    sizes.push_back(steps.back().windows.count);
  }
  if (options.mode == InterpolateMode::Area) {
    if (sizes.size() == 3) return resample(input, steps, MemoryFormat::Contiguous);
    return sizes.size() == 1 ? adaptive_avg_pool1d(input, sizes) : adaptive_avg_pool2d(input, sizes);
  }
  if (input.is_floating_point() || dims_of(options.mode) == 0) return resample(input, steps, format);
  // Bytes are rounded and clamped after each dimension, starting with the last, as image libraries do.
  Tensor result = to(input, DType::Float32);
  for (size_t i = steps.size(); i-- > 0;) result = clamp(floor(resample(result, steps[i], format) + 0.5), 0, 255);
  return to(result, input.dtype());
}

namespace {

InterpolateMode find_mode(std::string_view name) {
  const auto* found = std::find(kModeNames.begin(), kModeNames.end(), name);
  SORUS_CHECK_AS(NotImplementedError, found != kModeNames.end(), "interpolate: mode '{}' is not implemented", name);
  return static_cast<InterpolateMode>(found - kModeNames.begin());
}

Tensor interpolate_by_name(const Tensor& input, IntList size, ListView<double> scale_factor, std::string_view mode,
                           std::optional<bool> align_corners, std::optional<bool> recompute_scale_factor,
                           bool antialias) {
  return interpolate(input, {size, std::vector<double>(scale_factor.begin(), scale_factor.end()), find_mode(mode),
                             align_corners, recompute_scale_factor.value_or(false), antialias});
}

const schema::Rows kRows = {
    {"nn.functional.interpolate(input, size=None, scale_factor=None, mode='nearest', align_corners=None, "
     "recompute_scale_factor=None, antialias=False)",
     kFunction, interpolate_by_name},
    {"nn.functional.upsample_nearest(input, size=None, scale_factor=None)", kFunction,
     +[](const Tensor& input, IntList size, ListView<double> scale_factor) {
       return interpolate_by_name(input, size, scale_factor, "nearest", {}, {}, false);
     }},
    {"nn.functional.upsample_bilinear(input, size=None, scale_factor=None)", kFunction,
     +[](const Tensor& input, IntList size, ListView<double> scale_factor) {
       return interpolate_by_name(input, size, scale_factor, "bilinear", true, {}, false);
     }},
};

}  // namespace
}  // namespace sorus
