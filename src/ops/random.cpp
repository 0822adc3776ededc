#include "sorus/ops/random.h"

#include <cmath>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/creation.h"
#include "ops/schema/row.h"
#include "primitives/random.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"

namespace sorus {
namespace {

using prim::Distribution;

/// What to draw. The parameters are the two scalars, or else the tensor.
struct Draw {
  const char* op;
  Distribution distribution;
  const Generator& generator;
  Scalar scalars[2] = {};
  Tensor parameter = {};

  Call call() const {
    const bool from_tensor = parameter.defined();
    return {.primitive = from_tensor ? prim::random_from : prim::random,
            .attributes = prim::RandomAttributes{distribution},
            .inputs = TensorList(&parameter, from_tensor ? 1 : 0),
            .scalars = ListView<Scalar>(scalars, from_tensor ? 0 : 2),
            .generator = &generator};
  }

  Tensor create(const Blueprint& blueprint) const {
    return blueprint.finish(run_as(call(), blueprint.layout, blueprint.device));
  }
  const Tensor& write(const Tensor& target) const;
};

/// A sample is a step function of its parameters, but it stays on the tape.
void record_zero_gradient(TensorList inputs, const Tensor& output) {
  record("RandomBackward", inputs, {output}, {}, [](Backward& back) {
    for (size_t i = 0; i < back.num_inputs(); ++i) {
      if (back.needs(i)) back.set(i, new_zeros(back.grad(), back.sizes(i)));
    }
  });
}

const Tensor& Draw::write(const Tensor& target) const {
  const bool tracked = begin_write(op, target, {parameter});
  run_into(call(), {target});
  if (tracked) record_zero_gradient({target, parameter}, target);
  return target;
}

void check_floating(const char* op, DType dtype) {
  SORUS_CHECK_AS(NotImplementedError, is_floating_point(dtype), "{}: needs a floating-point dtype, not {}", op, dtype);
}

void check_positive(const char* op, const char* parameter, double value) {
  SORUS_CHECK(value > 0, "{}: {} must be positive, got {}", op, parameter, value);
}

Draw uniform_draw(const char* op, DType dtype, double from, double to, const Generator& generator) {
  check_floating(op, dtype);
  SORUS_CHECK(from <= to && std::isfinite(to - from), "{}: [{}, {}) is not a finite range", op, from, to);
  for (const double value : {from, to, to - from}) check_representable(op, value, dtype);
  return {op, Distribution::Uniform, generator, {from, to}};
}

Draw normal_draw(const char* op, DType dtype, double mean, double std, const Generator& generator) {
  check_floating(op, dtype);
  SORUS_CHECK(std >= 0, "{}: std must be zero or more, got {}", op, std);
  return {op, Distribution::Normal, generator, {mean, std}};
}

/// The dtype holds every integer from zero to this one.
int64_t last_consecutive_integer(DType dtype) {
  constexpr int64_t kLast[kNumDTypes] = {1,         UINT8_MAX, INT8_MAX, INT16_MAX, INT32_MAX,
                                         INT64_MAX, 1 << 11,   1 << 8,   1 << 24,   int64_t{1} << 53};
  return kLast[static_cast<int>(dtype)];
}

Draw integer_draw(const char* op, DType dtype, int64_t from, std::optional<int64_t> to, const Generator& generator) {
  const int64_t last = last_consecutive_integer(dtype);
  SORUS_CHECK(to ? from < *to : from <= last, "{}: there are no integers from {} up to {}", op, from,
              to.value_or(last));
  const int64_t highest = to ? *to - 1 : last;
  const bool is_signed = dtype != DType::Bool && dtype != DType::UInt8;
  const int64_t first = is_signed ? -last - (is_floating_point(dtype) ? 0 : 1) : 0;
  SORUS_CHECK(from >= first && highest <= last, "{}: {} does not hold every integer from {} to {}", op, dtype, from,
              highest);
  return {op, Distribution::Integers, generator, {from, highest}};
}

Draw bernoulli_draw(const char* op, const Operand& p, const Generator& generator) {
  if (p.is_tensor()) {
    check_floating(op, p.tensor().dtype());
  } else {
    const double value = p.scalar().to_double();
    SORUS_CHECK(value >= 0 && value <= 1, "{}: p must lie in [0, 1], got {}", op, value);
  }
  return {op, Distribution::Bernoulli, generator, {p.scalar()}, p.tensor()};
}

/// A contiguous sample with the input's sizes and dtype.
Tensor sample_for(const Tensor& input, const Draw& draw) {
  Tensor result = draw.create(Blueprint::of(draw.op, input.sizes(), input.options()));
  if (needs_grad({input})) record_zero_gradient({input}, result);
  return result;
}

}  // namespace

Tensor rand(IntList sizes, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::of("rand", sizes, options);
  return uniform_draw("rand", blueprint.layout.dtype, 0, 1, generator).create(blueprint);
}

Tensor randn(IntList sizes, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::of("randn", sizes, options);
  return normal_draw("randn", blueprint.layout.dtype, 0, 1, generator).create(blueprint);
}

Tensor randint(int64_t low, int64_t high, IntList sizes, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::of("randint", sizes, options, DType::Int64);
  return integer_draw("randint", blueprint.layout.dtype, low, high, generator).create(blueprint);
}

Tensor randperm(int64_t count, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::of("randperm", {count}, options, DType::Int64);
  const DType dtype = blueprint.layout.dtype;
  SORUS_CHECK(count - 1 <= last_consecutive_integer(dtype), "randperm: {} does not hold every integer below {}", dtype,
              count);
  const Tensor indices = run_as({.primitive = prim::permutation, .generator = &generator},
                                Layout::contiguous(DType::Int64, {count}), blueprint.device);
  return blueprint.finish(to(indices, dtype));
}

Tensor rand_like(const Tensor& input, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::like("rand_like", input, options);
  return uniform_draw("rand_like", blueprint.layout.dtype, 0, 1, generator).create(blueprint);
}

Tensor randn_like(const Tensor& input, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::like("randn_like", input, options);
  return normal_draw("randn_like", blueprint.layout.dtype, 0, 1, generator).create(blueprint);
}

Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const TensorOptions& options,
                    const Generator& generator) {
  const Blueprint blueprint = Blueprint::like("randint_like", input, options);
  return integer_draw("randint_like", blueprint.layout.dtype, low, high, generator).create(blueprint);
}

