// Norms, softmax and cross-entropy. All are computed in float32.
#include "primitives/normalization.h"

#include "onnx/export/formula.h"
#include "onnx/export/step.h"
#include "primitives/batch_norm.h"
#include "primitives/softmax.h"

namespace sorus::onnx::exporting {
namespace {

constexpr DType kDType = DType::Float32;
constexpr const char* kOnlyForGradient = "ONNX has no form for its gradient";

Wire or_filled(Builder& builder, Wire given, double value, const Ints& sizes) {
  return given ? builder.reshape(given, sizes) : builder.expand(builder.scalar(value, kDType), sizes);
}

Wire affine(Builder& builder, Wire x, Wire weight, Wire bias, const Ints& sizes) {
  if (weight) x = builder.map("Mul", {x, builder.reshape(weight, sizes)});
  return bias ? builder.map("Add", {x, builder.reshape(bias, sizes)}) : x;
}

Ints along_channels(Wire x) {
  Ints sizes(x->dim() - 1, 1);
  sizes[0] = x->sizes[1];
  return sizes;
}

struct Standardized {
  Wire values, mean, variance;
};

Standardized standardize(const Step& step, Wire x, const Axes& axes, bool centers) {
  Builder& builder = step.builder;
  const Wire mean = centers ? reduced(builder, "ReduceMean", x, axes) : nullptr;
  if (centers) x = builder.map("Sub", {x, mean});
  const Wire variance = reduced(builder, "ReduceMean", builder.map("Pow", {x, builder.scalar(2, kDType)}), axes);
  return {build_formula(builder, "a / sqrt(b + c)", {x, variance, builder.number(step.scalars[0], kDType)}, kDType),
          mean, variance};
}

void translate_layer_norm(const Step& step) {
  using prim::LayerNormAttributes;
  Builder& builder = step.builder;
  const bool centers = step.attributes<LayerNormAttributes>([](auto& fields) { fields.length = 0; }).centers;
  const Int length = step.attribute<LayerNormAttributes>([](const auto& fields) { return fields.length; });
  const Wire x = step.input(0, kDType);
  Axes axes;
  Ints row;
  while (row.empty() || product(row) != length) {
    axes.insert(axes.begin(), x->dim() - 1 - std::ssize(axes));
    row.insert(row.begin(), x->sizes[axes.front()]);
  }
  if (centers && builder.opset() >= 17) {
    const Wire bias = step.input(2);
    step.output(
        0, builder.like("LayerNormalization",
                        {x, or_filled(builder, step.input(1), 1, row), bias ? builder.reshape(bias, row) : nullptr},
                        {{"axis", -std::ssize(axes)}, {"epsilon", step.fixed_scalar(0)}}));
  } else {
    step.output(0, affine(builder, standardize(step, x, axes, centers).values, step.input(1), step.input(2), row));
  }
  step.leave_out(1, kOnlyForGradient);
}

void translate_group_norm(const Step& step) {
  Builder& builder = step.builder;
  const int64_t groups = step.attributes<prim::GroupNormAttributes>().groups;
  const Wire x = step.input(0, kDType);
  const Wire rows = builder.reshape(x, {x->sizes[0], groups, product(x->sizes) / x->sizes[0] / groups});
  const Wire standard =
      builder.like("InstanceNormalization",
                   {rows, or_filled(builder, nullptr, 1, {groups}), or_filled(builder, nullptr, 0, {groups})},
                   {{"epsilon", step.fixed_scalar(0)}});
  step.output(0, affine(builder, builder.reshape(standard, x->sizes), step.input(1), step.input(2), along_channels(x)));
  step.leave_out(1, kOnlyForGradient);
}

void translate_batch_norm(const Step& step) {
  Builder& builder = step.builder;
  const Wire x = step.input(0, kDType);
  const Ints channels = {x->sizes[1]};
  Axes axes = {0};
  for (int64_t axis = 2; axis < x->dim(); ++axis) axes.push_back(axis);
  const Standardized own = standardize(step, x, axes, true);
  const bool is_given = step.inputs[3].present();
  const Wire mean = is_given ? step.input(3) : own.mean, variance = is_given ? step.input(4) : own.variance;
  Wires inputs = {x, or_filled(builder, step.input(1), 1, channels), or_filled(builder, step.input(2), 0, channels)};
  const Attribute epsilon = {"epsilon", step.fixed_scalar(0)};
  if (is_given) {
    inputs.insert(inputs.end(), {mean, variance});
    step.output(0, builder.like("BatchNormalization", inputs, {epsilon}));
  } else if (x->sizes[0] == 1 && x->dim() > 2) {
    step.output(0, builder.like("InstanceNormalization", inputs, {epsilon}));
  } else {
    step.output(0, affine(builder, own.values, step.input(1), step.input(2), along_channels(x)));
  }
  step.output(1, mean);
  step.output(2, variance);
}

void translate_softmax(const Step& step) {
  const auto [dim, is_log] = step.attributes<prim::SoftmaxAttributes>();
  Wire x = step.input(0, kDType);
  if (x->dim() == 0) x = step.builder.reshape(x, {1});
  step.output(0, step.builder.like(is_log ? "LogSoftmax" : "Softmax", {x}, {{"axis", dim}}));
}

void translate_cross_entropy(const Step& step) {
  Builder& builder = step.builder;
  const auto [ignored, reduces, averages] = step.attributes<prim::CrossEntropyAttributes>();
  const Wire logs = builder.like("LogSoftmax", {step.input(0, kDType)}, {{"axis", 1}});
  const Wire given = builder.reshape(step.input(1), {logs->sizes[0], 1});
  const Wire is_ignored = builder.map("Equal", {given, builder.integer(ignored)}, DType::Bool);
  const Wire targets = builder.map("Where", {is_ignored, builder.integer(0), given});
  const Wire classes = step.input(2), zero = builder.scalar(0, kDType);
  const Output column = {kDType, targets->sizes};
  const Wire weights = classes ? builder.op("Gather", {classes, targets}, column) : builder.scalar(1, kDType);
  Wire losses = build_formula(builder, "-a * b",
                              {builder.op("GatherElements", {logs, targets}, column, {{"axis", 1}}), weights}, kDType);
  if (!step.scalars[0].is(0)) {
    const Wire spread = reduced(builder, "ReduceMean", classes ? builder.map("Mul", {logs, classes}) : logs, {1});
    losses = build_formula(builder, "(1 - c) * a - c * b", {losses, spread, builder.number(step.scalars[0], kDType)},
                           kDType);
  }
  losses = builder.map("Where", {is_ignored, zero, losses});
  if (reduces) losses = reduced(builder, "ReduceSum", losses, {0});
  if (reduces && averages) {
    losses = builder.map(
        "Div", {losses, reduced(builder, "ReduceSum", builder.map("Where", {is_ignored, zero, weights}), {0})});
  }
  step.output(0, losses);
  step.leave_out(1, kOnlyForGradient);
}

const Rule kRules[] = {
    {prim::layer_norm, translate_layer_norm},       {prim::group_norm, translate_group_norm},
    {prim::batch_norm, translate_batch_norm},       {prim::softmax, translate_softmax},
    {prim::cross_entropy, translate_cross_entropy},
};

}  // namespace
}  // namespace sorus::onnx::exporting
