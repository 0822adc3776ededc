// The layers and losses that only call an op.
#include "nn/parameters.h"
#include "sorus/nn/activation.h"
#include "sorus/nn/loss.h"
#include "sorus/nn/pooling.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/pooling.h"
#include "sorus/ops/random.h"
#include "sorus/ops/softmax.h"
#include "sorus/ops/view.h"

namespace sorus::nn {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

/// `op(input, arguments...)`. Ops of one signature share the code.
template <class Op, class... Arguments>
Function with_arguments(Op op, Arguments... arguments) {
  return [=](const Tensor& input) { return op(input, arguments...); };
}

Function max_pool(decltype(&max_pool2d) op, const Spatial& kernel_size, const MaxPoolOptions& options) {
  return with_arguments(op, kernel_size, options.stride, options.padding, options.dilation, options.ceil_mode);
}

Function adaptive_max_pool(decltype(&adaptive_max_pool2d) op, const Spatial& output_size) {
  return [=](const Tensor& input) { return op(input, output_size).first; };
}

}  // namespace

Identity::Identity() : Lambda([](const Tensor& input) { return input; }) {}
Flatten::Flatten(int64_t start_dim, int64_t end_dim) : Lambda(with_arguments(flatten, start_dim, end_dim)) {}
Unflatten::Unflatten(int64_t dim, IntList sizes) : Lambda(with_arguments(unflatten, dim, Shape(sizes))) {}

ReLU::ReLU() : Lambda(relu) {}
ReLU6::ReLU6() : Lambda(relu6) {}
LeakyReLU::LeakyReLU(double negative_slope) : Lambda(with_arguments(leaky_relu, negative_slope)) {}
ELU::ELU(double alpha) : Lambda(with_arguments(elu, alpha)) {}
SELU::SELU() : Lambda(selu) {}
GELU::GELU(GeluApproximation approximate) : Lambda(with_arguments(gelu, approximate)) {}
SiLU::SiLU() : Lambda(silu) {}
Mish::Mish() : Lambda(mish) {}
Sigmoid::Sigmoid() : Lambda(sigmoid) {}
Tanh::Tanh() : Lambda(tanh) {}
Softplus::Softplus(double beta, double threshold) : Lambda(with_arguments(softplus, beta, threshold)) {}
Hardtanh::Hardtanh(double min_val, double max_val) : Lambda(with_arguments(hardtanh, min_val, max_val)) {}
Hardsigmoid::Hardsigmoid() : Lambda(hardsigmoid) {}
Hardswish::Hardswish() : Lambda(hardswish) {}
GLU::GLU(int64_t dim) : Lambda(with_arguments(glu, dim)) {}
Softmax::Softmax(int64_t dim) : Lambda(with_arguments(softmax, dim, std::nullopt)) {}
LogSoftmax::LogSoftmax(int64_t dim) : Lambda(with_arguments(log_softmax, dim, std::nullopt)) {}

Dropout::Dropout(double p) : p(p) { check_dropout("Dropout", p); }
Tensor Dropout::forward(const Tensor& input) { return dropout(input, p, is_training()); }
Tensor Dropout2d::forward(const Tensor& input) { return dropout2d(input, p, is_training()); }

MaxPool1d::MaxPool1d(const Spatial& kernel_size, const MaxPoolOptions& options)
    : Lambda(max_pool(max_pool1d, kernel_size, options)) {}
MaxPool2d::MaxPool2d(const Spatial& kernel_size, const MaxPoolOptions& options)
    : Lambda(max_pool(max_pool2d, kernel_size, options)) {}
MaxPool3d::MaxPool3d(const Spatial& kernel_size, const MaxPoolOptions& options)
    : Lambda(max_pool(max_pool3d, kernel_size, options)) {}
AvgPool1d::AvgPool1d(const Spatial& kernel_size, const AvgPoolOptions& options)
    : Lambda(with_arguments(avg_pool1d, kernel_size, options.stride, options.padding, options.ceil_mode,
                            options.count_include_pad)) {}
