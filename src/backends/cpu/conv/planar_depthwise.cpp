// Depthwise convolution and its transpose of images that lie plane by plane, with vectors along the rows. A task stages
// a box of a few channels, so that it stays in the L1 cache.
#include <new>

#include "backends/cpu/conv/staging.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

/// The rows of a tile keep each other's multiply-adds in flight.
constexpr int64_t kFewestRows = 4;
/// Shorter rows are slow to copy one by one.
constexpr int64_t kFewestColumns = 4;
/// All taps form one sum, whose error grows with its length.
constexpr int64_t kMostTaps = 256;
constexpr int64_t kStagedFloats = 4096;
constexpr int kTallestStack = PlaneProduct::kTallestStack;

/// Of a task, in all its channels.
int64_t max_positions(const Correlation& c) {
  return std::max<int64_t>(kStagedFloats / c.rows.source_step / c.columns.source_step, 256);
}

/// Images that are narrower than a vector lie side by side.
int64_t images_together(const Correlation& c) {
  if (c.columns.positions() >= arithmetic_loops().lanes) return 1;
  return std::clamp<int64_t>(max_positions(c) / c.positions(), 1, std::min<int64_t>(c.batch, 8));
}

/// The taps that give one phase of the rows and one of the columns.
struct StackedTaps {
  std::vector<TapOffsets> stacks[kTallestStack];
};

class PlanarDepthwise final : public Kernel {
 public:
  explicit PlanarDepthwise(const Correlation& correlation)
      : c_(correlation),
        max_positions_(max_positions(c_)),
        channels_(std::clamp<int64_t>(max_positions_ / images_together(c_) / c_.positions(), 1,
                                      std::min<int64_t>(c_.groups, 32))),
        blocks_(ceil_div(c_.groups, channels_)),
        staging_(c_, {.channels = channels_,
                      .max_positions = max_positions_ / channels_,
                      .per_vector = static_cast<double>(channels_ * (c_.taps() + 2)),
                      .per_box = 500 + 100.0 * static_cast<double>(channels_),
                      .tasks_per_box = blocks_,
                      .by_rows = true}),
        workers_(c_.workers_for(staging_.boxes() * blocks_)),
        out_stride_(std::max(staging_.row_pitch(), lanes_)),
        out_size_(staging_.box(0).rows.size() * out_stride_) {
    for (const std::vector<Tap>& rows : c_.rows.phases) {
      for (const std::vector<Tap>& columns : c_.columns.phases) {
        StackedTaps& phase = phases_.emplace_back();
        for (const Tap column : columns) stack(rows, column, phase);
      }
    }
    Parts parts;
    parts.take(ceil_div(sizeof(Box), sizeof(float)));
    planes_ = parts.take(staging_.size());
    out_ = parts.take(channels_ * out_size_ * std::ssize(c_.columns.phases));
    worker_size_ = parts.size();
    needs_ = {workers_ * worker_size_ * int64_t{sizeof(float)}, c_.flops()};
  }

  void launch(const Launch& launch) const override {
    float* workspace = static_cast<float*>(launch.workspace);
    // Each worker remembers which box it has staged.
    for (int worker = 0; worker < workers_; ++worker) new (workspace + worker * worker_size_) Box{};
    parallel_tasks(staging_.boxes() * blocks_, workers_, [&](int64_t task, int worker) {
      run_task(launch, staging_.box(task / blocks_), piece(task % blocks_, channels_, c_.groups),
               workspace + worker * worker_size_);
    });
  }

 private:
  /// Adds the taps of one column of the kernel.
  void stack(const std::vector<Tap>& rows, Tap column, StackedTaps& phase) {
    std::vector<TapOffsets> taps;
    for (const Tap row : rows) {
      taps.push_back({row.index * c_.weight.row + column.index * c_.weight.column, staging_.offset(row, column)});
    }
    std::ranges::sort(taps, {}, &TapOffsets::source);
    for (int64_t begin = 0, end = 1; begin < std::ssize(taps); begin = end++) {
      for (; end < std::ssize(taps) && taps[end].source == taps[end - 1].source + staging_.row_pitch(); ++end) {
        const int64_t step = taps[end].weight - taps[end - 1].weight;
        if (weight_step_ != 0 && step != weight_step_) break;  // one copy happens to end a row before the next
        weight_step_ = step;
      }
      const int64_t count = end - begin, stacks = ceil_div(count, kTallestStack);
      for (int64_t i = 0; i < stacks; ++i) {
        const int64_t first = i * count / stacks, height = (i + 1) * count / stacks - first;
        phase.stacks[height - 1].push_back(taps[begin + first]);
      }
    }
  }

