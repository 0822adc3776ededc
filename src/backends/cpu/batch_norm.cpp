#include "primitives/batch_norm.h"

#include "backends/cpu/batch_norm_passes.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/widen.h"

namespace sorus::cpu {
namespace {

KernelPtr prepare_forward(const Signature& signature) {
  const BatchNormPasses passes(signature.inputs[0]);
  return make_kernel(passes.needs(), [passes, epilogue = EpilogueLoop(signature)](const Launch& launch) {
    const BatchNormPasses::State state = passes.state(launch);
    passes.for_channels([&](int64_t begin, int64_t end) {
      passes.find_coefficients(launch, state, begin, end);
      passes.apply(state, begin, end, launch.input<float>(0), nullptr, launch.output<float>(0),
                   [&](const SegmentedRows& shape, int64_t at) {
                     epilogue.apply(launch, at, shape.segments * shape.length, shape.rows, shape.stride);
                   });
    });
  });
}

KernelPtr prepare_backward(const Signature& signature) {
  const BatchNormPasses passes(signature.inputs[0]);
  const auto wanted = signature.attributes.as<prim::BatchNormBackwardAttributes>();
  return make_kernel(passes.needs(), [passes, wanted](const Launch& launch) {
    const BatchNormPasses::State state = passes.state(launch);
    const float *x = launch.input<float>(0), *grad = launch.input<float>(4);
    passes.for_channels([&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) passes.set(state.centre, i, launch.input<float>(2)[i]);
      if (wanted.from_batch || wanted.parameter_grads) passes.sum(state, begin, end, x, grad);
      for (int64_t i = begin; i < end; ++i) {
        const auto [inverse, scale] = ChannelScale(launch, launch.input<float>(3), i);
        if (wanted.parameter_grads) {
          launch.output<float>(1)[i] = static_cast<float>(state.weighted[i] * inverse);
          launch.output<float>(2)[i] = static_cast<float>(state.plain[i]);
        }
        if (wanted.from_batch) {
          passes.set(state.slope, i, -scale * inverse * inverse * state.weighted[i] / passes.count());
          passes.set(state.offset, i, -scale * state.plain[i] / passes.count());
          passes.set(state.gain, i, scale);
        } else {  // the gradient is only scaled, and takes the input's place
          passes.set(state.centre, i, 0);
          passes.set(state.slope, i, scale);
          passes.set(state.offset, i, 0);
        }
      }
      if (!wanted.input_grad) return;
      passes.apply(state, begin, end, wanted.from_batch ? x : grad, wanted.from_batch ? grad : nullptr,
                   launch.output<float>(0), [](const SegmentedRows&, int64_t) {});
    });
  });
}

const Registration kBatchNorm(prim::batch_norm, widened<prepare_forward>);
const Registration kBatchNormBackward(prim::batch_norm_backward, widened<prepare_backward>);

}  // namespace
}  // namespace sorus::cpu
