#include "primitives/normalization.h"

#include "core/check.h"
#include "primitives/inference.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

void infer_forward(const char* op, Signature& signature, int64_t statistics, int64_t parameters) {
  const Layout& input = signature.inputs.at(0);
  check_float_rows(op, input);
  check_packed(op, signature.inputs.at(1), DType::Float32, parameters);
  check_packed(op, signature.inputs.at(2), DType::Float32, parameters);
  infer_outputs(op, signature,
                {Layout::contiguous(input.dtype, input.sizes), Layout::contiguous(DType::Float32, {statistics, 2})});
}

void infer_backward(const char* op, Signature& signature, int64_t statistics, IntList parameter_gradient,
                    WantedGradients wanted) {
  const Layout& grad = signature.inputs.at(0);
  check_float_rows(op, grad);
  check_packed(op, signature.inputs.at(1), grad.dtype, grad.numel());
  check_packed(op, signature.inputs.at(2), DType::Float32, parameter_gradient.back());
  check_packed(op, signature.inputs.at(3), DType::Float32, 2 * statistics);
  const Layout parameter = Layout::contiguous(DType::Float32, parameter_gradient);
  infer_outputs(op, signature,
                {wanted.input ? Layout::contiguous(grad.dtype, grad.sizes) : Layout::absent(),
                 wanted.weight ? parameter : Layout::absent(), wanted.bias ? parameter : Layout::absent()});
}

int64_t count_rows(const Layout& input, int64_t length) {
  SORUS_CHECK(input.numel() > 0 && length > 0 && input.numel() % length == 0,
              "layer_norm: shape {} is not made of rows of {}", input.sizes, length);
  return input.numel() / length;
}

int64_t count_groups(const Layout& input, int64_t groups) {
  SORUS_CHECK(input.numel() > 0 && input.dim() >= 2 && groups > 0 && input.sizes[1] % groups == 0,
              "group_norm: the channels of shape {} do not make {} groups", input.sizes, groups);
  return input.sizes[0] * groups;
}

void infer_layer_norm(Signature& signature) {
  const int64_t length = signature.attributes.as<LayerNormAttributes>().length;
  infer_forward("layer_norm", signature, count_rows(signature.inputs.at(0), length), length);
}

void infer_layer_norm_backward(Signature& signature) {
  const auto attributes = signature.attributes.as<LayerNormAttributes>();
  const int64_t rows = count_rows(signature.inputs.at(0), attributes.length);
  infer_backward("layer_norm_backward", signature, rows, attributes.length, attributes.wanted);
}

void infer_group_norm(Signature& signature) {
  const int64_t groups = count_groups(signature.inputs.at(0), signature.attributes.as<GroupNormAttributes>().groups);
  infer_forward("group_norm", signature, groups, signature.inputs[0].sizes[1]);
}

void infer_group_norm_backward(Signature& signature) {
  const auto attributes = signature.attributes.as<GroupNormAttributes>();
  const int64_t groups = count_groups(signature.inputs.at(0), attributes.groups);
  infer_backward("group_norm_backward", signature, groups, IntList(signature.inputs[0].sizes).first(2),
                 attributes.wanted);
}

}  // namespace

const Primitive layer_norm = {"layer_norm", 0, infer_layer_norm, split_layer_norm};
const Primitive layer_norm_backward = {"layer_norm_backward", 0, infer_layer_norm_backward, split_layer_norm_backward};
const Primitive group_norm = {"group_norm", 0, infer_group_norm};
const Primitive group_norm_backward = {"group_norm_backward", 0, infer_group_norm_backward};

}  // namespace sorus::prim
