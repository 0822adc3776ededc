// The gradient of a 3x3 weight by Winograd's method. The input and the gradient of each square are transformed, their
// products at each point are summed over the squares, and only the sums are transformed back. Squares are dealt to a
// number of partial sums that depends on the shape alone.
#include <bit>

#include "backends/cpu/conv/packed.h"
#include "backends/cpu/conv/squares.h"
#include "backends/cpu/conv/staging.h"
#include "backends/cpu/registry.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

constexpr int64_t kSide = 4, kPoints = 36, kTaps = 9;
/// Each block transforms its own channels, which costs more than large blocks lose in the L2 cache.
constexpr int64_t kBlockInputs = 128;
/// The depth of one product.
constexpr int64_t kSquaresOfBatch = 64;

/// Each partial sum must be transformed back, so short ones are only worth it for the first few tasks.
int64_t count_sums(int64_t squares, int64_t blocks) {
  const int64_t sums = std::max(std::min(squares / 32, 4 / blocks), std::min(squares / 128, 32 / blocks));
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(sums, 1)));
}

class WinogradWeight final : public Kernel {
 public:
  WinogradWeight(const Correlation& correlation, const prim::Pair& padding)
      : c_(correlation),
        squares_(c_, kSide, -padding[0], -padding[1]),

        block_inputs_(round_up(even_size(c_.inputs, kBlockInputs), loops_.lanes)),
        block_outputs_(round_up(even_size(c_.outputs, kBlockOutputs), loops_.lanes)),
        input_blocks_(ceil_div(c_.inputs, block_inputs_)),
        blocks_(input_blocks_ * ceil_div(c_.outputs, block_outputs_)),
        sums_(count_sums(squares_.count(), blocks_)),
        batch_(even_size(ceil_div(squares_.count(), sums_), kSquaresOfBatch)),
        plane_(block_inputs_ * block_outputs_),
        input_stride_(point_stride(batch_ * block_inputs_)),
        grad_stride_(point_stride(batch_ * block_outputs_)),
        sum_stride_(point_stride(plane_)),
        zeros_(std::max(block_inputs_, block_outputs_)) {
    for (int64_t row = 0; row < block_inputs_; ++row) row_offsets_.push_back(row);
    workers_ = c_.workers_for(blocks_ * sums_);
    Parts parts;
    inputs_ = parts.take(kPoints * input_stride_);
    grads_ = parts.take(kPoints * grad_stride_);
    points_ = parts.take(kPoints * sum_stride_);
    only_sum_ = parts.take(sums_ == 1 ? kTaps * plane_ : 0);
    worker_size_ = parts.size();
    const int64_t shared = sums_ == 1 ? 0 : blocks_ * sums_ * kTaps * plane_;
    needs_ = {(workers_ * worker_size_ + shared) * int64_t{sizeof(float)}, c_.flops()};
  }

  void launch(const Launch& launch) const override {
    float* workspace = static_cast<float*>(launch.workspace);
    float* partial_sums = workspace + workers_ * worker_size_;
    const int64_t size = kTaps * plane_;
    parallel_tasks(blocks_ * sums_, workers_, [&](int64_t task, int worker) {
      float* own = workspace + worker * worker_size_;
      const Block block = block_at(task / sums_);
      const int64_t part = task % sums_, begin = part * squares_.count() / sums_;
      const int64_t end = (part + 1) * squares_.count() / sums_;
      for (int64_t first = begin; first < end; first += batch_) {
        const Range squares = {first, std::min(end, first + batch_)};
        read(launch, block, squares, own);
        multiply(block, squares.size(), first > begin, own);
      }
      float* sum = sums_ == 1 ? own + only_sum_ : partial_sums + task * size;
      transforms_.weight_grad(own + points_, sum_stride_, plane_of(block), sum);
      if (sums_ == 1) write(block, sum, launch.output<float>(0));
    });
    if (sums_ == 1) return;
    parallel_tasks(blocks_, workers_, [&](int64_t index, int) {
      const Block block = block_at(index);
      float* total = partial_sums + index * sums_ * size;
      for (int64_t part = 1; part < sums_; ++part) add_(total, total + part * size, kTaps * plane_of(block));
      write(block, total, launch.output<float>(0));
    });
  }

