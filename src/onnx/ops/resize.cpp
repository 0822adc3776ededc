// Resize. What `interpolate` can express runs as that; otherwise each axis is a weighted gather, by tables that depend
// only on the shapes and the settings.
#include <algorithm>
#include <cmath>

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/interpolate.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

/// The most elements along an axis that is resized, before and after. It bounds the tables.
constexpr int64_t kLongestAxis = int64_t{1} << 24;

enum class Mode : uint8_t { Nearest, Linear, Cubic };
enum class Coordinates : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  Crop,
  TfHalfPixel
};
enum class Nearest : uint8_t { HalfDown, HalfUp, Floor, Ceil };

struct Method {
  Mode mode;
  Coordinates coordinates;
  Nearest nearest;
  double cubic_a = -0.75;
  bool antialias = false;
  bool excludes_outside = false;
  double extrapolation = 0;
};

struct Axis {
  int64_t axis;
  int64_t from;
  int64_t to = 0;
  /// The scale as a fraction, so that a ratio of sizes is exact.
  double numerator = 1;
  double denominator = 1;
  /// The region of interest.
  double start = 0;
  double end = 1;

  double scale() const { return numerator / denominator; }
  bool is_unchanged() const { return from == to && numerator == denominator && start == 0 && end == 1; }
  bool scale_is_ratio() const { return numerator * static_cast<double>(from) == denominator * static_cast<double>(to); }
};

/// Where an element of the result lies in the input.
double source_of(int64_t index, const Axis& axis, const Method& method) {
  const auto x = static_cast<double>(index), from = static_cast<double>(axis.from), to = static_cast<double>(axis.to);
  const auto unscaled = [&](double position) {
    const double exact = position * axis.denominator / axis.numerator;
    // A scale such as 0.6 is not exact in float32. Dividing in that precision undoes its error, and settles the ties.
    return method.mode == Mode::Nearest && axis.denominator == 1 ? static_cast<float>(exact) : exact;
  };
  switch (method.coordinates) {
    case Coordinates::HalfPixel: return unscaled(x + 0.5) - 0.5;
    case Coordinates::HalfPixelSymmetric: return (from - unscaled(to)) / 2 + unscaled(x + 0.5) - 0.5;
    case Coordinates::PytorchHalfPixel: return to > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case Coordinates::AlignCorners: return to > 1 ? x * (from - 1) / (to - 1) : 0;
    case Coordinates::Asymmetric: return unscaled(x);
    case Coordinates::TfHalfPixel: return unscaled(x + 0.5);
    case Coordinates::Crop: break;
  }
  if (to == 1) return (axis.start + axis.end) * (from - 1) / 2;
  return axis.start * (from - 1) + x * (axis.end - axis.start) * (from - 1) / (to - 1);
}

double nearest_to(double source, Nearest rule) {
  switch (rule) {
    case Nearest::HalfDown: return std::ceil(source - 0.5);
    case Nearest::HalfUp: return std::floor(source + 0.5);
    case Nearest::Floor: return std::floor(source);
    default: return std::ceil(source);
  }
}