  void run_task(const Launch& launch, const Box& box, Range channels, float* workspace) const {
    staging_.stage(launch.input<float>(0), channels, box, *std::launder(reinterpret_cast<Box*>(workspace)),
                   workspace + planes_);
    const int64_t width = (box.images.size() - 1) * staging_.pitch() + box.columns.size();
    const int64_t column_phases = std::ssize(c_.columns.phases);
    const bool writes_directly = box.images.size() == 1 && width >= lanes_ && c_.columns.target_step == 1;
    const int64_t row_stride = c_.rows.target_step * c_.target.row;
    PlaneProduct product = {.source_stride = staging_.row_pitch(),
                            .weight_step = weight_step_,
                            .out_stride = writes_directly ? row_stride : out_stride_,
                            .width = std::max(width, lanes_)};
    // The next task reads the same part of the next channels.
    const Box read = staging_.source_of(box);
    const float* upcoming =
        launch.input<float>(0) + box.images.begin * c_.source.image + read.rows.begin * c_.source.row;
    const bool is_one_run = read.images.size() == 1 && read.columns.size() == c_.source.row;
    for (int64_t row_phase = 0; row_phase < std::ssize(c_.rows.phases); ++row_phase) {
      product.rows = std::min(box.rows.end, c_.rows.positions(row_phase)) - box.rows.begin;
      if (product.rows <= 0) continue;
      float* target = launch.output<float>(0) + box.images.begin * c_.target.image +
                      channels.begin * c_.target.channel + box.rows.begin * row_stride + row_phase * c_.target.row +
                      box.columns.begin * c_.columns.target_step;
      for (int64_t phase = 0; phase < column_phases; ++phase) {
        std::ranges::copy(phases_[row_phase * column_phases + phase].stacks, product.stacks);
        for (int64_t i = 0, channel = channels.begin; channel < channels.end; ++i, ++channel) {
          product.source = workspace + planes_ + i * staging_.channel_size();
          product.weight = launch.input<float>(1) + channel * c_.weight.group;
          product.bias = launch.inputs[2] ? launch.input<float>(2)[channel] : 0;
          product.out =
              writes_directly ? target + i * c_.target.channel : workspace + out_ + (phase * channels_ + i) * out_size_;
          const bool fetches = is_one_run && row_phase + phase == 0 && channel + channels_ < c_.groups;
          product.upcoming = upcoming + (fetches ? channel + channels_ : 0) * c_.source.channel;
          product.upcoming_count = fetches ? read.positions() : 0;
          correlate_(product);
        }
      }
      if (!writes_directly) write(workspace + out_, box, product.rows, channels.size(), target);
    }
  }

  /// `out` holds one phase of the rows, and all of the columns.
  void write(const float* out, const Box& box, int64_t rows, int64_t channels, float* target) const {
    const int64_t step = c_.columns.target_step, of_phase = channels_ * out_size_;
    const Extent images = {box.images.size(), staging_.pitch(), c_.target.image};
    const Extent lines = {rows, out_stride_, c_.rows.target_step * c_.target.row};
    if (step != 2) {
      for (int64_t phase = 0; phase < std::ssize(c_.columns.phases); ++phase) {
        const int64_t width = std::min(box.columns.end, c_.columns.positions(phase)) - box.columns.begin;
        copy_(out + phase * of_phase, target + phase,
              {{channels, out_size_, c_.target.channel}, images, lines, {width, 1, step}});
      }
      return;
    }
    // Two phases are woven by vectors. The last position may have only the first.
    const int64_t width = std::min(box.columns.end * step, c_.columns.target_size) - box.columns.begin * step;
    for (int64_t channel = 0; channel < channels; ++channel, out += out_size_, target += c_.target.channel) {
      copy_(out, target, {images, lines, {width / step, 1, step}, {step, of_phase, 1}});
      copy_(out + width / step, target + width / step * step, {{1, 0, 0}, images, lines, {width % step, of_phase, 1}});
    }
  }

  int64_t lanes_ = arithmetic_loops().lanes;
  decltype(ArithmeticLoops::correlate_plane) correlate_ = arithmetic_loops().correlate_plane;
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  int64_t max_positions_;
  int64_t channels_, blocks_;  ///< The channels of a task, and the tasks of a box.
  Staging staging_;
  int workers_;
  int64_t out_stride_, out_size_;  ///< Of a plane of results that is copied to the target.
  std::vector<StackedTaps> phases_;
  int64_t weight_step_ = 0;
  int64_t planes_, out_, worker_size_;  ///< A worker's share of the workspace.
};

}  // namespace

KernelPtr prepare_planar_depthwise(const Correlation& c) {
  if (!c.is_depthwise() || c.source.column != 1 || c.target.column != 1 || c.taps() > kMostTaps) return nullptr;
  // The tiled kernel runs its vectors across the ends of rows, and so fills them on any image.
  const bool fills_vectors = 2 * images_together(c) * c.columns.positions() >= arithmetic_loops().lanes;
  if (!fills_vectors || c.rows.positions() < kFewestRows || c.columns.positions() < kFewestColumns) return nullptr;
  return std::make_unique<PlanarDepthwise>(c);
}

}  // namespace sorus::cpu::conv