Tensor normal(const Operand& mean, const Operand& std, const Generator& generator) {
  SORUS_CHECK_AS(TypeError, mean.is_tensor() || std.is_tensor(), "normal: with two numbers, give the sizes too");
  const Tensor& model = mean.is_tensor() ? mean.tensor() : std.tensor();
  Shape sizes = model.sizes();
  Draw draw = normal_draw("normal", model.dtype(), 0, std.scalar().to_double(), generator);
  if (std.is_tensor()) {
    sizes = broadcast_sizes("normal", sizes, std.tensor().sizes());
    draw.parameter = std.tensor();
  }
  Tensor result = draw.create(Blueprint::of("normal", sizes, model.options()));
  {
    const NoGrad no_grad;
    add_(result, mean);
  }
  if (needs_grad({mean.tensor(), std.tensor()})) record_zero_gradient({mean.tensor(), std.tensor()}, result);
  return result;
}

Tensor normal(double mean, double std, IntList sizes, const TensorOptions& options, const Generator& generator) {
  const Blueprint blueprint = Blueprint::of("normal", sizes, options);
  return normal_draw("normal", blueprint.layout.dtype, mean, std, generator).create(blueprint);
}

Tensor bernoulli(const Tensor& probabilities, const Generator& generator) {
  return sample_for(probabilities, bernoulli_draw("bernoulli", probabilities, generator));
}

Tensor poisson(const Tensor& rates, const Generator& generator) {
  check_floating("poisson", rates.dtype());
  return sample_for(rates, {"poisson", Distribution::Poisson, generator, {}, rates});
}

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement, const Generator& generator) {
  return run_one({.primitive = prim::multinomial,
                  .attributes = prim::MultinomialAttributes{count, replacement},
                  .inputs = {weights},
                  .generator = &generator});
}

const Tensor& uniform_(const Tensor& target, double from, double to, const Generator& generator) {
  return uniform_draw("uniform_", target.dtype(), from, to, generator).write(target);
}

const Tensor& normal_(const Tensor& target, double mean, double std, const Generator& generator) {
  return normal_draw("normal_", target.dtype(), mean, std, generator).write(target);
}

const Tensor& bernoulli_(const Tensor& target, const Operand& p, const Generator& generator) {
  return bernoulli_draw("bernoulli_", p, generator).write(target);
}

const Tensor& random_(const Tensor& target, int64_t from, std::optional<int64_t> to, const Generator& generator) {
  return integer_draw("random_", target.dtype(), from, to, generator).write(target);
}

const Tensor& exponential_(const Tensor& target, double rate, const Generator& generator) {
  check_floating("exponential_", target.dtype());
  check_positive("exponential_", "the rate", rate);
  return Draw{"exponential_", Distribution::Exponential, generator, {rate}}.write(target);
}

