// Convolution and its transpose on packed weights: each channel of a few pixels is broadcast against vectors of output
// channels. A task takes one box of positions and a block of output channels. It reads a channels-last source where it
// lies, unless there is padding; then, and for other layouts, it makes a padded channels-last copy of what it reads.
#include <new>

#include "backends/cpu/conv/bounds.h"
#include "backends/cpu/conv/packed.h"
#include "backends/cpu/conv/staging.h"
#include "backends/cpu/epilogue.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

/// Enough to hide fetching the weights from memory, and few enough for the box's source to stay in the L2 cache.
constexpr int64_t kPositionsOfBox = 120;
constexpr int64_t kTasksOfWorker = 4;
constexpr int64_t kMultiplyAddsOfBox = 1 << 18;

/// The products that give one phase of the rows and one of the columns, each of a few runs.
struct Phase {
  int64_t row, column;
  std::vector<std::vector<Run>> parts;
};

/// The least offset of the taps, and one more than the greatest.
Range offsets_of(const Axis& axis) {
  Range offsets = {INT64_MAX, INT64_MIN};
  for (const std::vector<Tap>& taps : axis.phases) {
    for (const Tap tap : taps) offsets = {std::min(offsets.begin, tap.offset), std::max(offsets.end, tap.offset + 1)};
  }
  return offsets.begin < offsets.end ? offsets : Range{0, 1};
}

/// The elements that the positions read, padding included.
Range reached(const Axis& axis, Range offsets, Range positions) {
  return {positions.begin * axis.source_step + offsets.begin, (positions.end - 1) * axis.source_step + offsets.end};
}

Range clipped(const Axis& axis, Range elements) {
  return {std::clamp<int64_t>(elements.begin, 0, axis.source_size),
          std::clamp<int64_t>(elements.end, 0, axis.source_size)};
}

bool reads_padding(const Axis& axis) {
  const Range elements = reached(axis, offsets_of(axis), {0, axis.positions()});
  return clipped(axis, elements) != elements;
}

class Panels final : public Kernel {
 public:
  Panels(const Correlation& correlation, const Signature& signature)
      : c_(correlation),
        epilogue_(signature),
        limits_(signature),

        row_offsets_(offsets_of(c_.rows)),
        column_offsets_(offsets_of(c_.columns)),
        stages_(c_.source.channel != 1 || reads_padding(c_.rows) || reads_padding(c_.columns)),
        writes_directly_(c_.target.channel == 1 && c_.outputs % loops_.lanes == 0 && c_.rows.target_step == 1 &&
                         c_.columns.target_step == 1) {
    plan_tasks();
    const Box largest = box_at(0);
    read_ = c_.source;
    if (stages_) {
      const int64_t row = reached(c_.columns, column_offsets_, largest.columns).size() * c_.inputs;
      read_ = {reached(c_.rows, row_offsets_, largest.rows).size() * row, 1, row, c_.inputs};
    }
    plan_runs(signature.attributes.as<prim::PackedConvolutionAttributes>().weight.transposed);
    workers_ = c_.workers_for(boxes() * c_.groups * blocks_);
    Parts parts;
    parts.take(ceil_div(sizeof(int64_t), sizeof(float)));
    pixels_ = parts.take(largest.positions() * int64_t{sizeof(int64_t) / sizeof(float)});
    staged_ = parts.take(stages_ ? largest.images.size() * read_.image : 0);
    out_ = parts.take(writes_directly_ ? 0 : largest.positions() * block_);
    worker_size_ = parts.size();
    needs_ = {workers_ * worker_size_ * int64_t{sizeof(float)}, c_.flops()};
  }

  void launch(const Launch& launch) const override {
    float* workspace = static_cast<float*>(launch.workspace);
    // Each worker remembers which box and group it has staged.
    for (int worker = 0; worker < workers_; ++worker) new (workspace + worker * worker_size_) int64_t{-1};
    parallel_tasks(boxes() * c_.groups * blocks_, workers_,
                   [&](int64_t task, int worker) { run_task(launch, task, workspace + worker * worker_size_); });
  }

 private:
  /// A box is some whole images, some whole rows or part of a row, so its positions are consecutive.
  void plan_tasks() {
    const int64_t of_position = c_.taps() * c_.inputs * c_.outputs;
    const int64_t positions = std::clamp(kMultiplyAddsOfBox / of_position, kPositionsOfBox, 8 * kPositionsOfBox);
    const int64_t height = c_.rows.positions(), width = c_.columns.positions();
    box_columns_ = even_size(width, positions * 2);
    box_rows_ = even_size(height, std::max<int64_t>(positions / width, 1));
    box_images_ = box_rows_ < height ? 1 : even_size(c_.batch, std::max<int64_t>(positions / width / height, 1));
    row_boxes_ = ceil_div(height, box_rows_);
    column_boxes_ = ceil_div(width, box_columns_);
    // Wide blocks write long runs, but there must be tasks enough.
    const int64_t wanted = ceil_div(c_.workers() * kTasksOfWorker, boxes() * c_.groups);
    block_ = round_up(even_size(c_.outputs, std::min(4 * kBlockOutputs, ceil_div(c_.outputs, wanted))), loops_.width);
    blocks_ = ceil_div(c_.outputs, block_);
  }

