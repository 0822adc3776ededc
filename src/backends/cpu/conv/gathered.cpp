// Convolution in float64: a tile of pixels at a time is gathered into a matrix, for the inner loop of matrix products.
#include <array>

#include "backends/cpu/conv/correlation.h"
#include "backends/cpu/gemm_kernels.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

/// The side of a gathered matrix, which then stays in L1 or near it.
constexpr int64_t kTile = 64;
/// An odd number of cache lines, so that the rows spread over all sets.
constexpr int64_t kPitch = kTile + 8;
/// With fewer, a gathered element is used too seldom to repay its copy.
constexpr int64_t kLeastOutputs = 2;
constexpr int64_t kOutside = -1;

using Offsets = std::array<int64_t, kTile>;

/// Consecutive positions of one phase, which may span images.
class Pixels {
 public:
  Pixels(const Correlation& c, int64_t tile, int64_t row_phase = 0, int64_t column_phase = 0) : c_(c) {
    const int64_t height = c.rows.positions(row_phase), width = c.columns.positions(column_phase);
    const Range range = piece(tile, kTile, c.batch * height * width);
    count = range.size();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t flat = range.begin + i, image = flat / (height * width);
      const int64_t row = flat / width % height, column = flat % width;
      images_[i] = image * c.source.image;
      rows_[i] = row * c.rows.source_step;
      columns_[i] = column * c.columns.source_step;
      targets[i] = image * c.target.image + (row * c.rows.target_step + row_phase) * c.target.row +
                   (column * c.columns.target_step + column_phase) * c.target.column;
    }
  }

  Offsets sources(Tap row_tap, Tap column_tap) const {
    Offsets offsets{};
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = rows_[i] + row_tap.offset, column = columns_[i] + column_tap.offset;
      const bool is_inside = row >= 0 && row < c_.rows.source_size && column >= 0 && column < c_.columns.source_size;
      offsets[i] = is_inside ? images_[i] + row * c_.source.row + column * c_.source.column : kOutside;
    }
    return offsets;
  }

  /// A row of `matrix` for each of `channels` planes, which lie `stride` apart; or with `transposed` a column.
  void gather(const double* planes, int64_t stride, int64_t channels, const Offsets& offsets, double* matrix,
              bool transposed = false) const {
    const int64_t across = transposed ? kPitch : 1, down = transposed ? 1 : kPitch;
    for (int64_t channel = 0; channel < channels; ++channel, planes += stride, matrix += down) {
      for (int64_t i = 0; i < count; ++i) matrix[i * across] = offsets[i] == kOutside ? 0 : planes[offsets[i]];
    }
  }

  int64_t count;
  Offsets targets{};

 private:
  const Correlation& c_;
  Offsets images_{}, rows_{}, columns_{};
};

void image_tile(const Correlation& c, const Launch& launch, int64_t group, int64_t tile, int64_t phase, double* share) {
  const int64_t row_phase = phase / std::ssize(c.columns.phases), column_phase = phase % std::ssize(c.columns.phases);
  const Pixels pixels(c, tile, row_phase, column_phase);
  if (pixels.count <= 0) return;
  const Block<double> matrix = {share, kPitch}, sums = matrix.at(kTile, 0);
  for (int64_t output = 0; output < c.outputs; ++output) {
    const double bias = launch.inputs[2] ? launch.input<double>(2)[group * c.outputs + output] : 0;
    std::fill_n(sums.at(output, 0).data, pixels.count, bias);
  }
  for (int64_t first = 0; first < c.inputs; first += kTile) {
    const int64_t depth = std::min(kTile, c.inputs - first);
    const double* planes = launch.input<double>(0) + (group * c.inputs + first) * c.source.channel;
    const double* weights = launch.input<double>(1) + group * c.weight.group + first * c.weight.input;
    for (const Tap row : c.rows.phases[row_phase]) {
      for (const Tap column : c.columns.phases[column_phase]) {
        pixels.gather(planes, c.source.channel, depth, pixels.sources(row, column), matrix.data);
        const double* tap = weights + row.index * c.weight.row + column.index * c.weight.column;
        gemm_kernels<double>().multiply(
            {c.outputs, pixels.count, depth, {tap, c.weight.output, c.weight.input}, matrix, sums, sums});
      }
    }
  }
  for (int64_t output = 0; output < c.outputs; ++output) {
    double* plane = launch.output<double>(0) + (group * c.outputs + output) * c.target.channel;
    for (int64_t i = 0; i < pixels.count; ++i) plane[pixels.targets[i]] = sums.data[output * kPitch + i];
  }
}

