// The gradient of the weight. The positions are now what is summed over: each staged element of the input is broadcast
// against vectors of output channels. With few output channels to a group, it takes dot products of planes instead.
// Boxes are dealt to a number of partial sums that depends on the shape alone.
#include <bit>
#include <cstring>
#include <new>

#include "backends/cpu/conv/staging.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

// One task's block of the weight. It is tall enough to repay transposing the gradient, and wide enough to repay staging
// the input.
constexpr int64_t kBlockRows = 320;
constexpr int64_t kBlockOutputs = 192;
constexpr int64_t kMaxTasks = 64;
constexpr int64_t kMinPositionsOfSum = 768;

/// The size of equal pieces of `count` that are at most about `limit`, in multiples of `unit`.
int64_t even_piece(int64_t count, int64_t limit, int64_t unit) {
  return std::min(count, round_up(ceil_div(count, ceil_div(count, limit)), unit));
}

class TiledWeight final : public Kernel {
 public:
  explicit TiledWeight(const Correlation& correlation)
      : c_(correlation),
        workers_(c_.workers()),
        by_dots_(c_.outputs * 2 < loops_.lanes || c_.outputs == 1),
        block_inputs_(even_piece(c_.inputs, ceil_div(kBlockRows, c_.taps()), c_.source.channel == 1 ? 16 : 8)),
        block_outputs_(even_piece(c_.outputs, kBlockOutputs, 48)),
        input_blocks_(ceil_div(c_.inputs, block_inputs_)),
        output_blocks_(ceil_div(c_.outputs, block_outputs_)),
        block_groups_(by_dots_ && input_blocks_ == 1 ? groups_to_stage(c_) : 1),
        blocks_(ceil_div(c_.groups, block_groups_) * input_blocks_ * output_blocks_),
        staging_(c_, box_work()) {
    const int64_t worthwhile = std::min(c_.batch * c_.positions() / kMinPositionsOfSum, kMaxTasks / blocks_);
    sums_ = std::min<int64_t>(staging_.boxes(), std::bit_floor<uint64_t>(std::max<int64_t>(worthwhile, 1)));
    stride_ = by_dots_ ? block_outputs_ : round_up(block_outputs_, loops_.lanes);
    group_size_ = block_inputs_ * c_.taps() * stride_;
    block_size_ = round_up(block_groups_ * group_size_, 16);

    const Box largest = staging_.box(0);
    grad_stride_ = round_up(staging_.flat_size(largest), 16);
    grad_size_ = by_dots_ ? block_groups_ * c_.outputs * grad_stride_ : largest.positions() * stride_;
    Parts parts;
    parts.take(ceil_div(sizeof(Box), sizeof(float)));
    planes_ = parts.take(staging_.size());
    grad_ = parts.take(grad_size_);
    steps_ = parts.take(largest.positions() * int64_t{sizeof(Step) / sizeof(float)});
    only_sum_ = parts.take(sums_ == 1 ? block_size_ : 0);
    worker_size_ = parts.size();
    const int64_t shared = sums_ == 1 ? 0 : blocks_ * sums_ * block_size_;
    needs_ = {(workers_ * worker_size_ + shared) * int64_t{sizeof(float)}, c_.flops()};

    for (const Tap row : c_.rows.phases[0]) {
      for (const Tap column : c_.columns.phases[0]) row_offsets_.push_back(staging_.offset(row, column));
    }
    for (int64_t row = c_.taps(); row < block_inputs_ * c_.taps(); ++row) {
      row_offsets_.push_back(row_offsets_[row - c_.taps()] + staging_.channel_size());
    }
  }

  bool offsets_fit() const { return staging_.size() <= INT32_MAX; }

