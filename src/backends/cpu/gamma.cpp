#include "primitives/gamma.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/random_stream.h"
#include "backends/cpu/registry.h"
#include "backends/cpu/special_functions.h"
#include "core/check.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using prim::GammaFunction;
using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kPrecision = 1e-16;
/// The series and the fraction take about sqrt(a) terms. Beyond this, Temme's expansion is as accurate.
constexpr double kLargeShape = 1e6;
constexpr int kMostTerms = 20000;

/// log(x^a e^-x / gamma(a)). For a large `a`, Stirling's series keeps the large terms from cancelling.
double log_prefactor(double a, double x) {
  if (a < 100 || x < a / 2) return a * std::log(x) - x - log_gamma(a);
  const double excess = (x - a) / a, rest = (1.0 / 12 - (1.0 / 360 - 1 / (1260 * a * a)) / (a * a)) / a;
  return a * (std::log1p(excess) - excess) + std::log(a / (2 * pi)) / 2 - rest;
}

/// One tail of the distribution as a multiple of the prefactor, and the derivative of that multiple by `a`.
struct Tail {
  double ratio, slope;
};

/// The power series, for x below a + 1.
Tail lower_tail(double a, double x) {
  double term = 1 / a, log_slope = -1 / a;
  Tail tail = {term, term * log_slope};
  for (int k = 1; k < kMostTerms && term > kPrecision * tail.ratio; ++k) {
    term *= x / (a + k);
    log_slope -= 1 / (a + k);
    tail = {tail.ratio + term, tail.slope + term * log_slope};
  }
  return tail;
}

/// Legendre's continued fraction as a sum (Steed's method), with each quantity's derivative beside it.
Tail upper_tail(double a, double x) {
  double b = x + 1 - a, d = 1 / b, d_slope = d * d;
  Tail term = {d, d_slope}, tail = term;
  for (int k = 1; k < kMostTerms; ++k) {
    const double numerator = k * (a - k), product = numerator * d, product_slope = k * d + numerator * d_slope;
    b += 2;
    d = 1 / (b + product);
    d_slope = (1 - product_slope) * d * d;
    const double factor = -product * d, factor_slope = -product_slope * d - product * d_slope;
    term = {term.ratio * factor, term.slope * factor + term.ratio * factor_slope};
    tail = {tail.ratio + term.ratio, tail.slope + term.slope};
    if (std::abs(term.ratio) + std::abs(term.slope) < kPrecision * tail.ratio) break;
  }
  return tail;
}

double for_large_shape(GammaFunction function, double a, double x) {
  const double excess = (x - a) / a;
  if (function == GammaFunction::SampleSlope)
    return (excess == 0 ? 1 : x / a * std::log1p(excess) / excess) + 1 / (6 * a);
  const double eta = std::copysign(std::sqrt(2 * (excess - std::log1p(excess))), excess);
  const double first = std::abs(eta) < 1e-3 ? -1.0 / 3 + eta / 12 - 2 * eta * eta / 135 : 1 / excess - 1 / eta;
  const double rest = std::exp(-a * eta * eta / 2) / std::sqrt(2 * pi * a) * (first - 1 / (540 * a));
  const double sign = function == GammaFunction::Upper ? 1 : -1;
  return std::erfc(sign * eta * std::sqrt(a / 2)) / 2 + sign * rest;
}

double evaluate(GammaFunction function, double a, double x) {
  const bool nothing_below = x == 0 || std::isinf(a), nothing_above = a == 0 || std::isinf(x);
  if (!(a >= 0 && x >= 0) || (a == x && nothing_below)) return kNan;
  if (nothing_below || nothing_above) {
    return function == (nothing_below ? GammaFunction::Upper : GammaFunction::Lower) ? 1 : 0;
  }
  if (a > kLargeShape) return for_large_shape(function, a, x);
  const bool is_lower = x < a + 1;
  const Tail tail = is_lower ? lower_tail(a, x) : upper_tail(a, x);
  if (function == GammaFunction::SampleSlope) {
    return (is_lower ? -x : x) * (tail.slope + tail.ratio * (std::log(x) - digamma(a)));
  }
  const double mass = std::min(tail.ratio * std::exp(log_prefactor(a, x)), 1.0);
  return is_lower == (function == GammaFunction::Lower) ? mass : 1 - mass;
}

