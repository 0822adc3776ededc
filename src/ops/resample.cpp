#include "ops/resample.h"

#include "autograd/tape.h"
#include "core/element.h"
#include "dispatch/exporter.h"
#include "sorus/ops/copy.h"

namespace sorus {
namespace {

Tensor resample_one(const Tensor& given, prim::ResampleAttributes step) {
  const Tensor input = contiguous(given, static_cast<MemoryFormat>(step.format));
  Tensor out = run_one({.primitive = prim::resample, .attributes = step, .inputs = {input}});
  if (needs_grad({input})) {
    step.transposed = !step.transposed;
    record("ResampleBackward", {input}, {out}, {},
           [step](Backward& back) { back.set(0, resample_one(back.grad(), step)); });
  }
  return out;
}

/// An exported file has one order for all sizes.
bool shrinks(const prim::ResampleAttributes& step) {
  return active_exporter() != nullptr || (step.resampled_size() < step.size) != step.transposed;
}

}  // namespace

Tensor resample(const Tensor& input, ListView<prim::ResampleAttributes> steps, MemoryFormat format) {
  Tensor result = is_narrow_float(input.dtype()) && steps.size() > 1 ? to(input, DType::Float32) : input;
  const auto apply = [&](prim::ResampleAttributes step) {
    step.format = static_cast<int64_t>(format);
    result = resample_one(result, step);
  };
  // A step along the last dimension costs most for each element, so it comes when the tensor is smallest.
  for (const auto& step : steps) {
    if (shrinks(step)) apply(step);
  }
  for (size_t i = steps.size(); i-- > 0;) {
    if (!shrinks(steps[i])) apply(steps[i]);
  }
  return to(result, input.dtype());
}

}  // namespace sorus
