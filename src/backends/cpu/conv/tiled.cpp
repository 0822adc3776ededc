// Convolution and its transpose as a product with the weights where they lie: each weight is broadcast against vectors
// of positions. Nothing is repacked, so large weights cost one read however small the image is.
#include <cstring>
#include <new>

#include "backends/cpu/conv/lookahead.h"
#include "backends/cpu/conv/staging.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

// The output channels of one task are a cache line of a channels-last target, or several if the sums are so short that
// writing them matters.
constexpr int64_t kBlock = 16;
constexpr int64_t kWideBlock = 64;
constexpr int64_t kShortSum = 512;
/// Bounds the workspace for the windows of leftover positions.
constexpr int64_t kLongestDots = 32768;

/// The steps that give one phase of the rows and one of the columns.
struct Phase {
  int64_t row, column;
  std::vector<Step> steps;
};

/// What a worker remembers from task to task.
struct Held {
  int64_t item = -1;
  Box box = {};
};

int64_t count_taps(const Axis& axis) {
  int64_t count = 0;
  for (const std::vector<Tap>& taps : axis.phases) count += static_cast<int64_t>(taps.size());
  return count;
}

/// Whether each output channel's weights lie together, and all are used in one phase.
bool has_dense_filters(const Correlation& c) {
  const Layout filter = {.sizes = {c.inputs, c.rows.kernel_size, c.columns.kernel_size},
                         .strides = {c.weight.input, c.weight.row, c.weight.column}};
  return filter.is_dense() && c.rows.target_step == 1 && c.columns.target_step == 1 &&
         count_taps(c.rows) * count_taps(c.columns) == c.taps();
}

class Tiled final : public Kernel {
 public:
  explicit Tiled(const Correlation& correlation)
      : c_(correlation),
        workers_(c_.workers()),
        staged_groups_(groups_to_stage(c_)),
        group_blocks_(ceil_div(c_.groups, staged_groups_)),
        depth_(c_.inputs * count_taps(c_.rows) * count_taps(c_.columns)),
        block_(
            std::min(staged_groups_ * c_.outputs, c_.target.channel == 1 && depth_ < kShortSum ? kWideBlock : kBlock)),
        blocks_(ceil_div(staged_groups_ * c_.outputs, block_)),
        // A dot product loads more for each multiply-add than a tile does, and ends with a sum across lanes.
        leftover_share_(
            has_dense_filters(c_) && c_.groups == 1 && depth_ <= kLongestDots ? 1.5 / loops_.lanes + 24.0 / depth_ : 1),
        staging_(c_, box_work()) {
    const int64_t flat = staging_.flat_size(staging_.box(0));
    out_stride_ = round_up(flat, 16) | 16;
    Parts parts;
    parts.take(ceil_div(sizeof(Held), sizeof(float)));
    planes_ = parts.take(staging_.size());
    out_ = parts.take(block_ * out_stride_);
    leftovers_ = parts.take(leftover_share_ < 1 ? loops_.lanes * depth_ : 0);
    worker_size_ = parts.size();
    needs_ = {workers_ * worker_size_ * int64_t{sizeof(float)}, c_.flops()};
    for (int64_t row = 0; row < block_; ++row) row_offsets_[row] = row * c_.weight.output;
  }

