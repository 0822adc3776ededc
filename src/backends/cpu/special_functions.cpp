#include "backends/cpu/special_functions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace sorus::cpu {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// B2, B4 and so on, for the asymptotic series.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

bool is_integer(double x) { return x == std::floor(x); }

/// The x with erf(x) = y, for y from 0 to 1. `complement` is 1 - y, which keeps the digits that y loses near 1.
double solve_erf(double y, double complement) {
  if (!(complement > 0)) return complement == 0 ? kInfinity : kNan;
  if (y < 1e-8) return y / (2 * inv_sqrtpi);
  // Winitzki's approximation, good to 0.2%, and then Halley's method, which triples the digits with each step.
  constexpr double kShape = 0.147;
  const double log_rest = y < 0.5 ? std::log1p(-y * y) : std::log(complement * (1 + y));
  const double middle = 2 / (pi * kShape) + log_rest / 2;
  double x = std::sqrt(std::max(std::sqrt(middle * middle - log_rest / kShape) - middle, y * y / 2));
  for (int iteration = 0; iteration < 10; ++iteration) {
    const double excess = y < 0.5 ? std::erf(x) - y : complement - std::erfc(x);
    const double newton = excess / (2 * inv_sqrtpi * std::exp(-x * x));
    if (!std::isfinite(newton)) break;
    x -= newton / (1 + x * newton);
    if (std::abs(newton) < 1e-7 * x) break;
  }
  return x;
}

}  // namespace

double erfcx(double x) {
  if (!(x > 25)) return std::exp(x * x) * std::erfc(x);
  double sum = 1, term = 1;
  for (int k = 1; k < 8; ++k) {
    term *= (0.5 - k) / (x * x);
    sum += term;
  }
  return sum * inv_sqrtpi / x;
}

double erfinv(double y) { return std::copysign(solve_erf(std::abs(y), 1 - std::abs(y)), y); }

double normal_cdf(double x) { return std::erfc(-x / sqrt2) / 2; }

double log_normal_cdf(double x) {
  return x < -1 ? std::log(erfcx(-x / sqrt2) / 2) - x * x / 2 : std::log1p(-normal_cdf(-x));
}

double normal_quantile(double p) {
  return p < 0.5 ? -sqrt2 * solve_erf(1 - 2 * p, 2 * p) : sqrt2 * solve_erf(2 * p - 1, 2 - 2 * p);
}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0) return is_integer(x) ? kNan : digamma(1 - x) - pi / std::tan(pi * (x - std::nearbyint(x)));
  double result = 0;
  for (; x < 10; x += 1) result -= 1 / x;
  double power = 1, order = 0;
  for (const double bernoulli : kBernoulli) {
    power /= x * x;
    order += 2;
    result -= bernoulli * power / order;
  }
  return result + std::log(x) - 0.5 / x;
}

double polygamma(double order, double x) {
  if (order == 0) return digamma(x);
  return (is_integer(order / 2) ? -1 : 1) * std::tgamma(order + 1) * hurwitz_zeta(order + 1, x);
}

double hurwitz_zeta(double s, double q) {
  if (s <= 1) return s == 1 ? kInfinity : kNan;
  if (q <= 0) {
    if (is_integer(q)) return kInfinity;
    if (!is_integer(s) || std::isinf(s)) return kNan;
    // The terms below zero, mirrored, are the start of another such sum.
    const double first_positive = q - std::floor(q);
    const double mirrored = hurwitz_zeta(s, std::ceil(q) - q) - hurwitz_zeta(s, 1 - q);
    return (is_integer(s / 2) ? mirrored : -mirrored) + hurwitz_zeta(s, first_positive);
  }
  double sum = 0;
  for (int k = 0; k < 16; ++k, q += 1) sum += std::pow(q, -s);
  // The Euler-Maclaurin formula gives the rest.
  const double next = std::pow(q, -s);
  sum += std::pow(q, 1 - s) / (s - 1) + next / 2;
  if (next == 0) return sum;
  double factor = next * s / (2 * q), order = 2;
  for (const double bernoulli : kBernoulli) {
    sum += bernoulli * factor;
    factor *= (s + order - 1) * (s + order) / ((order + 1) * (order + 2) * q * q);
    order += 2;
  }
  return sum;
}

double scaled_bessel_i(double order, double x) {
  const double a = std::abs(x);
  const bool is_near = a < 25;
  double sum = 1, term = 1;
  // The power series near zero, and the asymptotic one beyond.
  for (int k = 1; std::abs(term) > 1e-17 * sum; ++k) {
    term *= is_near ? a * a / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * a);
    sum += term;
  }
  const double result = is_near ? sum * std::exp(-a) * (order == 0 ? 1 : a / 2) : sum / std::sqrt(2 * pi * a);
  return order == 0 ? result : std::copysign(result, x);
}

double times_power_of_two(double x, double exponent) {
  if (!std::isfinite(exponent) || !is_integer(exponent)) return x * std::exp2(exponent);
  return std::ldexp(x, static_cast<int>(std::clamp(exponent, -1e4, 1e4)));
}

double next_after(double x, double target, double digits, double max_exponent) {
  const double wide = std::nextafter(x, target);
  if (digits == std::numeric_limits<double>::digits || std::isnan(wide) || x == target) return wide;
  if (std::isinf(x)) return std::copysign(std::exp2(max_exponent) * (2 - std::exp2(1 - digits)), x);
  // The float64 neighbour lies in the gap to be crossed, so its exponent tells the gap's width.
  const double gap = std::exp2(std::max(std::logb(wide), 1 - max_exponent) + 1 - digits);
  return std::copysign(target > x ? x + gap : x - gap, wide);
}

}  // namespace sorus::cpu
