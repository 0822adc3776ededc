// Operators on boxes.
#include <algorithm>
#include <cmath>
#include <map>

#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

struct Box {
  float low[2];
  float high[2];

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box box_at(const float* numbers, bool by_centre) {
  Box box;
  for (const int i : {0, 1}) {
    box.low[i] = by_centre ? numbers[i] - numbers[i + 2] / 2 : std::min(numbers[i], numbers[i + 2]);
    box.high[i] = by_centre ? numbers[i] + numbers[i + 2] / 2 : std::max(numbers[i], numbers[i + 2]);
  }
  return box;
}

bool overlap_exceeds(const Box& a, const Box& b, float threshold) {
  float shared = 1;
  for (const int i : {0, 1}) shared *= std::max(std::min(a.high[i], b.high[i]) - std::max(a.low[i], b.low[i]), 0.0F);
  return shared > 0 && shared / (a.area() + b.area() - shared) > threshold;
}

/// The length of the result depends on every value, so the choice is made on the host.
void non_max_suppression(Context& c) {
  const Tensor& all_scores = real_input(c, 1);
  expect_rank("the scores", all_scores, 3);
  const int64_t classes = all_scores.size(1), count = all_scores.size(2);
  expect_shape("the boxes", real_input(c, 0), {all_scores.size(0), count, 4});
  const int64_t most = c.has_input(2) ? int_input(c, 2) : 0;
  const auto threshold = static_cast<float>(c.has_input(3) ? c.scalar(3).to_double() : 0);
  SORUS_EXPECT(threshold >= 0 && threshold <= 1, "iou_threshold must be in [0, 1], but is {}", threshold);
  const bool has_least = c.has_input(4);
  const double least = has_least ? c.scalar(4).to_double() : 0;
  const bool by_centre = flag(c, "center_point_box");
  const std::vector<double> read_boxes = c.floats(0), scores = c.floats(1);
  const std::vector<float> boxes(read_boxes.begin(), read_boxes.end());

  std::vector<int64_t> selected, candidates;
  std::vector<Box> kept;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const double* score = &scores[row * count];
    candidates.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (has_least ? score[i] > least : !std::isnan(score[i])) candidates.push_back(i);
    }
    std::sort(candidates.begin(), candidates.end(),
              [&](int64_t a, int64_t b) { return score[a] != score[b] ? score[a] > score[b] : a < b; });
    kept.clear();
    for (size_t i = 0; i < candidates.size() && std::ssize(kept) < most; ++i) {
      const Box box = box_at(&boxes[(row / classes * count + candidates[i]) * 4], by_centre);
      if (std::any_of(kept.begin(), kept.end(),
                      [&](const Box& other) { return overlap_exceeds(box, other, threshold); }))
        continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / classes, row % classes, candidates[i]});
    }
  }
  c.output(tensor(selected, {std::ssize(selected) / 3, 3}, {.device = all_scores.device()}));
}

/// The most points along one side of a bin.
constexpr int64_t kMostSamples = 4096;

/// Regions and their bins. Each pair is rows, then columns.
struct Regions {
  Tensor images;
  Tensor starts[2];
  Tensor bin_sizes[2];
  int64_t bins[2];
};

/// `samples` are the points along each side of a bin.
Tensor pool_regions(const Tensor& x, const Regions& regions, std::pair<int64_t, int64_t> samples, bool takes_max) {
  Tensor neighbours[2][2], weights[2][2];
  for (const int dim : {0, 1}) {
    const int64_t count = dim == 0 ? samples.first : samples.second, size = x.size(dim + 2);
    const Tensor steps = (to(positions(regions.bins[dim] * count, x), x.dtype()) + 0.5) / count;
    const Tensor given =
        along(regions.starts[dim], 0, 3) + along(regions.bin_sizes[dim], 0, 3) * along(steps, dim + 1, 3);
    const Tensor inside = logical_and(ge(given, -1), le(given, size));
    const Tensor at = where(inside, clamp(given, 0, size - 1), 0), low = floor(at);
    neighbours[dim][0] = to(low, DType::Int64);
    neighbours[dim][1] = clamp_max(neighbours[dim][0] + 1, size - 1);
    weights[dim][0] = (1 - (at - low)) * inside;
    weights[dim][1] = at - low;
  }
  const Tensor pixels = permute(x, {0, 2, 3, 1});
  Tensor values;
  for (const int row : {0, 1}) {
    for (const int column : {0, 1}) {
      const Tensor term = index(pixels, {along(regions.images, 0, 3), neighbours[0][row], neighbours[1][column]}) *
                          unsqueeze(weights[0][row] * weights[1][column], 3);
      values = !values.defined() ? term : takes_max ? maximum(values, term) : values + term;
    }
  }
  values = unflatten(unflatten(values, 2, {regions.bins[1], samples.second}), 1, {regions.bins[0], samples.first});
  return permute(takes_max ? amax(values, {2, 4}) : mean(values, {2, 4}), {0, 3, 1, 2});
}

