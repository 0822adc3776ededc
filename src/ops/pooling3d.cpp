// Pooling over volumes. A maximum or a mean over a box is one over its planes, and then one along its depth.
#include "ops/pool_windows.h"
#include "ops/spatial.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/pooling.h"

namespace sorus {
namespace {

using prim::Resampling;
using prim::Windows;

std::pair<Tensor, Tensor> plane_maxima(const Tensor& images, const Windows& rows, const Windows& columns,
                                       bool ceil_mode, bool with_indices) {
  if (rows.adaptive()) return adaptive_max_pool2d(images, {rows.count, columns.count});
  const prim::Pair kernel = {rows.kernel, columns.kernel}, stride = {rows.stride, columns.stride};
  const prim::Pair padding = {rows.padding, columns.padding}, dilation = {rows.dilation, columns.dilation};
  if (with_indices) return max_pool2d_with_indices(images, kernel, stride, padding, dilation, ceil_mode);
  return {max_pool2d(images, kernel, stride, padding, dilation, ceil_mode), Tensor()};
}

/// The input of a pooling op in five dimensions, and its windows.
class VolumePooling {
 public:
  VolumePooling(const char* op, const Tensor& input, IntList kernel_size, IntList stride, IntList padding,
                IntList dilation, bool ceil_mode)
      : VolumePooling(op, input) {
    spatial_.check_filled(input);
    ceil_mode_ = ceil_mode;
    for (const int axis : {0, 1, 2}) {
      const Windows windows = {.count = 0,
                               .kernel = triple(spatial_, "kernel_size", kernel_size, 1)[axis],
                               .stride = triple(spatial_, "stride", stride.empty() ? kernel_size : stride, 1)[axis],
                               .padding = triple(spatial_, "padding", padding, 0)[axis],
                               .dilation = triple(spatial_, "dilation", dilation, 1)[axis]};
      windows_[axis] = fit_windows(op, windows, volumes_.size(axis + 2), ceil_mode, input);
    }
  }

  VolumePooling(const char* op, const Tensor& input, IntList output_size) : VolumePooling(op, input) {
    SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "{}: not implemented for {}", op, input.dtype());
    for (const int axis : {0, 1, 2}) {
      SORUS_CHECK(volumes_.size(axis + 2) > 0, "{}: cannot pool the empty volumes of an input of shape {}", op,
                  input.sizes());
      windows_[axis] = {triple(spatial_, "output_size", output_size, 0)[axis]};
    }
    // PyTorch's adaptive pooling of volumes passes no layout on.
    format_ = MemoryFormat::Contiguous;
  }

  std::pair<Tensor, Tensor> maxima(bool with_indices) const {
    const int64_t batch = volumes_.size(0), channels = volumes_.size(1), depth = volumes_.size(2);
    const int64_t area = checked_mul(spatial_.op(), windows_[1].count, windows_[2].count);
    const auto [in_planes, plane_indices] =
        plane_maxima(flatten(contiguous(volumes_), 1, 2), windows_[1], windows_[2], ceil_mode_, with_indices);
    const Shape sizes = {batch, channels, windows_[0].count, windows_[1].count, windows_[2].count};
    const auto finish = [&](const Tensor& x) { return spatial_.from_images(contiguous(reshape(x, sizes), format_)); };
    if (area == 0) return {finish(in_planes), with_indices ? finish(plane_indices) : Tensor()};

    const Windows each = windows_[0].adaptive() ? Windows{area} : Windows{area, 1, 1};
    const auto [values, winners] =
        plane_maxima(reshape(in_planes, {batch, channels, depth, area}), windows_[0], each, ceil_mode_, with_indices);
    if (!with_indices) return {finish(values), Tensor()};
    const Tensor winner = flatten(winners, 2);
    const Tensor in_plane = gather(reshape(plane_indices, {batch, channels, depth * area}), 2, clamp_min(winner, 0));
    const Tensor indices = add(in_plane, floor_divide(winner, area), volumes_.size(3) * volumes_.size(4));
    return {finish(values), finish(masked_fill(indices, lt(minimum(winner, in_plane), 0), -1))};
  }

