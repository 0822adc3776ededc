// Operators that make tensors, and those that draw random numbers.
#include <atomic>

#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/random.h"
#include "sorus/ops/softmax.h"

namespace sorus::onnx {
namespace {

void constant_of_shape(Context& c) {
  if (!c.has_attribute("value")) return c.output(zeros(c.ints(0), {.dtype = DType::Float32}));
  const Value value = c.tensor_attribute("value");
  SORUS_EXPECT(value.tensor().numel() == 1, "the value must have one element, but has shape {}",
               value.tensor().sizes());
  const std::vector<int64_t> sizes = c.ints(0);
  checked_numel("ConstantOfShape", sizes);
  c.output({contiguous(expand(reshape(value.tensor(), {}), sizes)), value.type()});
}

void range(Context& c) {
  common_type(c);
  const Tensor& first = c.tensor(0);
  const Scalar start = c.scalar(0), limit = c.scalar(1), delta = c.scalar(2);
  SORUS_EXPECT(delta.to_bool(), "the delta must not be zero");
  if (!first.is_floating_point()) {
    const bool is_empty = delta.to_int() > 0 ? limit.to_int() <= start.to_int() : limit.to_int() >= start.to_int();
    return c.output(to(arange(start, is_empty ? start : limit, delta, {.device = first.device()}), first.dtype()));
  }
  real_attribute(c, "stash_type", DType::Float32);  // No type is wider than the one in which this counts.
  const bool is_empty = (limit.to_double() - start.to_double()) / delta.to_double() <= 0;
  c.output(to(arange(start, is_empty ? start : limit, delta, {.dtype = DType::Float64, .device = first.device()}),
              first.dtype()));
}

void eye_like(Context& c) {
  const Tensor& x = c.tensor(0);
  expect_rank("the input", x, 2);
  const Tensor on_diagonal =
      eq(positions(x.size(1), x) - unsqueeze(positions(x.size(0), x), 1), c.int_attribute("k", 0));
  c.output(converted(on_diagonal, type_attribute(c, "dtype", c.input(0).type())));
}

/// A node keeps no state between runs, so a generator made from its seed would repeat one draw for ever.
const Generator& generator_of(const NodeInfo& node) {
  static std::atomic_flag has_warned;
  if (node.has_attribute("seed") && !has_warned.test_and_set()) {
    warn("onnx: a node's seed has no effect, since it draws from the default generator; seed that with manual_seed");
  }
  return default_generator();
}

/// The tensor that a Random operator fills.
Tensor blank(const Context& c) {
  if (c.num_inputs() > 0) {
    const Tensor& like = c.tensor(0);
    return new_empty(like, like.sizes(), {.dtype = real_attribute(c, "dtype", like.dtype())});
  }
  SORUS_EXPECT(c.has_attribute("shape"), "the attribute 'shape' is missing");
  return empty(c.ints_attribute("shape"), {.dtype = real_attribute(c, "dtype", DType::Float32)});
}

void random_uniform(Context& c) {
  c.output(uniform_(blank(c), c.float_attribute("low", 0), c.float_attribute("high", 1), generator_of(c)));
}

void random_normal(Context& c) {
  c.output(normal_(blank(c), c.float_attribute("mean", 0), c.float_attribute("scale", 1), generator_of(c)));
}

void bernoulli_op(Context& c) {
  const Tensor chances = widened(real_input(c, 0));
  const Tensor hits = lt(rand(chances.sizes(), chances.options(), generator_of(c)), chances);
  c.output(converted(hits, type_attribute(c, "dtype", c.input(0).type())));
}

void multinomial_op(Context& c) {
  const Tensor& logits = real_input(c, 0);
  expect_rank("the input", logits, 2);
  const Tensor samples =
      multinomial(softmax(widened(logits.detach()), 1), extent_attribute(c, "sample_size", 1), true, generator_of(c));
  c.output(converted(samples, type_attribute(c, "dtype", ElementType::Int32)));
}

void dropout_op(Context& c) {
  const Tensor& x = real_input(c, 0);
  const Operand training = c.has_input(2) ? operand_input(c, 2) : Operand(false);
  if (!training.is_tensor() && !training.scalar().to_bool()) {
    c.output(x);
    if (c.wants_output(1)) c.output(ones_like(x, {.dtype = c.opset() < 10 ? x.dtype() : DType::Bool}));
    return;
  }
  const TensorOptions options = {.dtype = compute_dtype(x.dtype()), .device = x.device()};
  if (c.has_input(1) && c.input(1).is_constant) {
    const double ratio = c.scalar(1).to_double();
    SORUS_EXPECT(ratio >= 0 && ratio < 1, "the ratio must be in [0, 1), but is {}", ratio);
  }
  const Tensor ratio = (c.has_input(1) ? to(scalar_input(c, 1), options) : full({}, 0.5, options)) * training;
  const Tensor kept = ge(rand(x.sizes(), options, generator_of(c)), ratio);
  c.output(to(widened(x) * (kept / (1 - ratio)), x.dtype()));
  c.output(kept);
}

constexpr Operator::Traits kRandom = {.flags = kDrawsRandom};

const Registration kRows({
    {"ConstantOfShape", 9, {1}, "value", constant_of_shape, {.settings = inputs({0})}},
    {"Range", 11, {3}, "stash_type", range, {.settings = inputs({0, 1, 2})}},
    {"EyeLike", 9, {1}, "dtype k", eye_like, {.flags = kAnyType | kReadsNoValues}},
    {"RandomUniform", 1, {0}, "shape dtype seed low high", random_uniform, kRandom},
    {"RandomUniformLike", 1, {1}, "dtype seed low high", random_uniform, kRandom},
    {"RandomNormal", 1, {0}, "shape dtype seed mean scale", random_normal, kRandom},
    {"RandomNormalLike", 1, {1}, "dtype seed mean scale", random_normal, kRandom},
    {"Bernoulli", 15, {1}, "dtype seed", bernoulli_op, kRandom},
    {"Multinomial", 7, {1}, "dtype seed sample_size", multinomial_op, kRandom},
    // Without a training mode, the ratio has no effect.
    {"Dropout", 7, {1}, "ratio", dropout_op},
    {"Dropout", 12, {1, 3}, "seed", dropout_op, {.flags = kDrawsRandom, .settings = inputs({1, 2})}},
});

}  // namespace
}  // namespace sorus::onnx