/// Calls `visit(row, column, inputs, position)` for each tap in a tile of the weight's columns. Those are ordered by
/// tap and then by input channel, and `position` is where the tap starts in the tile.
template <class Visit>
void for_each_tap(const Correlation& c, Range columns, const Visit& visit) {
  for (int64_t next = columns.begin; next < columns.end;) {
    const int64_t tap = next / c.inputs, first = next % c.inputs;
    const int64_t count = std::min(c.inputs - first, columns.end - next);
    visit(c.rows.phases[0][tap / c.columns.kernel_size], c.columns.phases[0][tap % c.columns.kernel_size],
          Range{first, first + count}, next - columns.begin);
    next += count;
  }
}

void weight_tile(const Correlation& c, const Launch& launch, int64_t group, int64_t tile, double* share) {
  const Range columns = piece(tile, kTile, c.taps() * c.inputs);
  const Block<double> matrix = {share, kPitch}, sums = matrix.at(kTile, 0), grads = sums.at(c.outputs, 0);
  std::fill_n(sums.data, c.outputs * kPitch, 0.0);
  for (int64_t part = 0; part < ceil_div(c.batch * c.positions(), kTile); ++part) {
    const Pixels pixels(c, part);
    pixels.gather(launch.input<double>(1) + group * c.outputs * c.target.channel, c.target.channel, c.outputs,
                  pixels.targets, grads.data);
    for_each_tap(c, columns, [&](Tap row, Tap column, Range inputs, int64_t position) {
      pixels.gather(launch.input<double>(0) + (group * c.inputs + inputs.begin) * c.source.channel, c.source.channel,
                    inputs.size(), pixels.sources(row, column), matrix.data + position, true);
    });
    gemm_kernels<double>().multiply(
        {c.outputs, columns.size(), pixels.count, {grads.data, kPitch, 1}, matrix, sums, sums});
  }
  for_each_tap(c, columns, [&](Tap row, Tap column, Range inputs, int64_t position) {
    double* tap =
        launch.output<double>(0) + group * c.weight.group + row.index * c.weight.row + column.index * c.weight.column;
    for (int64_t output = 0; output < c.outputs; ++output) {
      const double* sum = sums.at(output, position).data;
      for (int64_t input = inputs.begin; input < inputs.end; ++input) {
        tap[output * c.weight.output + input * c.weight.input] = *sum++;
      }
    }
  });
}

/// `run(launch, task, share)` gets a share of the workspace with this many rows.
template <class Run>
KernelPtr make_tiled_kernel(const Correlation& c, int64_t tasks, int64_t rows, Run run) {
  if (c.outputs < kLeastOutputs) return nullptr;
  const int workers = c.workers_for(tasks);
  const KernelNeeds needs = {workers * rows * kPitch * int64_t{sizeof(double)}, c.flops()};
  return make_kernel(needs, [=](const Launch& launch) {
    parallel_tasks(tasks, workers, [&](int64_t task, int worker) {
      run(launch, task, static_cast<double*>(launch.workspace) + worker * rows * kPitch);
    });
  });
}

}  // namespace

KernelPtr prepare_gathered(const Correlation& c) {
  const int64_t tiles = ceil_div(c.batch * c.positions(), kTile);
  const int64_t phases = std::ssize(c.rows.phases) * std::ssize(c.columns.phases);
  return make_tiled_kernel(c, c.groups * tiles * phases, kTile + c.outputs,
                           [=](const Launch& launch, int64_t task, double* share) {
                             image_tile(c, launch, task / phases / tiles, task / phases % tiles, task % phases, share);
                           });
}

KernelPtr prepare_gathered_weight(const Correlation& c) {
  const int64_t tiles = ceil_div(c.taps() * c.inputs, kTile);
  return make_tiled_kernel(c, c.groups * tiles, kTile + 2 * c.outputs,
                           [=](const Launch& launch, int64_t task, double* share) {
                             weight_tile(c, launch, task / tiles, task % tiles, share);
                           });
}

}  // namespace sorus::cpu::conv