const Tensor& log_normal_(const Tensor& target, double mean, double std, const Generator& generator) {
  check_floating("log_normal_", target.dtype());
  check_positive("log_normal_", "std", std);
  return Draw{"log_normal_", Distribution::LogNormal, generator, {mean, std}}.write(target);
}

const Tensor& cauchy_(const Tensor& target, double median, double sigma, const Generator& generator) {
  check_floating("cauchy_", target.dtype());
  check_positive("cauchy_", "sigma", sigma);
  return Draw{"cauchy_", Distribution::Cauchy, generator, {median, sigma}}.write(target);
}

const Tensor& geometric_(const Tensor& target, double p, const Generator& generator) {
  SORUS_CHECK(p > 0 && p < 1, "geometric_: p must lie in (0, 1), got {}", p);
  return Draw{"geometric_", Distribution::Geometric, generator, {p}}.write(target);
}

namespace {

constexpr uint32_t kFactory = kFunction | kLongLived;
using Rng = const Generator&;
using Options = const TensorOptions&;

const schema::Rows kRows = {
    {"rand(*size, generator=None, **options)", kFactory | kOut,
     +[](IntList size, Rng rng, Options options) { return rand(size, options, rng); }},
    {"randn(*size, generator=None, **options)", kFactory | kOut,
     +[](IntList size, Rng rng, Options options) { return randn(size, options, rng); }},
    {"randint(low, high, size, *, generator=None, **options)", kFunction | kOut,
     +[](int64_t low, int64_t high, IntList size, Rng rng, Options options) {
       return randint(low, high, size, options, rng);
     }},
    {"randint(high, size, *, generator=None, **options)", kFunction | kOut,
     +[](int64_t high, IntList size, Rng rng, Options options) { return randint(0, high, size, options, rng); }},
    {"randperm(n, *, generator=None, **options)", kFunction | kOut,
     +[](int64_t n, Rng rng, Options options) { return randperm(n, options, rng); }},
    {"rand_like(input, *, generator=None, **options)", kFunction,
     +[](const Tensor& input, Rng rng, Options options) { return rand_like(input, options, rng); }},
    {"randn_like(input, *, generator=None, **options)", kFunction,
     +[](const Tensor& input, Rng rng, Options options) { return randn_like(input, options, rng); }},
    {"randint_like(input, high, *, generator=None, **options)", kFunction,
     +[](const Tensor& input, int64_t high, Rng rng, Options options) {
       return randint_like(input, 0, high, options, rng);
     }},
    {"randint_like(input, low, high, *, generator=None, **options)", kFunction,
     +[](const Tensor& input, int64_t low, int64_t high, Rng rng, Options options) {
       return randint_like(input, low, high, options, rng);
     }},
    {"normal(mean, std=1.0, *, generator=None)", kFunction | kOut,
     +[](const Operand& mean, const Operand& std, Rng rng) { return normal(mean, std, rng); }},
    {"normal(mean, std, size, *, generator=None, **options)", kFactory | kOut,
     +[](double mean, double std, IntList size, Rng rng, Options options) {
       return normal(mean, std, size, options, rng);
     }},
    {"bernoulli(input, *, generator=None)", kFunction | kMethod | kOut, bernoulli},
    {"bernoulli(input, p, *, generator=None)", kFunction | kMethod,
     +[](const Tensor& input, double p, Rng rng) { return sample_for(input, bernoulli_draw("bernoulli", p, rng)); }},
    {"poisson(input, generator=None)", kFunction, poisson},
    {"multinomial(input, num_samples, replacement=False, *, generator=None)", kFunction | kMethod | kOut, multinomial},
    {"uniform_(input, from=0.0, to=1.0, *, generator=None)", kMethod, uniform_},
    {"normal_(input, mean=0.0, std=1.0, *, generator=None)", kMethod, normal_},
    {"bernoulli_(input, p=0.5, *, generator=None)", kMethod, bernoulli_},
    {"random_(input, to=None, *, generator=None)", kMethod,
     +[](const Tensor& input, std::optional<int64_t> to, Rng rng) -> const Tensor& {
       return random_(input, 0, to, rng);
     }},
    {"random_(input, from, to?, *, generator=None)", kMethod, random_},
    {"exponential_(input, lambd=1.0, *, generator=None)", kMethod, exponential_},
    {"log_normal_(input, mean=1.0, std=2.0, *, generator=None)", kMethod, log_normal_},
    {"cauchy_(input, median=0.0, sigma=1.0, *, generator=None)", kMethod, cauchy_},
    {"geometric_(input, p, *, generator=None)", kMethod, geometric_},
};

}  // namespace
}  // namespace sorus