 private:
  struct Block {
    Range inputs, outputs;
    int64_t pitch;  ///< The outputs, in whole vectors.
  };

  Block block_at(int64_t index) const {
    const Range outputs = piece(index / input_blocks_, block_outputs_, c_.outputs);
    return {piece(index % input_blocks_, block_inputs_, c_.inputs), outputs, round_up(outputs.size(), loops_.lanes)};
  }

  static int64_t plane_of(const Block& block) { return block.inputs.size() * block.pitch; }

  /// The inputs become (points, squares, channels), and the gradients (points, panels, squares, channels).
  void read(const Launch& launch, const Block& block, Range squares, float* workspace) const {
    float* inputs = workspace + inputs_;
    int64_t row = 0;
    squares_.for_each_patch(squares, [&](const Patch& patch) {
      const auto source = squares_.source_of(patch, launch.input<float>(0) + block.inputs.begin);
      squares_.for_each_source(patch, source, zeros_.data(), [&](const float* const* pixels) {
        transforms_.input(pixels, block.inputs.size(), std::exchange(inputs, inputs + block_inputs_), input_stride_);
      });
    });
    squares_.for_each_patch(squares, [&](const Patch& patch) {
      const auto grad = squares_.target_of(patch, launch.input<float>(1) + block.outputs.begin);
      squares_.for_each_target(patch, grad, zeros_.data(), [&](const float** pixels) {
        for (int64_t first = 0; first < block.pitch; first += loops_.width) {
          const int64_t width = std::min(loops_.width, block.pitch - first);
          const int64_t count = std::min(width, block.outputs.size() - first);
          transforms_.output_grad(pixels, count, workspace + grads_ + first * squares.size() + row * width,
                                  grad_stride_);
          for (int64_t i = 0; i < kSide * kSide; ++i) pixels[i] += count;
        }
        ++row;
      });
    });
  }

  void multiply(const Block& block, int64_t squares, bool accumulate, float* workspace) const {
    const Run run = {0, 0, squares};
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t first = 0; first < block.pitch; first += loops_.width) {
        loops_.multiply({.scalars = workspace + inputs_ + point * input_stride_,
                         .row_offsets = row_offsets_.data(),
                         .rows = block.inputs.size(),
                         .scalar_step = block_inputs_,
                         .panel = workspace + grads_ + point * grad_stride_ + first * squares,
                         .width = std::min(loops_.width, block.pitch - first),
                         .runs = {&run, size_t{1}},
                         .out = workspace + points_ + point * sum_stride_ + first,
                         .out_stride = block.pitch,
                         .accumulate = accumulate});
      }
    }
  }

  /// `sum` is (taps, inputs, outputs).
  void write(const Block& block, const float* sum, float* weight) const {
    copy_(sum, weight + block.outputs.begin * c_.weight.output + block.inputs.begin * c_.weight.input,
          {{block.outputs.size(), 1, c_.weight.output},
           {block.inputs.size(), block.pitch, c_.weight.input},
           {3, 3 * plane_of(block), c_.weight.row},
           {3, plane_of(block), c_.weight.column}});
  }

  const PanelLoops& loops_ = panel_loops();
  const WinogradLoops& transforms_ = winograd_loops(kSide);
  CopyBlock copy_ = copy_block_loop();
  decltype(ArithmeticLoops::add) add_ = arithmetic_loops().add;
  Correlation c_;
  Squares squares_;
  int workers_;
  int64_t block_inputs_, block_outputs_, input_blocks_, blocks_;
  int64_t sums_;   ///< Partial sums of each block.
  int64_t batch_;  ///< The most squares that are transformed together.
  int64_t plane_;  ///< The most values that a block has for one tap or point.
  int64_t input_stride_, grad_stride_, sum_stride_;
  std::vector<float> zeros_;
  std::vector<int64_t> row_offsets_;
  int64_t inputs_, grads_, points_, only_sum_, worker_size_;  ///< A worker's share of the workspace.
};

KernelPtr prepare(const Signature& signature) {
  return std::make_unique<WinogradWeight>(Correlation(signature, Correlation::Kind::Weight),
                                          signature.attributes.as<prim::ConvolutionAttributes>().padding);
}

const Registration kWinogradWeight(prim::winograd_weight, prepare);

}  // namespace
}  // namespace sorus::cpu::conv