  void launch(const Launch& launch) const override {
    float* workspace = static_cast<float*>(launch.workspace);
    float* partial_sums = workspace + workers_ * worker_size_;
    for (int worker = 0; worker < workers_; ++worker) new (workspace + worker * worker_size_) Box{};
    parallel_tasks(blocks_ * sums_, workers_, [&](int64_t task, int worker) {
      float* own = workspace + worker * worker_size_;
      float* sum = sums_ == 1 ? own + only_sum_ : partial_sums + task * block_size_;
      const Block block = block_at(task / sums_);
      const int64_t part = task % sums_, boxes = staging_.boxes();
      std::memset(sum, 0, block_size_ * sizeof(float));
      for (int64_t box = part * boxes / sums_; box < (part + 1) * boxes / sums_; ++box) {
        add_box(launch, block, staging_.box(box), own, sum);
      }
      if (sums_ == 1) write(block, sum, launch.output<float>(0));
    });
    if (sums_ == 1) return;
    parallel_for(blocks_, ceil_div(32768, sums_ * block_size_), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        float* total = partial_sums + block * sums_ * block_size_;
        for (int64_t part = 1; part < sums_; ++part) loops_.add(total, total + part * block_size_, block_size_);
        write(block_at(block), total, launch.output<float>(0));
      }
    });
  }

 private:
  /// Several whole groups, or part of one.
  struct Block {
    Range groups, inputs, outputs;
  };

  BoxWork box_work() const {
    const double sums = static_cast<double>(block_groups_ * block_inputs_ * c_.taps() * block_outputs_);
    const int64_t outputs = block_groups_ * block_outputs_;
    return {.channels = block_groups_ * block_inputs_,
            .max_positions = by_dots_ ? std::clamp<int64_t>(8192 / outputs, 1024, 4096)
                                      : std::clamp<int64_t>(49152 / outputs, 256, 1024),
            .per_vector = by_dots_ ? 2 * sums : 0,
            .per_box = 500 + sums * (by_dots_ ? 10 : 8.0 / loops_.lanes),
            .tasks_per_box = blocks_};
  }

  Block block_at(int64_t index) const {
    return {piece(index / input_blocks_ / output_blocks_, block_groups_, c_.groups),
            piece(index % input_blocks_, block_inputs_, c_.inputs),
            piece(index / input_blocks_ % output_blocks_, block_outputs_, c_.outputs)};
  }

  void add_box(const Launch& launch, const Block& block, const Box& box, float* workspace, float* sum) const {
    Box& held = *std::launder(reinterpret_cast<Box*>(workspace));
    float* planes = workspace + planes_;
    float* grad = workspace + grad_;
    // Lanes that hold no gradient must hold zeros.
    const bool same_sizes = box.images.size() == held.images.size() && box.rows.size() == held.rows.size() &&
                            box.columns.size() == held.columns.size();
    if (held.positions() == 0 || (by_dots_ && !same_sizes)) std::memset(grad, 0, grad_size_ * sizeof(float));
    const int64_t first_input = block.groups.begin * c_.inputs + block.inputs.begin;
    staging_.stage(launch.input<float>(0), {first_input, first_input + block.groups.size() * block.inputs.size()}, box,
                   held, planes);

    const float* source = launch.input<float>(1) + box.images.begin * c_.target.image +
                          (block.groups.begin * c_.outputs + block.outputs.begin) * c_.target.channel +
                          box.rows.begin * c_.target.row + box.columns.begin * c_.target.column;
    const int64_t height = box.rows.size(), width = box.columns.size();
    const int64_t rows = block.inputs.size() * c_.taps();
    if (by_dots_) {
      const int64_t channels = block.groups.size() * c_.outputs;
      copy_(source, grad,
            {{channels, c_.target.channel, grad_stride_},
             {box.images.size(), c_.target.image, staging_.pitch()},
             {height, c_.target.row, staging_.row_pitch()},
             {width, c_.target.column, 1}});
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t group = channel / c_.outputs;
        loops_.dots({grad + channel * grad_stride_, planes + group * c_.inputs * staging_.channel_size(),
                     row_offsets_.data(), rows, staging_.flat_size(box),
                     sum + group * group_size_ + channel % c_.outputs, stride_});
      }
      return;
    }
    copy_(source, grad,
          {{box.images.size(), c_.target.image, height * width * stride_},
           {height, c_.target.row, width * stride_},
           {width, c_.target.column, stride_},
           {block.outputs.size(), c_.target.channel, 1}});
    Step* steps = reinterpret_cast<Step*>(workspace + steps_);
    int64_t depth = 0;
    for (int64_t image = 0; image < box.images.size(); ++image) {
      for (int64_t row = 0; row < height; ++row) {
        const int64_t flat = row * staging_.row_pitch() + image * staging_.pitch();
        for (int64_t column = 0; column < width; ++column, ++depth) {
          steps[depth] = {static_cast<int32_t>(flat + column), static_cast<int32_t>(depth * stride_)};
        }
      }
    }
    loops_.multiply({.scalars = planes,
                     .row_offsets = row_offsets_.data(),
                     .rows = rows,
                     .vectors = grad,
                     .width = block.outputs.size(),
                     .steps = steps,
                     .depth = depth,
                     .out = sum,
                     .out_stride = stride_,
                     .accumulate = true});
  }

  void write(const Block& block, const float* sum, float* weight) const {
    weight += block.outputs.begin * c_.weight.output + block.inputs.begin * c_.weight.input;
    for (int64_t group = 0; group < block.groups.size(); ++group) {
      copy_(sum + group * group_size_, weight + (block.groups.begin + group) * c_.weight.group,
            {{block.outputs.size(), 1, c_.weight.output},
             {block.inputs.size(), c_.taps() * stride_, c_.weight.input},
             {c_.rows.kernel_size, c_.columns.kernel_size * stride_, c_.weight.row},
             {c_.columns.kernel_size, stride_, c_.weight.column}});
    }
  }

  const ArithmeticLoops& loops_ = arithmetic_loops();
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  int workers_;
  bool by_dots_;
  int64_t block_inputs_, block_outputs_, input_blocks_, output_blocks_, block_groups_, blocks_;
  Staging staging_;
  std::vector<int64_t> row_offsets_;  ///< In the planes, of each input channel and tap.
  int64_t sums_;                      ///< Partial sums of each block.
  /// A block's sum is (groups, inputs, taps, outputs).
  int64_t stride_, group_size_, block_size_;
  /// The gradient's copy is (outputs, flat index) for dot products, and otherwise (positions, outputs).
  int64_t grad_stride_, grad_size_;
  int64_t planes_, grad_, steps_, only_sum_, worker_size_;  ///< A worker's share of the workspace.
};

}  // namespace

KernelPtr prepare_tiled_weight(const Correlation& correlation) {
  auto kernel = std::make_unique<TiledWeight>(correlation);
  return kernel->offsets_fit() ? std::move(kernel) : nullptr;
}

}  // namespace sorus::cpu::conv