  void plan_runs(bool reversed) {
    for (int64_t i = 0; i < std::ssize(c_.rows.phases); ++i) {
      for (int64_t j = 0; j < std::ssize(c_.columns.phases); ++j) {
        std::vector<Run> runs;
        for (const Tap row : c_.rows.phases[i]) {
          for (const Tap column : c_.columns.phases[j]) {
            const int64_t tap = row.index * c_.columns.kernel_size + column.index;
            const Run run = {
                (row.offset - row_offsets_.begin) * read_.row + (column.offset - column_offsets_.begin) * read_.column,
                (reversed ? c_.taps() - 1 - tap : tap) * c_.inputs, c_.inputs};
            Run* last = runs.empty() ? nullptr : &runs.back();
            if (last && last->scalar + last->length == run.scalar && last->row + last->length == run.row) {
              last->length += run.length;
            } else {
              runs.push_back(run);
            }
          }
        }
        phases_.push_back({i, j, cut(runs)});
      }
    }
  }

  /// Into parts of equal length. There is always one, since it writes the bias.
  std::vector<std::vector<Run>> cut(const std::vector<Run>& runs) const {
    int64_t depth = 0;
    for (const Run& run : runs) depth += run.length;
    const int64_t longest = even_size(std::max<int64_t>(depth, 1), max_panel_rows(loops_));
    std::vector<std::vector<Run>> parts(1);
    int64_t room = longest;
    for (Run run : runs) {
      while (run.length > 0) {
        if (room == 0) {
          parts.emplace_back();
          room = longest;
        }
        const int64_t taken = std::min(room, run.length);
        parts.back().push_back({run.scalar, run.row, taken});
        run = {run.scalar + taken, run.row + taken, run.length - taken};
        room -= taken;
      }
    }
    return parts;
  }

  int64_t boxes() const { return ceil_div(c_.batch, box_images_) * row_boxes_ * column_boxes_; }

  Box box_at(int64_t index) const {
    return {piece(index / column_boxes_ / row_boxes_, box_images_, c_.batch),
            piece(index / column_boxes_ % row_boxes_, box_rows_, c_.rows.positions()),
            piece(index % column_boxes_, box_columns_, c_.columns.positions())};
  }

  void run_task(const Launch& launch, int64_t task, float* workspace) const {
    const int64_t item = task / blocks_, group = item % c_.groups;
    const Box box = box_at(item / c_.groups);
    const Box read = {box.images, reached(c_.rows, row_offsets_, box.rows),
                      reached(c_.columns, column_offsets_, box.columns)};
    const float* source =
        launch.input<float>(0) + box.images.begin * c_.source.image + group * c_.inputs * c_.source.channel;
    auto* pixels = reinterpret_cast<int64_t*>(workspace + pixels_);
    if (std::exchange(*std::launder(reinterpret_cast<int64_t*>(workspace)), item) != item) {
      if (stages_) stage(source, read, workspace + staged_);
      list_pixels(box, pixels);
    }
    const Range outputs = piece(task % blocks_, block_, c_.outputs);
    const Range channels = {group * c_.outputs + outputs.begin, group * c_.outputs + outputs.end};
    float* target = launch.output<float>(epilogue_.first_output());
    const std::optional<Bounds> bounds = limits_.in(launch);
    const PanelProduct product = {
        .scalars =
            stages_ ? workspace + staged_ : source + read.rows.begin * read_.row + read.columns.begin * read_.column,
        .row_offsets = pixels,
        .rows = box.positions(),
        .panel = launch.input<float>(1) +
                 (group * round_up(c_.outputs, loops_.lanes) + outputs.begin) * c_.taps() * c_.inputs,
        .out = writes_directly_ ? target + target_offset(box) + channels.begin : workspace + out_,
        .out_stride = writes_directly_ ? c_.groups * c_.outputs : block_,
        .bias = launch.inputs[2] ? launch.input<float>(2) + channels.begin : nullptr,
        .bounds = bounds ? &*bounds : nullptr};
    for (const Phase& phase : phases_) {
      multiply(product, phase, outputs.size());
      if (!writes_directly_) write(product.out, box, phase, channels, target);
    }
    if (!epilogue_.empty() && !bounds) finish(launch, box, channels);
  }

