// Depthwise convolution of channels-last images, with vectors along the channels. It needs no copy of the images.
#include <cstring>

#include "backends/cpu/conv/bounds.h"
#include "backends/cpu/conv/loops.h"
#include "backends/cpu/conv/packed.h"
#include "backends/cpu/epilogue.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

constexpr int64_t kElementsOfTask = 16384;
constexpr int64_t kMaxSums = 32;
/// Planning visits every position of an axis.
constexpr int64_t kLongestAxis = 1 << 20;

bool is_served(const Correlation& c) {
  return c.is_depthwise() && c.source.channel == 1 && c.target.channel == 1 && c.groups >= arithmetic_loops().lanes &&
         std::max(c.rows.target_size, c.columns.target_size) <= kLongestAxis;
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

  ListView<TapOffsets> taps_of(const Segment& segment) const {
    return {taps.data() + segment.taps.begin, static_cast<size_t>(segment.taps.size())};
  }

  std::vector<TapOffsets> taps;
  std::vector<Segment> segments;
};

/// All pixels of the target as runs. The loops want the weight as (taps, channels), padded to cache lines.
class Runs {
 public:
  explicit Runs(const Correlation& correlation)
      : c_(correlation),
        stride_(round_up(c_.groups, prim::kPackedChannels)),
        rows_(c_.rows, c_.columns.kernel_size * stride_, c_.source.row, 1),
        columns_(c_.columns, stride_, c_.source.column, round_up(ceil_div(kElementsOfTask, c_.groups), 6)),
        per_row_(std::ssize(columns_.segments)),
        per_image_(std::ssize(rows_.segments) * per_row_) {}

  int64_t count() const { return c_.batch * per_image_; }
  int64_t grain() const { return ceil_div(kElementsOfTask * per_row_, c_.columns.target_size * c_.groups); }
  int64_t packed_size() const { return c_.taps() * stride_; }

  void pack(const float* weight, float* packed) const {
    copy_(weight, packed,
          {{1, 0, 0},
           {c_.rows.kernel_size, c_.weight.row, c_.columns.kernel_size * stride_},
           {c_.columns.kernel_size, c_.weight.column, stride_},
           {c_.groups, c_.weight.group, 1}});
  }

  void unpack(const float* packed, float* weight) const {
    copy_(packed, weight,
          {{1, 0, 0},
           {c_.groups, 1, c_.weight.group},
           {c_.rows.kernel_size, c_.columns.kernel_size * stride_, c_.weight.row},
           {c_.columns.kernel_size, stride_, c_.weight.column}});
  }

  /// Calls `visit` with each run in the range, and the offset of its first pixel in the target.
  void for_each(const float* source, Range range, FunctionRef<void(const DepthwiseRun&, int64_t)> visit) const {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const int64_t image = index / per_image_;
      const Segment& row = rows_.segments[index % per_image_ / per_row_];
      const Segment& column = columns_.segments[index % per_row_];
      visit({.source = source,
             .origin = image * c_.source.image + row.positions.begin * c_.rows.source_step * c_.source.row +
                       column.positions.begin * c_.columns.source_step * c_.source.column,
             .source_step = c_.columns.source_step * c_.source.column,
             .row_taps = rows_.taps_of(row),
             .column_taps = columns_.taps_of(column),
             .target_step = c_.columns.target_step * c_.target.column,
             .pixels = column.positions.size(),
             .channels = c_.groups},
            image * c_.target.image + (row.positions.begin * c_.rows.target_step + row.phase) * c_.target.row +
                (column.positions.begin * c_.columns.target_step + column.phase) * c_.target.column);
    }
  }

 private:
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  int64_t stride_;
  SegmentedAxis rows_, columns_;
  int64_t per_row_, per_image_;
};

}  // namespace

KernelPtr prepare_depthwise(const Correlation& c) {
  if (!is_served(c)) return nullptr;
  Runs planned(c);
  const KernelNeeds needs = {planned.packed_size() * int64_t{sizeof(float)}, c.flops()};
  return make_kernel(needs, [runs = std::move(planned), loop = arithmetic_loops().depthwise](const Launch& launch) {
    float* weight = static_cast<float*>(launch.workspace);
    runs.pack(launch.input<float>(1), weight);
    parallel_for(runs.count(), runs.grain(), [&](int64_t begin, int64_t end) {
      runs.for_each(launch.input<float>(0), {begin, end}, [&](const DepthwiseRun& run, int64_t offset) {
        loop(run, weight, launch.input<float>(2), nullptr, launch.output<float>(0) + offset);
      });
    });
  });
}

KernelPtr prepare_packed_depthwise(const Correlation& c, const Signature& signature) {
  return make_kernel(
      {.flops = c.flops()}, [runs = Runs(c), epilogue = EpilogueLoop(signature), limits = Limits(signature),
                             loop = arithmetic_loops().depthwise](const Launch& launch) {
        float* target = launch.output<float>(epilogue.first_output());
        const std::optional<Bounds> bounds = limits.in(launch);
        parallel_for(runs.count(), runs.grain(), [&](int64_t begin, int64_t end) {
          runs.for_each(launch.input<float>(0), {begin, end}, [&](const DepthwiseRun& run, int64_t offset) {
            loop(run, launch.input<float>(1), launch.input<float>(2), bounds ? &*bounds : nullptr, target + offset);
            if (!bounds) epilogue.apply(launch, offset, run.channels, run.pixels, run.target_step);
          });
        });
      });
}

KernelPtr prepare_depthwise_weight(const Correlation& c) {
  if (!is_served(c)) return nullptr;
  Runs planned(c);
  const int64_t sums = std::clamp<int64_t>(c.batch * c.positions() / 96, 1, kMaxSums), size = planned.packed_size();
  const KernelNeeds needs = {sums * size * int64_t{sizeof(float)}, c.flops()};
  return make_kernel(
      needs, [=, runs = std::move(planned), workers = c.workers(), loops = arithmetic_loops()](const Launch& launch) {
        float* total = static_cast<float*>(launch.workspace);
        parallel_tasks(sums, workers, [&](int64_t part, int) {
          float* sum = total + part * size;
          std::memset(sum, 0, size * sizeof(float));
          runs.for_each(launch.input<float>(0), {part * runs.count() / sums, (part + 1) * runs.count() / sums},
                        [&](const DepthwiseRun& run, int64_t offset) {
                          loops.depthwise_weight(run, launch.input<float>(1) + offset, sum);
                        });
        });
        for (int64_t part = 1; part < sums; ++part) loops.add(total, total + part * size, size);
        runs.unpack(total, launch.output<float>(0));
      });
}

}  // namespace sorus::cpu::conv
