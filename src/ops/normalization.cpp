#include "sorus/ops/normalization.h"

#include <limits>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "ops/reducing.h"
#include "ops/schema/row.h"
#include "primitives/normalization.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

void check_input(const char* op, const Tensor& input) {
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "{}: not implemented for {}", op, input.dtype());
}

/// A weight or a bias, checked, contiguous and in the dtype in which `input` is normalised.
Tensor as_parameter(const char* op, const char* name, const Tensor& parameter, IntList sizes, const Tensor& input) {
  if (!parameter.defined()) return {};
  const DType dtype = compute_dtype(input.dtype());
  SORUS_CHECK(parameter.sizes() == sizes, "{}: the {} must have shape {}, but has shape {}", op, name, sizes,
              parameter.sizes());
  SORUS_CHECK(parameter.dtype() == input.dtype() || parameter.dtype() == dtype, "{}: the input is {}, but the {} is {}",
              op, input.dtype(), name, parameter.dtype());
  return contiguous(to(parameter, dtype));
}

bool has_kernel(const Tensor& input) { return input.dtype() != DType::Float64 && input.numel() > 0; }

/// Each row along the last dimension brought to mean 0 and variance 1, in the compute dtype.
Tensor standardize(const Tensor& rows, bool centers, double eps) {
  const Tensor x = to(rows, compute_dtype(rows.dtype()));
  const Tensor deviations = centers ? x - mean(x, -1, true) : x;
  return deviations * rsqrt(mean(square(deviations), -1, true) + eps);
}

/// `operands` are the input, the weight and the bias; the last two are viewed with `parameter_sizes`.
Tensor apply_affine(const Tensor& standardized, TensorList operands, IntList parameter_sizes) {
  Tensor out = reshape(standardized, operands[0].sizes());
  if (operands[1].defined()) out = out * reshape(operands[1], parameter_sizes);
  if (operands[2].defined()) out = out + reshape(operands[2], parameter_sizes);
  return to(out, operands[0].dtype());
}

/// Runs a fused norm on the input, weight and bias in `operands`, or else `decomposition`.
template <class NormAttributes, class Decomposition>
Tensor run_norm(const char* name, const Primitive& forward, const Primitive& backward, NormAttributes attributes,
                TensorList operands, double eps, Decomposition decomposition) {
  if (!has_kernel(operands[0])) return decomposition(operands);
  const Outputs outputs = run({.primitive = forward, .attributes = attributes, .inputs = operands, .scalars = {eps}});
  if (!needs_grad(operands)) return outputs[0];

  const auto gradient = [&backward, attributes, decomposition](Backward& back) {
    if (back.higher_order()) return back.through({back.saved(0), back.saved(1), back.saved(2)}, decomposition);
    NormAttributes wanting = attributes;
    wanting.wanted = {back.needs(0), back.needs(1), back.needs(2)};
    const Outputs grads = run({.primitive = backward,
                               .attributes = wanting,
                               .inputs = {contiguous(back.grad()), back.saved(0), back.saved(1), back.saved(3)}});
    for (size_t i = 0; i < 3; ++i) {
      if (!back.needs(i)) continue;
      // Layer norm's parameter gradients are flat. Group norm's have a row for each sample, which the engine sums.
      const bool is_flat = grads[i].dim() < static_cast<int64_t>(back.sizes(i).size());
      back.set(i, is_flat ? view(grads[i], back.sizes(i)) : grads[i]);
    }
  };
  record(name, operands, {outputs[0]}, {operands[0], operands[1], operands[2], outputs[1]}, gradient);
  return outputs[0];
}

Tensor normalize_rows(const char* op, const Tensor& input, IntList shape, const Tensor& weight, const Tensor& bias,
                      double eps, bool centers) {
  check_input(op, input);
  SORUS_CHECK(!shape.empty() && shape.size() <= input.sizes().size() && input.sizes().last(shape.size()) == shape,
              "{}: normalized_shape {} must be the last one or more sizes of the input's shape {}", op, shape,
              input.sizes());
  const auto dims = static_cast<int64_t>(shape.size());
  return run_norm(centers ? "LayerNormBackward" : "RmsNormBackward", prim::layer_norm, prim::layer_norm_backward,
                  prim::LayerNormAttributes{checked_numel(op, shape), centers},
                  {contiguous(input), as_parameter(op, "weight", weight, shape, input),
                   as_parameter(op, "bias", bias, shape, input)},
                  eps, [=](TensorList operands) {
                    const Tensor& x = operands[0];
                    return apply_affine(standardize(flatten(x, -dims), centers, eps), operands, x.sizes().last(dims));
                  });
}

}  // namespace