/// Marsaglia and Tsang (2000).
double draw_gamma(double shape, RandomStream& stream) {
  if (shape < 1) {
    const double boost = std::pow(stream.open_uniform(), 1 / shape);
    return boost * draw_gamma(shape + 1, stream);
  }
  const double d = shape - 1.0 / 3, c = 1 / std::sqrt(9 * d);
  for (;;) {
    const double radius = std::sqrt(-2 * std::log(stream.open_uniform()));
    const double z = radius * std::cos(2 * pi * stream.uniform()), root = 1 + c * z, v = root * root * root;
    if (v > 0 && std::log(stream.open_uniform()) < z * z / 2 + d * (1 - v + std::log(v))) return d * v;
  }
}

/// The middle one of the trials' uniform numbers has a beta distribution, and settles half of them at once.
double draw_binomial(double trials, double p, RandomStream& stream) {
  double successes = 0;
  while (trials > 16) {
    const double rank = std::ceil(trials / 2), below = draw_gamma(rank, stream);
    const double middle = below / (below + draw_gamma(trials + 1 - rank, stream));
    const bool succeeds = middle < p;
    successes += succeeds ? rank : 0;
    trials = succeeds ? trials - rank : rank - 1;
    p = succeeds ? (p - middle) / (1 - middle) : p / middle;
  }
  for (int trial = 0; trial < trials; ++trial) successes += stream.uniform() < p ? 1 : 0;
  return successes;
}

template <class Element>
KernelPtr each_element(const Signature& signature, Element element) {
  const int64_t count = signature.outputs[0].numel();
  return make_kernel({.flops = 1000.0 * static_cast<double>(count)}, [=](const Launch& launch) {
    parallel_for(count, 128, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) launch.output<double>(0)[i] = element(launch, i);
    });
  });
}

/// Rejection takes any number of draws, so each element has 2^20 of them to itself.
RandomStream stream_of(const RandomLoops& loops, const Launch& launch, int64_t element) {
  return RandomStream(loops, random_state(launch), static_cast<uint64_t>(element) << 20);
}

KernelPtr prepare_incomplete_gamma(const Signature& signature) {
  const GammaFunction function = signature.attributes.as<prim::GammaAttributes>().function;
  return each_element(signature, [function](const Launch& launch, int64_t i) {
    return evaluate(function, launch.input<double>(0)[i], launch.input<double>(1)[i]);
  });
}

KernelPtr prepare_random_gamma(const Signature& signature) {
  return each_element(signature, [&loops = random_loops()](const Launch& launch, int64_t i) {
    const double shape = launch.input<double>(0)[i];
    SORUS_CHECK(shape >= 0 && std::isfinite(shape), "gamma: concentrations must be finite and not negative, got {}",
                shape);
    RandomStream stream = stream_of(loops, launch, i);
    return draw_gamma(shape, stream);
  });
}

KernelPtr prepare_random_binomial(const Signature& signature) {
  return each_element(signature, [&loops = random_loops()](const Launch& launch, int64_t i) {
    const double trials = launch.input<double>(0)[i], p = launch.input<double>(1)[i];
    SORUS_CHECK(trials >= 0 && std::isfinite(trials) && p >= 0 && p <= 1,
                "binomial: expected a finite count from 0 up and a probability, got {} and {}", trials, p);
    RandomStream stream = stream_of(loops, launch, i);
    return draw_binomial(std::floor(trials), p, stream);
  });
}

const Registration kIncompleteGamma(prim::incomplete_gamma, prepare_incomplete_gamma);
const Registration kRandomGamma(prim::random_gamma, prepare_random_gamma);
const Registration kRandomBinomial(prim::random_binomial, prepare_random_binomial);

}  // namespace
}  // namespace sorus::cpu