void roi_align(Context& c) {
  const Tensor x = widened(real_input(c, 0)), &images = index_input(c, 2);
  expect_rank("the input", x, 4);
  expect_rank("batch_indices", images, 1);
  expect_shape("the rois", real_input(c, 1), {images.numel(), 4});
  const bool takes_max = position_among(c, "mode", {"avg", "max"}) == 1;
  const bool centred =
      c.opset() >= 16 && position_among(c, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const Tensor corners = to(c.tensor(1), x.dtype()) * c.float_attribute("spatial_scale", 1) - (centred ? 0.5 : 0.0);
  // A subscript would wrap a negative index; this lookup refuses it.
  Regions regions = {.images = index_select(positions(x.size(0), x), 0, images),
                     .bins = {extent_attribute(c, "output_height", 1), extent_attribute(c, "output_width", 1)}};
  for (const int dim : {0, 1}) {
    regions.starts[dim] = select(corners, 1, 1 - dim);
    const Tensor extent = select(corners, 1, 3 - dim) - regions.starts[dim];
    regions.bin_sizes[dim] = (centred ? extent : clamp_min(extent, 1)) / regions.bins[dim];
  }
  const int64_t ratio = c.int_attribute("sampling_ratio", 0);
  SORUS_EXPECT(ratio >= 0 && ratio <= kMostSamples, "'sampling_ratio' must be between 0 and {}, but is {}",
               kMostSamples, ratio);
  if (ratio > 0) return c.output(to(pool_regions(x, regions, {ratio, ratio}, takes_max), c.tensor(0).dtype()));

  // A region's size decides how many points it takes, so those that take equally many are pooled together.
  const std::vector<double> heights = to_vector<double>(regions.bin_sizes[0]),
                            widths = to_vector<double>(regions.bin_sizes[1]);
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> groups;
  for (int64_t i = 0; i < images.numel(); ++i) {
    SORUS_EXPECT(heights[i] <= kMostSamples && widths[i] <= kMostSamples,
                 "region {} has bins of more than {} pixels on a side", i, kMostSamples);
    if (heights[i] > 0 && widths[i] > 0) groups[{std::ceil(heights[i]), std::ceil(widths[i])}].push_back(i);
  }
  const Tensor y = new_zeros(x, {images.numel(), x.size(1), regions.bins[0], regions.bins[1]});
  for (const auto& [samples, members] : groups) {
    const Tensor chosen = tensor(members, {.device = x.device()});
    Regions some = regions;
    for (Tensor* part : {&some.images, &some.starts[0], &some.starts[1], &some.bin_sizes[0], &some.bin_sizes[1]}) {
      *part = index_select(*part, 0, chosen);
    }
    index_copy_(y, 0, chosen, pool_regions(x, some, samples, takes_max));
  }
  c.output(to(y, c.tensor(0).dtype()));
}

const Registration kRows({
    {"NonMaxSuppression", 10, {2, 5}, "center_point_box", non_max_suppression, {.settings = inputs({2, 3, 4})}},
    {"RoiAlign", 10, {3}, "mode output_height output_width sampling_ratio spatial_scale", roi_align},
    {"RoiAlign",
     16,
     {3},
     "mode output_height output_width sampling_ratio spatial_scale coordinate_transformation_mode",
     roi_align},
});

}  // namespace
}  // namespace sorus::onnx