Tensor layer_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight, const Tensor& bias, double eps) {
  return normalize_rows("layer_norm", input, normalized_shape, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& input, IntList normalized_shape, const Tensor& weight, std::optional<double> eps) {
  check_input("rms_norm", input);
  const DType dtype = compute_dtype(input.dtype());
  const double machine_eps =
      dtype == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return normalize_rows("rms_norm", input, normalized_shape, weight.defined() ? to(weight, dtype) : weight, {},
                        eps.value_or(machine_eps), false);
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
  constexpr const char* kOp = "group_norm";
  check_input(kOp, input);
  SORUS_CHECK(input.dim() >= 2, "group_norm: expected a batch and channels, but got shape {}", input.sizes());
  const int64_t channels = input.size(1);
  SORUS_CHECK(num_groups > 0 && channels % num_groups == 0,
              "group_norm: the {} channels of shape {} cannot be divided into {} groups", channels, input.sizes(),
              num_groups);
  const Tensor out =
      run_norm("GroupNormBackward", prim::group_norm, prim::group_norm_backward, prim::GroupNormAttributes{num_groups},
               {contiguous(input), as_parameter(kOp, "weight", weight, channels, input),
                as_parameter(kOp, "bias", bias, channels, input)},
               eps, [=](TensorList operands) {
                 const Tensor& x = operands[0];
                 Shape parameter_sizes(x.dim() - 1, 1);
                 parameter_sizes[0] = channels;
                 const Tensor groups = flatten(unflatten(x, 1, {num_groups, channels / num_groups}), 2);
                 return apply_affine(standardize(groups, true, eps), operands, parameter_sizes);
               });
  return contiguous(out, layout_of(input).suggest_memory_format());
}

Tensor local_response_norm(const Tensor& input, int64_t size, double alpha, double beta, double k) {
  SORUS_CHECK_AS(ValueError, input.dim() >= 3, "local_response_norm: expected 3 or more dimensions, but got shape {}",
                 input.sizes());
  SORUS_CHECK(size > 0, "local_response_norm: size must be positive, but got {}", size);
  if (input.numel() == 0) return input;
  Shape widths(2 * (input.dim() - 2), 0);
  widths.append({size / 2, (size - 1) / 2});
  const Tensor windows = unfold(constant_pad_nd(square(input), widths), 1, size, 1);
  const Tensor average =
      input.is_floating_point() ? mean(windows, -1) : div(sum(windows, -1), size, RoundingMode::Trunc);
  return input / pow(average * alpha + k, beta);
}

Tensor normalize(const Tensor& input, double p, IntList dims, double eps) {
  return input / clamp_min(vector_norm(input, p, dims, true), eps);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  const DType dtype = result_type(a, b);
  SORUS_CHECK(is_floating_point(dtype), "cosine_similarity: expected floating-point inputs, but got {}", dtype);
  SORUS_CHECK(eps >= 0, "cosine_similarity: eps must not be negative, but got {}", eps);
  const Shape sizes = broadcast_sizes("cosine_similarity", a.sizes(), b.sizes());
  const auto unit = [&](const Tensor& input) {
    const Tensor x = expand(to(input, dtype), sizes);
    return x / raised_for_stability(vector_norm(x, 2, dim, true), eps);
  };
  return sum(unit(a) * unit(b), dim);
}

Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p, double eps, bool keepdim) {
  return vector_norm(a - b + eps, p, -1, keepdim);
}

namespace {

Tensor checked_group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                          double eps) {
  SORUS_CHECK_AS(ValueError, input.dim() < 2 || input.numel() != num_groups || input.size(1) != num_groups,
                 "group_norm: shape {} leaves a single value to normalise in each group", input.sizes());
  return group_norm(input, num_groups, weight, bias, eps);
}

const schema::Rows kRows = {
    {"layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05, cudnn_enable=True)", kFunction,
     +[](const Tensor& input, IntList shape, const Tensor& weight, const Tensor& bias, double eps, bool) {
       return layer_norm(input, shape, weight, bias, eps);
     }},
    {"rms_norm(input, normalized_shape, weight=None, eps=None)", kFunction, rms_norm},
    {"group_norm(input, num_groups, weight=None, bias=None, eps=1e-05, cudnn_enabled=True)", kFunction,
     +[](const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias, double eps, bool) {
       return group_norm(input, groups, weight, bias, eps);
     }},
    {"cosine_similarity(x1, x2, dim=1, eps=1e-08)", kFunction, cosine_similarity},
    {"pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False)", kFunction, pairwise_distance},
    {"nn.functional.layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05)", kFunction, layer_norm},
    {"nn.functional.rms_norm(input, normalized_shape, weight=None, eps=None)", kFunction, rms_norm},
    {"nn.functional.group_norm(input, num_groups, weight=None, bias=None, eps=1e-05)", kFunction, checked_group_norm},
    {"nn.functional.local_response_norm(input, size, alpha=0.0001, beta=0.75, k=1.0)", kFunction, local_response_norm},
    {"nn.functional.normalize(input, p=2.0, dim?=1, eps=1e-12)", kFunction | kOut, normalize},
    {"nn.functional.cosine_similarity(x1, x2, dim=1, eps=1e-08)", kFunction, cosine_similarity},
    {"nn.functional.pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False)", kFunction, pairwise_distance},
};

}  // namespace
}  // namespace sorus