double filter(double distance, const Method& method) {
  const double d = std::abs(distance), a = method.cubic_a;
  if (method.mode == Mode::Linear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

Tensor resize_axis(const Tensor& x, const Axis& axis, const Method& method) {
  const double shrink = method.antialias ? std::min(axis.scale(), 1.0) : 1, last = static_cast<double>(axis.from - 1);
  const double radius = method.mode == Mode::Nearest ? 0 : std::ceil((method.mode == Mode::Cubic ? 2 : 1) / shrink);
  const int64_t taps = std::max<int64_t>(2 * static_cast<int64_t>(radius), 1);
  std::vector<int64_t> indices;
  std::vector<double> weights;
  std::vector<uint8_t> outside;
  for (int64_t index = 0; index < axis.to; ++index) {
    double source = source_of(index, axis, method);
    outside.push_back(method.coordinates == Coordinates::Crop && !(source >= 0 && source <= last));
    if (outside.back()) source = 0;
    if (method.mode == Mode::Nearest) {
      indices.push_back(static_cast<int64_t>(std::clamp(nearest_to(source, method.nearest), 0.0, last)));
      continue;
    }
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double at = std::floor(source) - radius + static_cast<double>(tap + 1), inside = std::clamp(at, 0.0, last);
      indices.push_back(static_cast<int64_t>(inside));
      weights.push_back(method.excludes_outside && at != inside ? 0 : filter((at - source) * shrink, method));
      total += weights.back();
    }
    if (total != 0) std::for_each(weights.end() - taps, weights.end(), [&](double& weight) { weight /= total; });
  }
  const TensorOptions beside = {.device = x.device()};
  Tensor y = index_select(x, axis.axis, tensor(indices, beside));
  if (method.mode != Mode::Nearest) {
    y = sum(unflatten(y * along(tensor(weights, x.options()), axis.axis, x.dim()), axis.axis, {axis.to, taps}),
            axis.axis + 1);
  }
  if (method.coordinates != Coordinates::Crop) return y;
  return masked_fill(y, along(ne(tensor(outside, beside), 0), axis.axis, x.dim()), method.extrapolation);
}

/// Whether each element is repeated a power of two times, for which every way to find the nearest is exact.
bool only_repeats(const Axis& axis, const Method& method) {
  const int64_t factor = axis.to / axis.from;
  if (factor * axis.from != axis.to || !std::has_single_bit(static_cast<uint64_t>(factor))) return false;
  for (int64_t index = 0; index < axis.to; ++index) {
    const double source =
        std::clamp(nearest_to(source_of(index, axis, method), method.nearest), 0.0, static_cast<double>(axis.from - 1));
    if (static_cast<int64_t>(source) != index / factor) return false;
  }
  return true;
}

std::optional<InterpolateOptions> as_interpolation(const Tensor& x, const std::vector<Axis>& axes,
                                                   const Method& method) {
  if (x.dim() < 3 || x.dim() > 5 || !x.is_floating_point() || method.coordinates == Coordinates::Crop) return {};
  const bool corners = method.coordinates == Coordinates::AlignCorners;
  InterpolateOptions options = {.size = x.sizes().drop_first(2)};
  for (const Axis& axis : axes) {
    const bool centred = axis.scale_is_ratio() && method.coordinates <= Coordinates::PytorchHalfPixel && axis.to > 1;
    if (axis.axis < 2 || !(method.mode == Mode::Nearest ? only_repeats(axis, method) : corners || centred)) return {};
    options.size[axis.axis - 2] = axis.to;
  }
  if (method.mode == Mode::Nearest) return options;
  if (method.antialias || method.excludes_outside) return {};
  if (method.mode == Mode::Cubic && (x.dim() != 4 || method.cubic_a != -0.75)) return {};
  using enum InterpolateMode;
  options.mode = method.mode == Mode::Cubic ? Bicubic : x.dim() == 3 ? Linear : x.dim() == 4 ? Bilinear : Trilinear;
  options.align_corners = corners;
  return options;
}

Tensor resized(const Value& input, std::vector<Axis> axes, const Method& method) {
  const Tensor& x = input.tensor();
  std::erase_if(axes, [](const Axis& axis) { return axis.is_unchanged(); });
  Shape sizes = x.sizes();
  for (const Axis& axis : axes) {
    SORUS_CHECK_AS(NotImplementedError, std::max(axis.from, axis.to) <= kLongestAxis,
                   "an axis of more than {} elements cannot be resized", kLongestAxis);
    sizes[axis.axis] = axis.to;
  }
  if (axes.empty()) return x;
  if (checked_numel("Resize", sizes) == 0) return new_zeros(x, sizes);
  SORUS_EXPECT(x.numel() > 0, "an empty input of shape {} cannot be resized to {}", x.sizes(), sizes);
  if (const auto options = as_interpolation(x, axes, method)) return interpolate(x, *options);

  const bool rounds = method.mode != Mode::Nearest && !x.is_floating_point();
  SORUS_CHECK_AS(NotImplementedError, !rounds || x.dtype() != DType::Int64,
                 "only the nearest mode is implemented for int64");
  Tensor y = rounds ? to(x, DType::Float64) : widened(x);
  for (const Axis& axis : axes) y = resize_axis(y, axis, method);
  if (rounds) y = clamp(round(y), integer_range(input.type()).first, integer_range(input.type()).second);
  return to(y, x.dtype());
}

std::vector<Axis> axes_by_scales(const Tensor& x, IntList chosen, const std::vector<double>& scales) {
  SORUS_EXPECT(scales.size() == chosen.size(), "there must be {} scales, not {}", chosen.size(), scales.size());
  std::vector<Axis> axes;
  for (size_t i = 0; i < scales.size(); ++i) {
    const int64_t from = x.size(chosen[i]);
    // In float32, a scale of 0.7 takes 10 to 7.
    const float size = static_cast<float>(scales[i]) * static_cast<float>(from);
    SORUS_EXPECT(scales[i] > 0 && size < 0x1p62F, "a scale of {} is not possible", scales[i]);
    axes.push_back({chosen[i], from, scales[i] == 1 ? from : static_cast<int64_t>(size), scales[i]});
  }
  return axes;
}

std::vector<Axis> axes_by_sizes(const NodeInfo& node, const Tensor& x, IntList chosen,
                                const std::vector<int64_t>& sizes) {
  SORUS_EXPECT(sizes.size() == chosen.size(), "there must be {} sizes, but they are {}", chosen.size(), sizes);
  checked_numel("Resize", sizes);
  std::vector<Axis> axes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t from = x.size(chosen[i]);
    axes.push_back({chosen[i], from, sizes[i], static_cast<double>(sizes[i]), static_cast<double>(from)});
  }
  const size_t policy = position_among(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || axes.empty()) return axes;
  const Axis ruling = *std::min_element(axes.begin(), axes.end(), [&](const Axis& a, const Axis& b) {
    return policy == 1 ? a.scale() < b.scale() : a.scale() > b.scale();
  });
  for (Axis& axis : axes) {
    const double size = std::floor(ruling.numerator * static_cast<double>(axis.from) / ruling.denominator + 0.5);
    SORUS_EXPECT(size < 0x1p62, "shape {} cannot keep its aspect ratio at the sizes {}", x.sizes(), sizes);
    axis = {axis.axis, axis.from, static_cast<int64_t>(size), ruling.numerator, ruling.denominator};
  }
  return axes;
}

