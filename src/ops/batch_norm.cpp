#include "sorus/ops/batch_norm.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/batch_norm.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// Values for each channel, in the dtype of the computation. Any may be undefined.
struct Channels {
  Tensor weight, bias, mean, variance;
};

/// The result, and the mean and the biased variance that gave it.
struct Normalized {
  Tensor output, mean, variance;
};

Shape all_but_channels(const Tensor& input) {
  Shape dims = {0};
  for (int64_t dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
  return dims;
}

Normalized decomposed(const Tensor& input, Channels channels, double eps) {
  const Tensor x = to(input, compute_dtype(input.dtype()));
  if (!channels.mean.defined()) {
    std::tie(channels.variance, channels.mean) = var_mean(x, all_but_channels(x), {.correction = 0});
  }
  Shape sizes(x.dim() - 1, 1);
  sizes[0] = x.size(1);
  Tensor scale = rsqrt(channels.variance + eps);
  if (channels.weight.defined()) scale = scale * channels.weight;
  Tensor output = (x - view(channels.mean, sizes)) * view(scale, sizes);
  if (channels.bias.defined()) output = output + view(channels.bias, sizes);
  return {to(output, input.dtype()), channels.mean, channels.variance};
}

void differentiate(Backward& back, bool from_batch, MemoryFormat format, double eps) {
  const Tensor input = back.saved(0), weight = back.saved(1), mean = back.saved(2), variance = back.saved(3);
  if (Backward::higher_order()) {
    back.through({input, weight}, [&](TensorList inputs) {
      const Channels channels = from_batch ? Channels{inputs[1]} : Channels{inputs[1], {}, mean, variance};
      return decomposed(inputs[0], channels, eps).output;
    });
    if (back.needs(2)) back.set(2, sum(back.grad(), all_but_channels(input), false, DType::Float32));
    return;
  }
  const Outputs grads =
      run({.primitive = prim::batch_norm_backward,
           .attributes = prim::BatchNormBackwardAttributes{from_batch, back.needs(0), back.needs(1) || back.needs(2)},
           .inputs = {input, weight, mean, variance, contiguous(back.grad(), format)},
           .scalars = {eps}});
  for (size_t i = 0; i < grads.size(); ++i) {
    if (back.needs(i)) back.set(i, grads[i]);
  }
}

Normalized normalize_channels(const Tensor& given, const Channels& channels, double eps) {
  const MemoryFormat format =
      given.is_contiguous() ? MemoryFormat::Contiguous : layout_of(given).suggest_memory_format();
  const Tensor input = contiguous(given, format);
  if (input.dtype() == DType::Float64) return decomposed(input, channels, eps);
  if (input.numel() == 0) {  // any statistics will do, and these keep NaN out of the gradients
    const Tensor zeros = sum(input.detach(), all_but_channels(input), false, DType::Float32);
    return decomposed(input, {channels.weight, channels.bias, zeros, zeros + 1}, eps);
  }
  const Outputs outputs = run({.primitive = prim::batch_norm,
                               .inputs = {input, channels.weight, channels.bias, channels.mean, channels.variance},
                               .scalars = {eps}});
  if (needs_grad({input, channels.weight, channels.bias})) {
    record(
        "BatchNormBackward", {input, channels.weight, channels.bias}, {outputs[0]},
        {input, channels.weight, outputs[1], outputs[2]},
        [=, from_batch = !channels.mean.defined()](Backward& back) { differentiate(back, from_batch, format, eps); });
  }
  return {outputs[0], outputs[1], outputs[2]};
}

/// Checks the arguments that the two ops share. The statistics are left out if they are to come from the input.
Channels checked_channels(const char* op, const Tensor& input, const Channels& given, bool from_input) {
  SORUS_CHECK(input.dim() >= 2, "{}: expected an input with a batch and channels, but got shape {}", op, input.sizes());
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "{}: not implemented for {}", op, input.dtype());
  SORUS_CHECK(from_input || (given.mean.defined() && given.variance.defined()),
              "{}: running_mean and running_var are needed when the statistics do not come from the input", op);
  SORUS_CHECK_AS(ValueError, given.mean.defined() == given.variance.defined(),
                 "{}: give both running_mean and running_var, or neither", op);
  SORUS_CHECK(!needs_grad({given.mean, given.variance}), "{}: the running statistics cannot require a gradient", op);
  const DType wide = compute_dtype(input.dtype());
  const auto checked = [&](const char* name, const Tensor& values, bool used) {
    if (!values.defined()) return values;
    SORUS_CHECK(values.numel() == input.size(1), "{}: {} must have {} elements for an input of shape {}, not {}", op,
                name, input.size(1), input.sizes(), values.numel());
    SORUS_CHECK(values.dtype() == input.dtype() || values.dtype() == wide, "{}: the input is {}, but {} is {}", op,
                input.dtype(), name, values.dtype());
    return used ? contiguous(to(values.dim() == 1 ? values : flatten(values), wide)) : Tensor();
  };
  return {checked("weight", given.weight, true), checked("bias", given.bias, true),
          checked("running_mean", given.mean, !from_input), checked("running_var", given.variance, !from_input)};
}

