// Depthwise convolution of channels-last images, with vectors along the channels. It needs no copy of the images.
#include <cstring>

#include "backends/cpu/conv/correlation.h"
#include "backends/cpu/conv/loops.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

constexpr int64_t kElementsOfTask = 16384;
constexpr int64_t kMaxSums = 32;

bool is_served(const Correlation& c) {
  return c.is_depthwise() && c.source.channel == 1 && c.target.channel == 1 && c.groups >= arithmetic_loops().lanes;
}

/// Neighbouring positions of one phase that the same taps reach.
struct Segment {
  int64_t phase;
  Range positions;
  Range taps;
};

/// The taps of all phases of an axis, and its positions cut into segments of at most `longest`.
struct SegmentedAxis {
  SegmentedAxis(const Axis& axis, int64_t weight_stride, int64_t source_stride, int64_t longest) {
    for (int64_t phase = 0; phase < std::ssize(axis.phases); ++phase) {
      const int64_t first = std::ssize(taps);
      for (const Tap tap : axis.phases[phase]) taps.push_back({tap.index * weight_stride, tap.offset * source_stride});
      for (int64_t position = 0; position < axis.positions(phase); ++position) {
        Range reached = {first, first};
        for (const Tap tap : axis.phases[phase]) {
          reached.begin += position * axis.source_step + tap.offset < 0;
          reached.end += position * axis.source_step + tap.offset < axis.source_size;
        }
        if (position > 0 && segments.back().taps == reached && segments.back().positions.size() < longest) {
          ++segments.back().positions.end;
        } else {
          segments.push_back({phase, {position, position + 1}, reached});
        }
      }
    }
  }

  std::vector<TapOffsets> taps;
  std::vector<Segment> segments;
};

}  // namespace

KernelPtr prepare_depthwise(const Correlation& c) {
  if (!is_served(c)) return nullptr;
  const int64_t stride = round_up(c.groups, 16);
  const int64_t longest = round_up(ceil_div(kElementsOfTask, c.groups), 6);
  const SegmentedAxis rows(c.rows, c.columns.kernel_size * stride, c.source.row, 1);
  const SegmentedAxis columns(c.columns, stride, c.source.column, longest);
  const int64_t per_row = std::ssize(columns.segments), per_image = std::ssize(rows.segments) * per_row;
  const int64_t grain = ceil_div(kElementsOfTask * per_row, c.columns.target_size * c.groups);
  const KernelNeeds needs = {c.taps() * stride * int64_t{sizeof(float)}, c.flops()};
  return make_kernel(needs, [=, copy = copy_block_loop(), loop = arithmetic_loops().depthwise](const Launch& launch) {
    float* weight = static_cast<float*>(launch.workspace);
    copy(launch.input<float>(1), weight,
         {{1, 0, 0},
          {c.rows.kernel_size, c.weight.row, c.columns.kernel_size * stride},
          {c.columns.kernel_size, c.weight.column, stride},
          {c.groups, c.weight.group, 1}});
    parallel_for(c.batch * per_image, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t image = index / per_image;
        const Segment& row = rows.segments[index % per_image / per_row];
        const Segment& column = columns.segments[index % per_row];
        loop({.source = launch.input<float>(0),
              .origin = image * c.source.image + row.positions.begin * c.rows.source_step * c.source.row +
                        column.positions.begin * c.columns.source_step * c.source.column,
              .source_step = c.columns.source_step * c.source.column,
              .weight = weight,
              .bias = launch.input<float>(2),
              .row_taps = rows.taps.data() + row.taps.begin,
              .row_taps_end = rows.taps.data() + row.taps.end,
              .column_taps = columns.taps.data() + column.taps.begin,
              .column_taps_end = columns.taps.data() + column.taps.end,
              .target = launch.output<float>(0) + image * c.target.image +
                        (row.positions.begin * c.rows.target_step + row.phase) * c.target.row +
                        (column.positions.begin * c.columns.target_step + column.phase) * c.target.column,
              .target_step = c.columns.target_step * c.target.column,
              .pixels = column.positions.size(),
              .channels = c.groups});
      }
    });
  });
}

KernelPtr prepare_depthwise_weight(const Correlation& c) {
  if (!is_served(c)) return nullptr;
  std::vector<DepthwiseSpan> spans;
  for (const Tap tap : c.columns.phases[0]) {
    const Range inside = c.columns.inside(tap.offset, c.columns.target_size);
    spans.push_back(inside.size() == 0
                        ? DepthwiseSpan{}
                        : DepthwiseSpan{(inside.begin * c.columns.source_step + tap.offset) * c.source.column,
                                        inside.begin * c.target.column, inside.size()});
  }
  const int64_t rows = c.batch * c.rows.target_size;
  const int64_t sums = std::clamp<int64_t>(c.batch * c.positions() / 128, 1, std::min(rows, kMaxSums));
  const int64_t stride = round_up(c.groups, 16), size = c.taps() * stride;
  const KernelNeeds needs = {sums * size * int64_t{sizeof(float)}, c.flops()};
  return make_kernel(needs, [=, workers = c.workers(), copy = copy_block_loop(),
                             loops = arithmetic_loops()](const Launch& launch) {
    float* total = static_cast<float*>(launch.workspace);
    parallel_tasks(sums, workers, [&](int64_t part, int) {
      float* sum = total + part * size;
      std::memset(sum, 0, size * sizeof(float));
      for (int64_t index = part * rows / sums; index < (part + 1) * rows / sums; ++index) {
        const int64_t image = index / c.rows.target_size, row = index % c.rows.target_size;
        for (const Tap tap : c.rows.phases[0]) {
          const int64_t source_row = row * c.rows.source_step + tap.offset;
          if (source_row < 0 || source_row >= c.rows.source_size) continue;
          loops.depthwise_weight({.source = launch.input<float>(0) + image * c.source.image + source_row * c.source.row,
                                  .source_step = c.columns.source_step * c.source.column,
                                  .grad = launch.input<float>(1) + image * c.target.image + row * c.target.row,
                                  .grad_step = c.target.column,
                                  .spans = spans.data(),
                                  .taps = c.columns.kernel_size,
                                  .channels = c.groups,
                                  .sums = sum + tap.index * c.columns.kernel_size * stride,
                                  .sums_stride = stride});
        }
      }
    });
    for (int64_t part = 1; part < sums; ++part) loops.add(total, total + part * size, size);
    copy(total, launch.output<float>(0),
         {{1, 0, 0},
          {c.groups, 1, c.weight.group},
          {c.rows.kernel_size, c.columns.kernel_size * stride, c.weight.row},
          {c.columns.kernel_size, stride, c.weight.column}});
  });
}

}  // namespace sorus::cpu::conv