  Tensor means(Resampling kind, std::optional<int64_t> divisor = {}) const {
    // PyTorch averages volumes in the contiguous layout alone.
    return spatial_.from_images(
        window_means(spatial_.op(), volumes_, windows_, kind, divisor, MemoryFormat::Contiguous));
  }

  double window_volume() const {
    return static_cast<double>(windows_[0].kernel * windows_[1].kernel) * static_cast<double>(windows_[2].kernel);
  }

 private:
  VolumePooling(const char* op, const Tensor& input)
      : spatial_(op, 3, input),
        volumes_(spatial_.to_images(input)),
        format_(input.dim() == 5 ? suggested_format(input) : MemoryFormat::Contiguous) {}

  Spatial spatial_;
  Tensor volumes_;
  MemoryFormat format_;
  std::array<Windows, 3> windows_ = {};
  bool ceil_mode_ = false;
};

}  // namespace

Tensor max_pool3d(const Tensor& input, IntList kernel_size, IntList stride, IntList padding, IntList dilation,
                  bool ceil_mode) {
  return VolumePooling("max_pool3d", input, kernel_size, stride, padding, dilation, ceil_mode).maxima(false).first;
}

std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& input, IntList kernel_size, IntList stride,
                                                  IntList padding, IntList dilation, bool ceil_mode) {
  return VolumePooling("max_pool3d", input, kernel_size, stride, padding, dilation, ceil_mode).maxima(true);
}

Tensor avg_pool3d(const Tensor& input, IntList kernel_size, IntList stride, IntList padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  return VolumePooling("avg_pool3d", input, kernel_size, stride, padding, 1, ceil_mode)
      .means(mean_kind(count_include_pad), divisor_override);
}

Tensor lp_pool3d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride, bool ceil_mode) {
  const auto pooling = [&](const Tensor& x) {
    return VolumePooling("lp_pool3d", x, kernel_size, stride, 0, 1, ceil_mode);
  };
  return window_norms(
      "lp_pool3d", input, norm_type, [&](const Tensor& x) { return pooling(x).maxima(false).first; },
      [&](const Tensor& x) {
        const VolumePooling powers = pooling(x);
        return powers.means(Resampling::PaddedMean) * powers.window_volume();
      });
}

Tensor adaptive_avg_pool3d(const Tensor& input, IntList output_size) {
  return VolumePooling("adaptive_avg_pool3d", input, output_size).means(Resampling::Mean);
}

std::pair<Tensor, Tensor> adaptive_max_pool3d(const Tensor& input, IntList output_size) {
  return VolumePooling("adaptive_max_pool3d", input, output_size).maxima(true);
}

namespace {

const schema::Rows kRows = {
    {"max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)", kFunction, max_pool3d},
    {"nn.functional.max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
     "return_indices=False)",
     kFunction, max_pool_row<max_pool3d, max_pool3d_with_indices>},
    {"nn.functional.max_pool3d_with_indices(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)",
     kFunction, max_pool3d_with_indices},
    {"nn.functional.adaptive_max_pool3d_with_indices(input, output_size)", kFunction, adaptive_max_pool3d},
    {"nn.functional.adaptive_max_pool3d(input, output_size, return_indices=False)", kFunction,
     adaptive_max_pool_row<adaptive_max_pool3d>},
    {"nn.functional.avg_pool3d(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
     "divisor_override=None)",
     kFunction, avg_pool3d},
    {"nn.functional.lp_pool3d(input, norm_type, kernel_size, stride=None, ceil_mode=False)", kFunction, lp_pool3d},
    {"nn.functional.adaptive_avg_pool3d(input, output_size)", kFunction, adaptive_avg_pool3d},
};

}  // namespace
}  // namespace sorus
