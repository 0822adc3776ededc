// 3x3 convolution by Winograd's method. A task transforms the inputs of a batch of squares, multiplies them by a block
// of the weight at each point, and transforms the products back, all within its own caches. Images that are
// not channels-last are transposed on the way, a patch at a time.
#include <atomic>
#include <new>

#include "backends/cpu/conv/packed.h"
#include "backends/cpu/conv/squares.h"
#include "backends/cpu/conv/staging.h"
#include "backends/cpu/epilogue.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

// A small batch of squares stays in the L2 cache. A large one reads the weight less often, which counts once that comes
// from further away.
constexpr int64_t kSmallBatch = 30, kLargeBatch = 48;
constexpr int64_t kLargeWeightBytes = 4 << 20;

Squares squares_of(const Correlation& c, const prim::PackedConvolutionAttributes& attributes) {
  const auto start = [&](int axis) {
    const int64_t padding = attributes.convolution.padding[axis];
    return attributes.weight.transposed ? padding - 2 : -padding;
  };
  return {c, prim::square_side(attributes.weight.packing), start(0), start(1)};
}

class Winograd final : public WinogradKernel {
 public:
  Winograd(const Correlation& correlation, const Signature& signature)
      : c_(correlation),
        squares_(squares_of(c_, signature.attributes.as<prim::PackedConvolutionAttributes>())),
        transforms_(winograd_loops(squares_.side())),
        epilogue_(signature),

        blocks_(ceil_div(c_.outputs, kBlockOutputs)),
        unit_(is_staged() && squares_.across() <= kLargeBatch ? squares_.across() : 1),
        batches_(count_batches()),
        input_pitch_(round_up(c_.inputs, loops_.lanes)),
        output_pitch_(std::min(kBlockOutputs, round_up(c_.outputs, loops_.lanes))),
        depth_(even_size(c_.inputs, max_panel_rows(loops_))),
        zeros_(c_.inputs) {
    const int64_t largest = ceil_div(units(), batches_) * unit_;
    for (int64_t row = 0; row < largest; ++row) row_offsets_.push_back(row * input_pitch_);
    input_stride_ = point_stride(largest * input_pitch_);
    output_stride_ = point_stride(largest * output_pitch_);
    workers_ = c_.workers_for(batches_ * blocks_);
    Parts parts;
    parts.take(ceil_div(sizeof(int64_t), sizeof(float)));
    inputs_ = parts.take(squares_.points() * input_stride_);
    products_ = parts.take(squares_.points() * output_stride_);
    staged_ = parts.take(std::max(c_.source.channel == 1 ? 0 : squares_.source_pixels(largest) * c_.inputs,
                                  c_.target.channel == 1 ? 0 : squares_.target_pixels(largest) * output_pitch_));
    worker_size_ = parts.size();
    needs_ = {workers_ * worker_size_ * int64_t{sizeof(float)}, c_.flops()};
  }

  bool run(const Launch& launch) const override {
    std::atomic<bool> is_finite = true;
    float* workspace = static_cast<float*>(launch.workspace);
    // Each worker remembers which batch it has transformed.
    for (int worker = 0; worker < workers_; ++worker) new (workspace + worker * worker_size_) int64_t{-1};
    parallel_tasks(batches_ * blocks_, workers_, [&](int64_t task, int worker) {
      float* own = workspace + worker * worker_size_;
      const int64_t batch = task / blocks_;
      const Range squares = batch_at(batch);
      const Range outputs = piece(task % blocks_, kBlockOutputs, c_.outputs);
      if (std::exchange(*std::launder(reinterpret_cast<int64_t*>(own)), batch) != batch) {
        read(launch.input<float>(0), squares, own + staged_, own + inputs_);
      }
      multiply(own + inputs_, launch.input<float>(1), squares.size(), outputs, own + products_);
      if (!write(launch, own + products_, squares, outputs, own + staged_)) is_finite = false;
    });
    return is_finite;
  }

 private:
  bool is_staged() const { return c_.source.channel != 1 || c_.target.channel != 1; }
  int64_t units() const { return squares_.count() / unit_; }
  Range batch_at(int64_t index) const {
    return {index * units() / batches_ * unit_, (index + 1) * units() / batches_ * unit_};
  }

  int64_t count_batches() const {
    const int64_t weight_bytes = squares_.points() * c_.inputs * c_.outputs * int64_t{sizeof(float)};
    const int64_t wanted = weight_bytes > kLargeWeightBytes ? kLargeBatch : kSmallBatch;
    int64_t batches = ceil_div(units(), std::max<int64_t>((wanted + unit_ / 2) / unit_, 1));
    while (batches * blocks_ % c_.workers() != 0 && units() / (batches + 1) * unit_ >= 2 * loops_.rows) ++batches;
    return batches;
  }

