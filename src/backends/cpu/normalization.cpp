#include "primitives/normalization.h"

#include "backends/cpu/float_rows.h"
#include "backends/cpu/folds.h"
#include "backends/cpu/normalization_loops.h"
#include "backends/cpu/registry.h"

namespace sorus::cpu {
namespace {

using Row = FloatRows::Row;

KernelPtr prepare_layer_norm(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::LayerNormAttributes>();
  const int64_t length = attributes.length;
  const FloatRows rows(signature.inputs[0].dtype, signature.inputs[0].numel() / length, length);
  const NormalizationLoops loops = normalization_loops();

  return make_kernel({rows.workspace_bytes()}, [=](const Launch& launch) {
    const auto eps = static_cast<float>(launch.scalars[0].to_double());
    rows.for_each(launch, [&](const Row& row) {
      const float* x = row.read(launch.inputs[0]);
      const RowMoments moments = loops.moments(x, length, attributes.centers, eps);
      launch.output<RowMoments>(1)[row.index] = moments;
      row.write(launch.outputs[0], [&](float* y) {
        loops.normalize(x, length, moments, launch.input<float>(1), launch.input<float>(2), y);
      });
    });
  });
}

/// Each task sums the parameters' gradients over its own rows, in the pass that reads them anyway. The tasks' sums are
/// then added in order.
KernelPtr prepare_layer_norm_backward(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::LayerNormAttributes>();
  const prim::WantedGradients wanted = attributes.wanted;
  const int64_t length = attributes.length, count = signature.inputs[0].numel() / length;
  const int64_t most_tasks = std::clamp<int64_t>(count / 64, 4, 256);
  const FloatRows rows(signature.inputs[0].dtype, count, length, ceil_div(count, most_tasks));
  const int64_t pitch = round_up(length, 16), task_floats = wanted.weight || wanted.bias ? 2 * pitch : 0;
  const NormalizationLoops loops = normalization_loops();
  const auto add_rows = fold_loops<float>(prim::Fold::Sum).each_column;

  return make_kernel({rows.workspace_bytes() + rows.tasks() * task_floats * 4}, [=](const Launch& launch) {
    float* const parts = rows.further_workspace(launch);
    const float* weights = launch.input<float>(2);
    const float share = 1.0F / static_cast<float>(length);
    rows.for_each(launch, [&](const Row& row) {
      float* part = parts + row.task * task_floats;
      if (row.index == row.task * rows.grain()) std::fill_n(part, task_floats, 0.0F);
      const float *grad = row.read(launch.inputs[0]), *x = row.read(launch.inputs[1], 1);
      const RowMoments moments = launch.input<RowMoments>(3)[row.index];
      const GradientMoments sums = loops.gradient_sums(
          grad, x, length, moments, weights, wanted.weight ? part : nullptr, wanted.bias ? part + pitch : nullptr);
      if (!wanted.input) return;
      const GradientMoments means = {attributes.centers ? sums.plain * share : 0.0F, sums.with_normal * share};
      row.write(launch.outputs[0],
                [&](float* grad_x) { loops.input_gradient(grad, x, length, moments, weights, 1.0F, means, grad_x); });
    });
    for (const int64_t parameter : {0, 1}) {
      float* total = launch.output<float>(1 + parameter);
      if (!total) continue;
      std::fill_n(total, length, 0.0F);
      add_rows({parts + parameter * pitch, rows.tasks(), task_floats, length}, total);
    }
  });
}

/// A row is one group of one sample.
struct Groups {
  Groups(const Layout& input, int64_t groups)
      : rows(input.dtype, input.sizes[0] * groups, input.numel() / (input.sizes[0] * groups)),
        per_sample(groups),
        channels(input.sizes[1] / groups),
        area(rows.length() / channels) {}

  /// The entry of a weight or a bias for one of the row's channels.
  float parameter(const float* values, const Row& row, int64_t channel, float absent) const {
    return values ? values[row.index % per_sample * channels + channel] : absent;
  }

  FloatRows rows;
  int64_t per_sample;
  int64_t channels;  ///< In a group.
  int64_t area;      ///< The elements of a channel.
};

KernelPtr prepare_group_norm(const Signature& signature) {
  const Groups groups(signature.inputs[0], signature.attributes.as<prim::GroupNormAttributes>().groups);
  const NormalizationLoops loops = normalization_loops();

  return make_kernel({groups.rows.workspace_bytes()}, [=](const Launch& launch) {
    const auto eps = static_cast<float>(launch.scalars[0].to_double());
    groups.rows.for_each(launch, [&](const Row& row) {
      const float* x = row.read(launch.inputs[0]);
      const RowMoments moments = loops.moments(x, groups.rows.length(), true, eps);
      launch.output<RowMoments>(1)[row.index] = moments;
      row.write(launch.outputs[0], [&](float* y) {
        for (int64_t c = 0, at = 0; c < groups.channels; ++c, at += groups.area) {
          loops.normalize_channel(x + at, groups.area, moments, groups.parameter(launch.input<float>(1), row, c, 1),
                                  groups.parameter(launch.input<float>(2), row, c, 0), y + at);
        }
      });
    });
  });
}

KernelPtr prepare_group_norm_backward(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::GroupNormAttributes>();
  const Groups groups(signature.inputs[0], attributes.groups);
  const NormalizationLoops loops = normalization_loops();

  return make_kernel({groups.rows.workspace_bytes()}, [=](const Launch& launch) {
    groups.rows.for_each(launch, [&](const Row& row) {
      const float *grad = row.read(launch.inputs[0]), *x = row.read(launch.inputs[1], 1);
      const RowMoments moments = launch.input<RowMoments>(3)[row.index];
      const auto weight = [&](int64_t c) { return groups.parameter(launch.input<float>(2), row, c, 1); };
      double plain = 0, with_normal = 0;
      for (int64_t c = 0, at = 0; c < groups.channels; ++c, at += groups.area) {
        const GradientMoments sums = loops.gradient_sums(grad + at, x + at, groups.area, moments, {}, {}, {});
        if (attributes.wanted.weight) launch.output<float>(1)[row.index * groups.channels + c] = sums.with_normal;
        if (attributes.wanted.bias) launch.output<float>(2)[row.index * groups.channels + c] = sums.plain;
        plain += weight(c) * sums.plain;
        with_normal += weight(c) * sums.with_normal;
      }
      if (!attributes.wanted.input) return;
      const auto count = static_cast<double>(groups.rows.length());
      const GradientMoments means = {static_cast<float>(plain / count), static_cast<float>(with_normal / count)};
      row.write(launch.outputs[0], [&](float* grad_x) {
        for (int64_t c = 0, at = 0; c < groups.channels; ++c, at += groups.area) {
          loops.input_gradient(grad + at, x + at, groups.area, moments, {}, weight(c), means, grad_x + at);
        }
      });
    });
  });
}

const Registration kLayerNorm(prim::layer_norm, prepare_layer_norm);
const Registration kLayerNormBackward(prim::layer_norm_backward, prepare_layer_norm_backward);
const Registration kGroupNorm(prim::group_norm, prepare_group_norm);
const Registration kGroupNormBackward(prim::group_norm_backward, prepare_group_norm_backward);

}  // namespace
}  // namespace sorus::cpu