  /// Fills the tables of steps, unless an offset is too large for them.
  bool plan_steps() {
    const int64_t filter_span = (c_.inputs - 1) * c_.weight.input + (c_.rows.kernel_size - 1) * c_.weight.row +
                                (c_.columns.kernel_size - 1) * c_.weight.column;
    if (std::max(filter_span, staging_.size()) > INT32_MAX) return false;
    // Channels-last weights are walked a cache line at a time, so that both operands stay local.
    const int64_t together = c_.weight.input == 1 ? 16 : 1;
    for (size_t i = 0; i < c_.rows.phases.size(); ++i) {
      for (size_t j = 0; j < c_.columns.phases.size(); ++j) {
        std::vector<TapOffsets> taps;
        for (const Tap row : c_.rows.phases[i]) {
          for (const Tap column : c_.columns.phases[j]) {
            taps.push_back({row.index * c_.weight.row + column.index * c_.weight.column, staging_.offset(row, column)});
          }
        }
        Phase& phase = phases_.emplace_back(Phase{static_cast<int64_t>(i), static_cast<int64_t>(j)});
        phase.steps.reserve(taps.size() * c_.inputs);
        for (int64_t first = 0; first < c_.inputs; first += together) {
          for (const TapOffsets tap : taps) {
            for (int64_t input = first; input < std::min(c_.inputs, first + together); ++input) {
              phase.steps.push_back({static_cast<int32_t>(input * c_.weight.input + tap.weight),
                                     static_cast<int32_t>(input * staging_.channel_size() + tap.source)});
            }
          }
        }
      }
    }
    return true;
  }

  void launch(const Launch& launch) const override {
    float* workspace = static_cast<float*>(launch.workspace);
    for (int worker = 0; worker < workers_; ++worker) new (workspace + worker * worker_size_) Held;
    parallel_tasks(staging_.boxes() * group_blocks_ * blocks_, workers_,
                   [&](int64_t task, int worker) { run_task(launch, task, workspace + worker * worker_size_); });
  }

 private:
  BoxWork box_work() const {
    const int64_t outputs = staged_groups_ * c_.outputs;
    // With a single output channel, loads set the pace.
    const double per_vector = static_cast<double>(staged_groups_ * std::max<int64_t>(c_.outputs, 2) * (depth_ + 6));
    return {.channels = staged_groups_ * c_.inputs,
            .max_positions = std::min<int64_t>(4096, 16384 / block_),
            .per_vector = per_vector,
            .per_box = 0.3 * per_vector + 100.0 * outputs + 500,
            .leftover_share = leftover_share_,
            .tasks_per_box = group_blocks_ * blocks_};
  }

  /// How many of the last positions go through dot products, so that no vector is mostly empty.
  int64_t count_leftovers(int64_t flat) const {
    const int64_t rest = flat % loops_.lanes;
    return rest * leftover_share_ < 1 ? rest : 0;
  }

  void run_task(const Launch& launch, int64_t task, float* workspace) const {
    const int64_t item = task / blocks_;
    const Box box = staging_.box(item / group_blocks_);
    const Range groups = piece(item % group_blocks_, staged_groups_, c_.groups);
    const Range channels = piece(task % blocks_, block_, groups.size() * c_.outputs);
    if (channels.size() <= 0) return;
    const int64_t flat = staging_.flat_size(box);
    const int64_t leftovers = count_leftovers(flat), width = flat - leftovers;
    float* planes = workspace + planes_;
    float* out = workspace + out_;
    float* windows = workspace + leftovers_;

    if (Held& held = *std::launder(reinterpret_cast<Held*>(workspace)); std::exchange(held.item, item) != item) {
      staging_.stage(launch.input<float>(0), {groups.begin * c_.inputs, groups.end * c_.inputs}, box, held.box, planes);
      for (int64_t i = 0; i < leftovers; ++i) {
        for (const Step step : phases_[0].steps) windows[i * depth_ + step.scalar] = planes[step.vector + width + i];
      }
    }
    const int64_t first = groups.begin * c_.outputs + channels.begin;
    Lookahead lookahead(channels.size() * width * depth_);
    lookahead.add(launch.output<float>(0), c_.target, {first, first + channels.size()}, target_of(box));
    look_at_next(item + 1, task % blocks_, launch.input<float>(0), lookahead);
    for (const Phase& phase : phases_) {
      for (int64_t done = 0; done < channels.size();) {
        const int64_t group = (first + done) / c_.outputs, output = (first + done) % c_.outputs;
        const Product product = {
            .scalars = launch.input<float>(1) + group * c_.weight.group + output * c_.weight.output,
            .row_offsets = row_offsets_,
            .rows = std::min(channels.size() - done, c_.outputs - output),
            .vectors = planes + (group - groups.begin) * c_.inputs * staging_.channel_size(),
            .width = width,
            .steps = phase.steps.data(),
            .depth = static_cast<int64_t>(phase.steps.size()),
            .out = out + done * out_stride_,
            .out_stride = out_stride_,
            .lookahead = &lookahead,
            .bias = launch.inputs[2] ? launch.input<float>(2) + first + done : nullptr};
        loops_.multiply(product);
        for (int64_t i = 0; i < leftovers; ++i) {
          float* sums = product.out + width + i;
          for (int64_t row = 0; row < product.rows; ++row)
            sums[row * out_stride_] = product.bias ? product.bias[row] : 0;
          loops_.dots({windows + i * depth_, product.scalars, row_offsets_, product.rows, depth_, sums, out_stride_});
        }
        done += product.rows;
      }
      write(out, box, phase, {first, first + channels.size()}, launch.output<float>(0));
    }
  }

