// Chooses the kernel of a convolution, and holds the plain loops that serve whatever the others do not.
#include "primitives/convolution.h"

#include "backends/cpu/conv/packing_each_call.h"
#include "backends/cpu/widen.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

using Kind = Correlation::Kind;

/// Calls `visit(source, target, count)` with the offsets in their planes of each row of pixels that two taps join.
template <class Visit>
void for_each_row(const Correlation& c, size_t row_phase, Tap row_tap, size_t column_phase, Tap column_tap,
                  const Visit& visit) {
  const Range rows = c.rows.inside(row_tap.offset, c.rows.positions(row_phase));
  const Range columns = c.columns.inside(column_tap.offset, c.columns.positions(column_phase));
  if (columns.size() == 0) return;
  const int64_t source = (columns.begin * c.columns.source_step + column_tap.offset) * c.source.column;
  const int64_t target = (columns.begin * c.columns.target_step + column_phase) * c.target.column;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    visit(source + (row * c.rows.source_step + row_tap.offset) * c.source.row,
          target + (row * c.rows.target_step + row_phase) * c.target.row, columns.size());
  }
}

template <class T>
void add_plane(const Correlation& c, const T* source, const T* weight, T* target) {
  const int64_t source_step = c.columns.source_step * c.source.column;
  const int64_t target_step = c.columns.target_step * c.target.column;
  for (size_t row_phase = 0; row_phase < c.rows.phases.size(); ++row_phase) {
    for (size_t column_phase = 0; column_phase < c.columns.phases.size(); ++column_phase) {
      for (const Tap row : c.rows.phases[row_phase]) {
        for (const Tap column : c.columns.phases[column_phase]) {
          const T factor = weight[row.index * c.weight.row + column.index * c.weight.column];
          for_each_row(c, row_phase, row, column_phase, column, [&](int64_t from, int64_t to, int64_t count) {
            for (int64_t i = 0; i < count; ++i) target[to + i * target_step] += factor * source[from + i * source_step];
          });
        }
      }
    }
  }
}

template <class T>
void plain_image(const Correlation& c, const Launch& launch) {
  const int64_t channels = c.groups * c.outputs;
  parallel_tasks(c.batch * channels, c.workers(), [&](int64_t task, int) {
    const int64_t image = task / channels, channel = task % channels, group = channel / c.outputs;
    T* target = launch.output<T>(0) + image * c.target.image + channel * c.target.channel;
    const T bias = launch.inputs[2] ? launch.input<T>(2)[channel] : T(0);
    for (int64_t row = 0; row < c.rows.target_size; ++row) {
      for (int64_t i = 0; i < c.columns.target_size; ++i) target[row * c.target.row + i * c.target.column] = bias;
    }
    for (int64_t input = 0; input < c.inputs; ++input) {
      add_plane(
          c, launch.input<T>(0) + image * c.source.image + (group * c.inputs + input) * c.source.channel,
          launch.input<T>(1) + group * c.weight.group + channel % c.outputs * c.weight.output + input * c.weight.input,
          target);
    }
  });
}

template <class T>
void plain_weight(const Correlation& c, const Launch& launch) {
  const int64_t source_step = c.columns.source_step * c.source.column;
  parallel_tasks(c.groups * c.outputs * c.inputs, c.workers(), [&](int64_t task, int) {
    const int64_t channel = task / c.inputs, input = task % c.inputs;
    const int64_t source_channel = channel / c.outputs * c.inputs + input;
    T* weight = launch.output<T>(0) + channel * c.weight.output + input * c.weight.input;
    for (const Tap row : c.rows.phases[0]) {
      for (const Tap column : c.columns.phases[0]) {
        T total = 0;
        for (int64_t image = 0; image < c.batch; ++image) {
          const T* source = launch.input<T>(0) + image * c.source.image + source_channel * c.source.channel;
          const T* grad = launch.input<T>(1) + image * c.target.image + channel * c.target.channel;
          for_each_row(c, 0, row, 0, column, [&](int64_t from, int64_t to, int64_t count) {
            T sum = 0;
            for (int64_t i = 0; i < count; ++i) sum += grad[to + i * c.target.column] * source[from + i * source_step];
            total += sum;
          });
        }
        weight[row.index * c.weight.row + column.index * c.weight.column] = total;
      }
    }
  });
}

KernelPtr prepare_float_image(const Correlation& c, const Signature& signature, bool transposed) {
  if (KernelPtr kernel = prepare_depthwise(c)) return kernel;
  if (!signature.attributes.as<prim::ConvolutionAttributes>().saves_memory) {
    if (KernelPtr kernel = prepare_planar_depthwise(c)) return kernel;
  }
  KernelPtr direct = prepare_with_panels(c, signature, transposed);
  if (!direct) direct = prepare_tiled(c);
  return direct ? prefer_winograd(std::move(direct), c, signature, transposed) : nullptr;
}

KernelPtr prepare_float_weight(const Correlation& c) {
  if (KernelPtr kernel = prepare_depthwise_weight(c)) return kernel;
  return prepare_tiled_weight(c);
}

KernelPtr prepare_for(const Signature& signature, Kind kind) {
  const Correlation correlation(signature, kind);
  const DType dtype = signature.outputs[0].dtype;
  const bool is_weight = kind == Kind::Weight;
  const bool has_elements = signature.inputs[0].numel() > 0 && signature.inputs[1].numel() > 0;
  if (dtype == DType::Float64 && has_elements) {
    if (KernelPtr kernel = (is_weight ? prepare_gathered_weight : prepare_gathered)(correlation)) return kernel;
  }
  if (dtype == DType::Float32 && has_elements) {
    if (KernelPtr kernel = is_weight ? prepare_float_weight(correlation)
                                     : prepare_float_image(correlation, signature, kind == Kind::Transpose)) {
      return kernel;
    }
  }
  // Unsigned integers wrap as the signed ones are meant to.
  auto loop = is_weight ? plain_weight<uint64_t> : plain_image<uint64_t>;
  if (dtype == DType::Float32) loop = is_weight ? plain_weight<float> : plain_image<float>;
  if (dtype == DType::Float64) loop = is_weight ? plain_weight<double> : plain_image<double>;
  return make_kernel({.flops = correlation.flops()}, [=](const Launch& launch) { loop(correlation, launch); });
}

template <Kind kind>
KernelPtr prepare(const Signature& signature) {
  return prepare_for(signature, kind);
}

const Registration kForward(prim::convolution, widened<prepare<Kind::Forward>>);
const Registration kTranspose(prim::convolution_transpose, widened<prepare<Kind::Transpose>>);
const Registration kWeight(prim::convolution_weight, widened<prepare<Kind::Weight>>);

}  // namespace
}  // namespace sorus::cpu::conv