  Pixels<const float> stage(const Pixels<const float>& part, float* staged) const {
    const int64_t row = part.columns.size() * c_.inputs;
    copy_(part.first, staged,
          {{1, 0, 0},
           {part.rows.size(), part.row_stride, row},
           {part.columns.size(), part.column_stride, c_.inputs},
           {c_.inputs, c_.source.channel, 1}});
    return {staged, part.rows, part.columns, row, c_.inputs};
  }

  void read(const float* source, Range squares, float* staged, float* inputs) const {
    squares_.for_each_patch(squares, [&](const Patch& patch) {
      Pixels<const float> part = squares_.source_of(patch, source);
      if (c_.source.channel != 1) part = stage(part, staged);
      squares_.for_each_source(patch, part, zeros_.data(), [&](const float* const* pixels) {
        transforms_.input(pixels, c_.inputs, std::exchange(inputs, inputs + input_pitch_), input_stride_);
      });
    });
  }

  void multiply(const float* inputs, const float* weight, int64_t squares, Range outputs, float* products) const {
    const int64_t padded = round_up(outputs.size(), loops_.lanes);
    Run run = {};
    PanelProduct product = {.row_offsets = row_offsets_.data(),
                            .rows = squares,
                            .panel = weight + outputs.begin * squares_.points() * c_.inputs,
                            .runs = {&run, size_t{1}},
                            .out_stride = output_pitch_};
    for (int64_t point = 0; point < squares_.points(); ++point) {
      product.scalars = inputs + point * input_stride_;
      for (int64_t first = 0; first < padded; first += loops_.width) {
        product.width = std::min(loops_.width, padded - first);
        product.out = products + point * output_stride_ + first;
        for (int64_t input = 0; input < c_.inputs; input += depth_) {
          run = {input, input, std::min(depth_, c_.inputs - input)};
          product.accumulate = input > 0;
          loops_.multiply(product);
        }
        product.panel += c_.inputs * product.width;
      }
    }
  }

  /// Returns whether all that it wrote was finite. Only a channels-last target has an epilogue.
  bool write(const Launch& launch, const float* products, Range squares, Range outputs, float* staged) const {
    float* images = launch.output<float>(epilogue_.first_output());
    const float* bias = launch.inputs[2] ? launch.input<float>(2) + outputs.begin : nullptr;
    alignas(64) float discarded[kBlockOutputs];
    bool is_finite = true;
    squares_.for_each_patch(squares, [&](const Patch& patch) {
      const Pixels<float> target = squares_.target_of(patch, images + outputs.begin * c_.target.channel);
      const int64_t height = target.rows.size(), width = target.columns.size();
      const Pixels<float> copy = {staged, target.rows, target.columns, width * output_pitch_, output_pitch_};
      squares_.for_each_target(patch, c_.target.channel == 1 ? target : copy, +discarded, [&](float* const* pixels) {
        is_finite &= transforms_.output(products, output_stride_, outputs.size(), bias, pixels);
        products += output_pitch_;
      });
      if (c_.target.channel == 1) {
        for (int64_t row = 0; row < height; ++row) {
          epilogue_.apply(launch, target.first - images + row * target.row_stride, outputs.size(), width, c_.outputs);
        }
      } else {
        copy_(staged, target.first,
              {{1, 0, 0},
               {height, copy.row_stride, target.row_stride},
               {width, copy.column_stride, target.column_stride},
               {outputs.size(), 1, c_.target.channel}});
      }
    });
    return is_finite;
  }

  const PanelLoops& loops_ = panel_loops();
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  Squares squares_;
  const WinogradLoops& transforms_;
  EpilogueLoop epilogue_;
  int workers_;
  int64_t blocks_;
  int64_t unit_;  ///< Batches are multiples of this: whole rows of squares are cheaper to transpose.
  int64_t batches_;
  /// The inputs and the products are each (points, squares, channels).
  int64_t input_pitch_, output_pitch_, input_stride_, output_stride_;
  int64_t depth_;  ///< The inputs of one product.
  std::vector<float> zeros_;
  std::vector<int64_t> row_offsets_;
  int64_t inputs_, products_, staged_, worker_size_;  ///< A worker's share of the workspace.
};

}  // namespace

std::unique_ptr<const WinogradKernel> prepare_winograd(const Correlation& correlation, const Signature& signature) {
  return std::make_unique<Winograd>(correlation, signature);
}

}  // namespace sorus::cpu::conv