Mode mode_of(const NodeInfo& node) { return choice<Mode>(node, "mode", {"nearest", "linear", "cubic"}); }

void resize(Context& c) {
  const Method method = {
      .mode = mode_of(c),
      .coordinates = choice<Coordinates>(c, "coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                          "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
      .nearest = choice<Nearest>(c, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = c.float_attribute("cubic_coeff_a", -0.75),
      .antialias = flag(c, "antialias"),
      .excludes_outside = flag(c, "exclude_outside"),
      .extrapolation = c.float_attribute("extrapolation_value", 0)};
  const Tensor& x = c.tensor(0);
  const auto is_given = [&](size_t index) { return c.has_input(index) && c.tensor(index).numel() > 0; };
  SORUS_EXPECT(is_given(2) != is_given(3), "exactly one of the scales and the sizes must be given");
  const Shape chosen =
      c.ints_attribute("axes").empty() ? all_axes(x.dim()) : axes_of(c.ints_attribute("axes"), x.dim());
  std::vector<Axis> axes =
      is_given(2) ? axes_by_scales(x, chosen, c.floats(2)) : axes_by_sizes(c, x, chosen, c.ints(3));
  if (method.coordinates == Coordinates::Crop && is_given(1)) {
    const std::vector<double> region = c.floats(1);
    SORUS_EXPECT(region.size() == 2 * axes.size(), "roi must have {} values, not {}", 2 * axes.size(), region.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
  }
  c.output(resized(c.input(0), std::move(axes), method));
}

void upsample(Context& c) {
  const std::vector<float>& fixed = c.floats_attribute("scales");
  const std::vector<double> scales = c.has_input(1) ? c.floats(1) : std::vector<double>(fixed.begin(), fixed.end());
  for (const double scale : scales) {
    SORUS_CHECK_AS(NotImplementedError, !(scale < 1), "before opset 11, a scale below 1 is not supported");
  }
  const Tensor& x = c.tensor(0);
  c.output(resized(c.input(0), axes_by_scales(x, all_axes(x.dim()), scales),
                   {mode_of(c), Coordinates::Asymmetric, Nearest::Floor}));
}

const Registration kRows({
    {"Upsample", 7, {1}, "mode scales", upsample},
    {"Upsample", 9, {2}, "mode", upsample, {.settings = inputs({1})}},
    {"Resize", 10, {2}, "mode", upsample, {.settings = inputs({1})}},
    {"Resize",
     11,
     {1, 4},
     "mode coordinate_transformation_mode nearest_mode cubic_coeff_a antialias exclude_outside extrapolation_value "
     "axes keep_aspect_ratio_policy",
     resize,
     {.settings = inputs({1, 2, 3})}},
});

}  // namespace
}  // namespace sorus::onnx
