// A batch norm and a max pooling in one, so that neither the normalised images nor their gradient are ever stored.
#include <cmath>

#include "backends/cpu/batch_norm_passes.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/max_pooling.h"
#include "backends/cpu/registry.h"
#include "primitives/batch_norm.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

Layout as_images(const Layout& input, prim::Pair size) {
  return {.dtype = input.dtype, .sizes = {input.sizes[0], input.sizes[1], size[0], size[1]}};
}

KernelPtr prepare_forward(const Signature& signature) {
  const auto [size, attributes] = signature.attributes.as<prim::PooledBatchNormAttributes>();
  const BatchNormPasses passes(signature.inputs[0]);
  MaxPooling pooling(as_images(signature.inputs[0], size), attributes, -INFINITY);
  return make_kernel(passes.needs(), [passes, pooling = std::move(pooling),
                                      epilogue = EpilogueLoop(signature)](const Launch& launch) {
    const BatchNormPasses::State state = passes.state(launch);
    passes.for_channels([&](int64_t begin, int64_t end) { passes.find_coefficients(launch, state, begin, end); });
    pooling.run(
        {.source = launch.input(0),
         .values = launch.output(0),
         .normalizing = {state.centre, state.slope, state.offset, launch.output<int32_t>(3), launch.output<float>(4)}},
        [&](int64_t first, int64_t count) { epilogue.apply(launch, first, count); });
  });
}

/// For each element of an axis, the windows that hold it.
std::vector<prim::Window> holders(const prim::Windows& windows, int64_t size) {
  std::vector<prim::Window> found(size);
  for (int64_t index = 0; index < windows.count; ++index) {
    const auto [first, count] = windows.at(index, size);
    for (int64_t at = first; at < first + count; ++at) {
      if (found[at].count++ == 0) found[at].first = index;
    }
  }
  return found;
}

class Backward final : public Kernel {
 public:
  Backward(const Layout& input, const prim::PooledBatchNormAttributes& attributes)
      : Kernel({3 * input.sizes[1] * int64_t{sizeof(float)}}),
        channels_(input.sizes[1]),
        planes_(as_images(input, attributes.size), attributes.pooling.channels_last),
        pooled_(as_images(input, {attributes.pooling.rows.count, attributes.pooling.columns.count}),
                attributes.pooling.channels_last) {
    if (planes_.depth == 1) return;
    rows_ = holders(attributes.pooling.rows, planes_.height);
    columns_ = holders(attributes.pooling.columns, planes_.width);
  }

  void launch(const Launch& launch) const override {
    const CentredAffine operands = with_coefficients(launch);
    const int32_t* indices = launch.input<int32_t>(7);
    const int64_t parts = planes_.depth == 1 ? 1 : planes_.height;
    parallel_for(planes_.count * parts, planes_.grain(parts), [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        planes_.depth == 1 ? do_plane(operands, indices, part) : do_row(operands, indices, part);
      }
    });
  }

 private:
  CentredAffine with_coefficients(const Launch& launch) const {
    float *slope = static_cast<float*>(launch.workspace), *offset = slope + channels_, *gain = offset + channels_;
    const int64_t count = planes_.count * planes_.size() / channels_;
    for (int64_t i = 0; i < channels_; ++i) {
      const auto [inverse, scale] = ChannelScale(launch, launch.input<float>(3), i);
      slope[i] = static_cast<float>(-scale * inverse * launch.input<float>(4)[i] / static_cast<double>(count));
      offset[i] = static_cast<float>(-scale * launch.input<float>(5)[i] / static_cast<double>(count));
      gain[i] = static_cast<float>(scale);
    }
    return {launch.input<float>(0), launch.input<float>(6), launch.input<float>(2), slope, offset, gain,
            launch.output<float>(0)};
  }

  void do_plane(const CentredAffine& all, const int32_t* indices, int64_t plane) const {
    const int64_t channel = plane % channels_, size = planes_.size();
    float* out = all.out + plane * size;
    loops_.apply({1, size, 1, size}, {all.x + plane * size, nullptr, all.centre + channel, all.slope + channel,
                                      all.offset + channel, nullptr, out});
    const float gain = all.gain[channel];
    for (int64_t i = plane * pooled_.size(), end = i + pooled_.size(); i < end; ++i) {
      out[indices[i]] += all.grad[i] * gain;
    }
  }

  /// `index` counts the rows of all images.
  void do_row(CentredAffine operands, const int32_t* indices, int64_t index) const {
    const int64_t row = index % planes_.height, maxima = index / planes_.height * pooled_.size();
    operands.x += index * planes_.width * channels_;
    operands.out += index * planes_.width * channels_;
    operands.grad += maxima;
    loops_.apply_pooled(
        {planes_.width, channels_, row * planes_.width, rows_[row], columns_.data(), pooled_.width, indices + maxima},
        operands);
  }

  const BatchNormLoops& loops_ = batch_norm_loops();
  int64_t channels_;
  PoolPlanes planes_, pooled_;
  /// For channels-last images.
  std::vector<prim::Window> rows_, columns_;
};

KernelPtr prepare_backward(const Signature& signature) {
  return std::make_unique<Backward>(signature.inputs[0], signature.attributes.as<prim::PooledBatchNormAttributes>());
}

const Registration kPooledBatchNorm(prim::pooled_batch_norm, prepare_forward);
const Registration kPooledBatchNormBackward(prim::pooled_batch_norm_backward, prepare_backward);

}  // namespace
}  // namespace sorus::cpu