  Box target_of(const Box& box) const {
    const auto spread = [](const Axis& axis, Range positions) -> Range {
      return {positions.begin * axis.target_step, std::min(axis.target_size, positions.end * axis.target_step)};
    };
    return {box.images, spread(c_.rows, box.rows), spread(c_.columns, box.columns)};
  }

  /// Each task of one item fetches its share of the channels that the next will stage.
  void look_at_next(int64_t item, int64_t block, const float* source, Lookahead& lookahead) const {
    if (item == staging_.boxes() * group_blocks_) return;
    const Range groups = piece(item % group_blocks_, staged_groups_, c_.groups);
    const int64_t first = groups.begin * c_.inputs, count = groups.size() * c_.inputs;
    const Range share = piece(block, round_up(ceil_div(count, blocks_), c_.source.channel == 1 ? 16 : 1), count);
    lookahead.add(source, c_.source, {first + share.begin, first + share.end},
                  staging_.source_of(staging_.box(item / group_blocks_)));
  }

  void write(const float* out, const Box& box, const Phase& phase, Range channels, float* target) const {
    const int64_t rows = std::min(box.rows.end, c_.rows.positions(phase.row)) - box.rows.begin;
    const int64_t columns = std::min(box.columns.end, c_.columns.positions(phase.column)) - box.columns.begin;
    if (rows <= 0 || columns <= 0) return;
    copy_(out,
          target + box.images.begin * c_.target.image + channels.begin * c_.target.channel +
              (box.rows.begin * c_.rows.target_step + phase.row) * c_.target.row +
              (box.columns.begin * c_.columns.target_step + phase.column) * c_.target.column,
          {{box.images.size(), staging_.pitch(), c_.target.image},
           {channels.size(), out_stride_, c_.target.channel},
           {rows, staging_.row_pitch(), c_.rows.target_step * c_.target.row},
           {columns, 1, c_.columns.target_step * c_.target.column}});
  }

  const ArithmeticLoops& loops_ = arithmetic_loops();
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  int workers_;
  int64_t staged_groups_, group_blocks_;
  int64_t depth_;           ///< The steps of all phases.
  int64_t block_, blocks_;  ///< Of output channels, for the groups that are staged together.
  double leftover_share_;
  Staging staging_;
  std::vector<Phase> phases_;
  int64_t row_offsets_[kWideBlock];
  int64_t out_stride_;
  int64_t planes_, out_, leftovers_, worker_size_;  ///< A worker's share of the workspace.
};

}  // namespace

KernelPtr prepare_tiled(const Correlation& correlation) {
  auto kernel = std::make_unique<Tiled>(correlation);
  return kernel->plan_steps() ? std::move(kernel) : nullptr;
}

}  // namespace sorus::cpu::conv