/// Moves `running` towards `factor` times `observed`.
void track(const Tensor& running, const Tensor& observed, double momentum, double factor) {
  const Tensor shaped = running.dim() == 1 ? observed : view(observed, running.sizes());
  copy_(running, add(to(running, observed.dtype()) * (1 - momentum), shaped, momentum * factor));
}

double unbiasing(int64_t count) { return static_cast<double>(count) / static_cast<double>(count - 1); }

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, double momentum, double eps) {
  if (input.dim() == 1 && input.numel() == 0) return clone(input);
  const Channels channels = checked_channels("batch_norm", input, {weight, bias, running_mean, running_var}, training);
  const int64_t count = input.numel() == 0 ? 0 : input.numel() / input.size(1);
  SORUS_CHECK_AS(ValueError, !training || count != 1,
                 "batch_norm: training needs more than one value for each channel, but got shape {}", input.sizes());
  SORUS_CHECK_AS(ValueError, training ? eps > 0 : eps >= 0,
                 "batch_norm: eps must not be negative, nor zero in training, but got {}", eps);
  const Normalized result = normalize_channels(input, channels, eps);
  if (training && running_mean.defined() && count > 0) {
    const NoGrad no_grad;
    track(running_mean, result.mean, momentum, 1);
    track(running_var, result.variance, momentum, unbiasing(count));
  }
  return result.output;
}

Tensor instance_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                     const Tensor& bias, bool use_input_stats, double momentum, double eps) {
  const Channels channels =
      checked_channels("instance_norm", input, {weight, bias, running_mean, running_var}, use_input_stats);
  if (!use_input_stats) return normalize_channels(contiguous(input), channels, eps).output;
  const int64_t count = checked_numel("instance_norm", input.sizes().drop_first(2));
  SORUS_CHECK_AS(ValueError, count != 1,
                 "instance_norm: statistics need more than one value for each channel of a sample, but got shape {}",
                 input.sizes());
  // Each channel of each sample is a channel of one batch.
  const int64_t batch = input.size(0);
  const auto for_each_sample = [&](const Tensor& values) { return values.defined() ? repeat(values, batch) : values; };
  const Normalized result = normalize_channels(view(contiguous(input), {1, batch * input.size(1), count}),
                                               {for_each_sample(channels.weight), for_each_sample(channels.bias)}, eps);
  if (running_mean.defined() && input.numel() > 0) {
    const NoGrad no_grad;
    track(running_mean, mean(view(result.mean, {batch, -1}), {0}), momentum, 1);
    track(running_var, mean(view(result.variance, {batch, -1}), {0}), momentum, unbiasing(count));
  }
  return view(result.output, input.sizes());
}

namespace {

/// The top-level functions list their arguments in another order. `cudnn_enabled` is a hint for GPUs.
template <auto op>
Tensor with_weight_first(const Tensor& input, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                         const Tensor& running_var, bool from_input, double momentum, double eps, bool) {
  return op(input, running_mean, running_var, weight, bias, from_input, momentum, eps);
}

const schema::Rows kRows = {
    {"nn.functional.batch_norm(input, running_mean?, running_var?, weight=None, bias=None, training=False, "
     "momentum=0.1, eps=1e-5)",
     kFunction, batch_norm},
    {"nn.functional.instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, "
     "use_input_stats=True, momentum=0.1, eps=1e-5)",
     kFunction, instance_norm},
    {"batch_norm(input, weight?, bias?, running_mean?, running_var?, training, momentum, eps, cudnn_enabled)",
     kFunction, with_weight_first<batch_norm>},
    {"instance_norm(input, weight?, bias?, running_mean?, running_var?, use_input_stats, momentum, eps, cudnn_enabled)",
     kFunction, with_weight_first<instance_norm>},
};

}  // namespace
}  // namespace sorus
