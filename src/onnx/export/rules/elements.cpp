// Pointwise ops, copies, and what makes new tensors.
#include "core/element.h"
#include "onnx/export/formula.h"
#include "onnx/export/step.h"
#include "primitives/check_range.h"
#include "primitives/concatenate.h"
#include "primitives/copy.h"
#include "primitives/pointwise.h"
#include "primitives/random.h"
#include "primitives/require.h"
#include "primitives/sequence.h"

namespace sorus::onnx::exporting {
namespace {

using prim::Formula;

/// What a runtime recognises, in place of a row's own formula. Its operands after the first must be constants, unless
/// it is for bools.
struct Shortcut {
  Formula formula;
  DType dtype;
  const char* body;
  int64_t since = 0;
};

constexpr Shortcut kShortcuts[] = {
    {Formula::relu, DType::Float32, "Relu(a)"},
    {Formula::leaky_relu, DType::Float32, "LeakyRelu(a, alpha=b)"},
    {Formula::gelu, DType::Float32, "Gelu(a)", 20},
    {Formula::gelu, DType::Float32, "a * (Erf(a / 1.4142135623730951) + 1) * 0.5"},
    {Formula::gelu_tanh, DType::Float32, "Gelu(a, approximate='tanh')", 20},
    {Formula::hardsigmoid, DType::Float32, "HardSigmoid(a, alpha=0.16666666666666666, beta=0.5)"},
    {Formula::hardswish, DType::Float32, "HardSwish(a)"},
    {Formula::softsign, DType::Float32, "Softsign(a)"},
    {Formula::clamp, DType::Float32, "Clip(a, b, c)"},
    {Formula::bitwise_not, DType::Bool, "a == 0"},
    {Formula::bitwise_and, DType::Bool, "a != 0 && b != 0"},
    {Formula::bitwise_or, DType::Bool, "a != 0 || b != 0"},
    {Formula::bitwise_xor, DType::Bool, "(a != 0) != (b != 0)"},
};

const char* body_of(const Builder& builder, Formula formula, DType common, const Wires& operands) {
  const bool has_constants = std::all_of(operands.begin() + 1, operands.end(), [](Wire x) {
    const std::optional<Scalar> value = x->sizes.empty() ? constant_value(x) : std::nullopt;
    return value && !std::isnan(value->to_double());
  });
  for (const Shortcut& shortcut : kShortcuts) {
    if (shortcut.formula != formula || builder.opset() < shortcut.since) continue;
    if (shortcut.dtype == DType::Bool ? common == DType::Bool
                                      : compute_dtype(common) == shortcut.dtype && has_constants)
      return shortcut.body;
  }
  return prim::info(formula).body;
}

/// It computes in the dtypes that Sorus does, which are also those for which runtimes have every operator.
void translate_pointwise(const Step& step) {
  Builder& builder = step.builder;
  const auto [formula, common] = step.attributes<prim::PointwiseAttributes>();
  const prim::DTypeRule rule = prim::info(formula).rule;
  const DType wide = compute_dtype(common);
  const DType given = is_narrow_float(common) && rule != prim::DTypeRule::Compare ? wide : common;
  Wires operands;
  size_t next = 0;
  for (const View& view : step.inputs) {
    const Wire operand = view.present() ? step.read(view.compact()) : builder.number(step.scalars[next++], given);
    operands.push_back(builder.cast(builder.cast(operand, given), wide));
  }
  const Wire result = build_formula(builder, body_of(builder, formula, common, operands), operands, wide);
  step.write(step.outputs[0], prim::gives_bools(rule) ? result : builder.cast(result, given));
}

void translate_copy(const Step& step) {
  const View& target = step.outputs[0];
  step.write(target, step.inputs[0].present() ? step.read(step.inputs[0].compact())
                                              : step.builder.number(step.scalars[0], target.dtype));
}

void translate_concatenate(const Step& step) {
  Wires parts;
  for (const View& view : step.inputs) parts.push_back(step.read(view));
  step.output(0, step.builder.concat(parts, step.attributes<prim::ConcatenateAttributes>().dim));
}

void translate_sequence(const Step& step) {
  Builder& builder = step.builder;
  const prim::Spacing spacing = step.attributes<prim::SequenceAttributes>().spacing;
  const View& output = step.outputs[0];
  const bool is_whole = !is_floating_point(output.dtype);
  const DType dtype = is_whole && spacing == prim::Spacing::Step ? DType::Int64 : DType::Float64;
  const auto bound = [&](size_t index) {
    const Wire given = step.inputs[index].present() ? step.input(index) : builder.number(step.scalars[index], dtype);
    return builder.cast(is_whole ? builder.cast(given, DType::Int64) : given, dtype);
  };
  const Wire index = builder.iota(output.sizes[0]);
  if (spacing == prim::Spacing::Step) {
    const bool is_plain =
        !step.inputs[0].present() && !step.inputs[1].present() && step.scalars[0].is(0) && step.scalars[1].is(1);
    return step.output(
        0, is_plain ? index
                    : build_formula(builder, "a + b * c", {bound(0), bound(1), builder.cast(index, dtype)}, dtype));
  }
  // From the nearer end, as the kernel does.
  const Wire values = build_formula(
      builder,
      "const auto by = (b - a) / maximum(d, 1); return select(d == 0 || 2 * c < d, a + by * c, b - by * (d - c));",
      {bound(0), bound(1), builder.cast(index, dtype), builder.integer(output.sizes[0] - 1, dtype)}, dtype);
  step.output(0, spacing == prim::Spacing::Linear
                     ? values
                     : builder.map("Pow", {builder.number(step.scalars[2], dtype), values}));
}

/// The runtime draws numbers of its own.
void translate_random(const Step& step) {
  using prim::Distribution;
  Builder& builder = step.builder;
  const Distribution distribution = step.attributes<prim::RandomAttributes>().distribution;
  const DType dtype = step.outputs[0].dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const bool has_parameter = step.first().primitive == &prim::random_from;
  const char* body = nullptr;
  switch (distribution) {
    case Distribution::Uniform: body = "b + (c - b) * a"; break;
    case Distribution::Normal: body = has_parameter ? "b * a" : "b + c * a"; break;
    case Distribution::LogNormal: body = "exp(b + c * a)"; break;
    case Distribution::Exponential: body = "-log1p(-a) / b"; break;
    case Distribution::Bernoulli: body = "a < b"; break;
    default: unsupported("ONNX has no form for this distribution");
  }
  const bool is_normal = distribution == Distribution::Normal || distribution == Distribution::LogNormal;
  const Wire model = builder.expand(builder.scalar(0, dtype), step.outputs[0].sizes);
  Wires operands = {builder.like(is_normal ? "RandomNormalLike" : "RandomUniformLike", {model})};
  if (has_parameter) operands.push_back(step.input(0, dtype));
  for (size_t index = 0; index < 2 && !has_parameter; ++index)
    operands.push_back(builder.number(step.scalars[index], dtype));
  step.output(0, build_formula(builder, body, operands, dtype));
}

/// A graph cannot raise an error, so every check passes.
void translate_check(const Step& step) { step.output(0, step.builder.scalar(true, DType::Bool)); }

const Rule kRules[] = {
    {prim::pointwise, translate_pointwise}, {prim::checked_pointwise, translate_pointwise},
    {prim::copy, translate_copy},           {prim::concatenate, translate_concatenate},
    {prim::sequence, translate_sequence},   {prim::random, translate_random},
    {prim::random_from, translate_random},  {prim::check_range, translate_check},
    {prim::require, translate_check},
};

}  // namespace
}  // namespace sorus::onnx::exporting