AvgPool2d::AvgPool2d(const Spatial& kernel_size, const AvgPoolOptions& options)
    : Lambda(with_arguments(avg_pool2d, kernel_size, options.stride, options.padding, options.ceil_mode,
                            options.count_include_pad, std::nullopt)) {}
AvgPool3d::AvgPool3d(const Spatial& kernel_size, const AvgPoolOptions& options)
    : Lambda(with_arguments(avg_pool3d, kernel_size, options.stride, options.padding, options.ceil_mode,
                            options.count_include_pad, std::nullopt)) {}
AdaptiveMaxPool1d::AdaptiveMaxPool1d(const Spatial& output_size)
    : Lambda(adaptive_max_pool(adaptive_max_pool1d, output_size)) {}
AdaptiveMaxPool2d::AdaptiveMaxPool2d(const Spatial& output_size)
    : Lambda(adaptive_max_pool(adaptive_max_pool2d, output_size)) {}
AdaptiveMaxPool3d::AdaptiveMaxPool3d(const Spatial& output_size)
    : Lambda(adaptive_max_pool(adaptive_max_pool3d, output_size)) {}
AdaptiveAvgPool1d::AdaptiveAvgPool1d(const Spatial& output_size)
    : Lambda(with_arguments(adaptive_avg_pool1d, output_size)) {}
AdaptiveAvgPool2d::AdaptiveAvgPool2d(const Spatial& output_size)
    : Lambda(with_arguments(adaptive_avg_pool2d, output_size)) {}
AdaptiveAvgPool3d::AdaptiveAvgPool3d(const Spatial& output_size)
    : Lambda(with_arguments(adaptive_avg_pool3d, output_size)) {}
Upsample::Upsample(const InterpolateOptions& options) : Lambda(with_arguments(interpolate, options)) {}

MSELoss::MSELoss(Reduction reduction) {
  function_ = [=](const Tensor& input, const Tensor& target) { return mse_loss(input, target, reduction); };
}

L1Loss::L1Loss(Reduction reduction) {
  function_ = [=](const Tensor& input, const Tensor& target) { return l1_loss(input, target, reduction); };
}

SmoothL1Loss::SmoothL1Loss(Reduction reduction, double beta) {
  function_ = [=](const Tensor& input, const Tensor& target) { return smooth_l1_loss(input, target, reduction, beta); };
}

HuberLoss::HuberLoss(Reduction reduction, double delta) {
  function_ = [=](const Tensor& input, const Tensor& target) { return huber_loss(input, target, reduction, delta); };
}

KLDivLoss::KLDivLoss(Reduction reduction, bool log_target) {
  function_ = [=](const Tensor& input, const Tensor& target) { return kl_div(input, target, reduction, log_target); };
}

// `Module` changes a buffer in place, so the handles that these capture follow it.

CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyOptions& options) {
  register_buffer("weight", options.weight);
  function_ = [=](const Tensor& input, const Tensor& target) { return cross_entropy(input, target, options); };
}

NLLLoss::NLLLoss(const NllLossOptions& options) {
  register_buffer("weight", options.weight);
  function_ = [=](const Tensor& input, const Tensor& target) { return nll_loss(input, target, options); };
}

BCELoss::BCELoss(Reduction reduction, const Tensor& weight) {
  register_buffer("weight", weight);
  function_ = [=](const Tensor& input, const Tensor& target) {
    return binary_cross_entropy(input, target, reduction, weight);
  };
}

BCEWithLogitsLoss::BCEWithLogitsLoss(const BCEWithLogitsOptions& options) {
  register_buffer("weight", options.weight);
  register_buffer("pos_weight", options.pos_weight);
  function_ = [=](const Tensor& input, const Tensor& target) {
    return binary_cross_entropy_with_logits(input, target, options.reduction, options.weight, options.pos_weight);
  };
}

}  // namespace sorus::nn