  void stage(const float* source, const Box& read, float* staged) const {
    const Range rows = clipped(c_.rows, read.rows), columns = clipped(c_.columns, read.columns);
    const bool is_blank = rows.size() == 0 || columns.size() == 0;
    for (int64_t image = 0; image < read.images.size(); ++image) {
      for (int64_t row = read.rows.begin; row < read.rows.end; ++row) {
        float* line = staged + image * read_.image + (row - read.rows.begin) * read_.row;
        if (is_blank || row < rows.begin || row >= rows.end) {
          std::fill_n(line, read_.row, 0.0F);
        } else {
          std::fill_n(line, (columns.begin - read.columns.begin) * c_.inputs, 0.0F);
          std::fill(line + (columns.end - read.columns.begin) * c_.inputs, line + read_.row, 0.0F);
        }
      }
    }
    if (is_blank) return;
    copy_(source + rows.begin * c_.source.row + columns.begin * c_.source.column,
          staged + (rows.begin - read.rows.begin) * read_.row + (columns.begin - read.columns.begin) * c_.inputs,
          {{read.images.size(), c_.source.image, read_.image},
           {rows.size(), c_.source.row, read_.row},
           {columns.size(), c_.source.column, c_.inputs},
           {c_.inputs, c_.source.channel, 1}});
  }

  /// Where the window of each position starts.
  void list_pixels(const Box& box, int64_t* pixels) const {
    const int64_t step = c_.columns.source_step * read_.column, width = box.columns.size();
    for (int64_t image = 0; image < box.images.size(); ++image) {
      for (int64_t row = 0; row < box.rows.size(); ++row) {
        const int64_t first = image * read_.image + row * c_.rows.source_step * read_.row;
        for (int64_t column = 0; column < width; ++column) *pixels++ = first + column * step;
      }
    }
  }

  /// `block` is set up for its first panel.
  void multiply(const PanelProduct& block, const Phase& phase, int64_t outputs) const {
    for (int64_t first = 0; first < outputs; first += loops_.width) {
      const int64_t count = std::min(loops_.width, outputs - first);
      alignas(64) float bias[kBlockOutputs];
      PanelProduct product = block;
      product.width = round_up(count, loops_.lanes);
      product.panel += first * c_.taps() * c_.inputs;
      product.out += first;
      if (block.bias) {
        std::fill(std::copy_n(block.bias + first, count, bias), bias + product.width, 0.0F);
        product.bias = bias;
      }
      for (const std::vector<Run>& runs : phase.parts) {
        product.runs = runs;
        product.bounds = &runs == &phase.parts.back() ? block.bounds : nullptr;
        loops_.multiply(product);
        product.bias = nullptr;
        product.accumulate = true;
      }
    }
  }

  int64_t target_offset(const Box& box) const {
    return box.images.begin * c_.target.image + box.rows.begin * c_.rows.target_step * c_.target.row +
           box.columns.begin * c_.columns.target_step * c_.target.column;
  }

  void write(const float* out, const Box& box, const Phase& phase, Range channels, float* target) const {
    const int64_t rows = std::min(box.rows.end, c_.rows.positions(phase.row)) - box.rows.begin;
    const int64_t columns = std::min(box.columns.end, c_.columns.positions(phase.column)) - box.columns.begin;
    const int64_t pitch = box.columns.size() * block_;
    copy_(out,
          target + target_offset(box) + phase.row * c_.target.row + phase.column * c_.target.column +
              channels.begin * c_.target.channel,
          {{box.images.size(), box.rows.size() * pitch, c_.target.image},
           {rows, pitch, c_.rows.target_step * c_.target.row},
           {columns, block_, c_.columns.target_step * c_.target.column},
           {channels.size(), 1, c_.target.channel}});
  }

  /// Only a channels-last target has an epilogue.
  void finish(const Launch& launch, const Box& box, Range channels) const {
    const auto spread = [](const Axis& axis, Range positions) {
      return std::min(axis.target_size, positions.end * axis.target_step) - positions.begin * axis.target_step;
    };
    int64_t lines = box.images.size() * spread(c_.rows, box.rows), pixels = spread(c_.columns, box.columns);
    if (column_boxes_ == 1) pixels *= std::exchange(lines, 1);
    for (int64_t line = 0; line < lines; ++line) {
      epilogue_.apply(launch, target_offset(box) + line * c_.target.row + channels.begin, channels.size(), pixels,
                      c_.groups * c_.outputs);
    }
  }

  const PanelLoops& loops_ = panel_loops();
  CopyBlock copy_ = copy_block_loop();
  Correlation c_;
  EpilogueLoop epilogue_;
  Limits limits_;
  int workers_;
  Range row_offsets_, column_offsets_;  ///< Of the taps.
  bool stages_, writes_directly_;
  int64_t box_images_, box_rows_, box_columns_, row_boxes_, column_boxes_;
  int64_t block_, blocks_;  ///< Of a group's output channels.
  ImageStrides read_;       ///< Of the source, or of its copy.
  std::vector<Phase> phases_;
  int64_t pixels_, staged_, out_, worker_size_;  ///< A worker's share of the workspace.
};

}  // namespace

KernelPtr prepare_panels(const Correlation& correlation, const Signature& signature) {
  return std::make_unique<Panels>(correlation, signature);
}

}  // namespace sorus::cpu::conv
