#include "onnx/export/fit.h"

#include <cmath>
#include <numeric>

namespace sorus::onnx::exporting {
namespace {

/// Two values settle a line, and the others test it.
constexpr size_t kLeastValuesForLine = 3;
constexpr size_t kLeastValuesForPlane = 5;
constexpr int64_t kMostDivisor = 64;
/// Up to this divisor, the factor need not be one.
constexpr int64_t kMostDivisorOfFraction = 10;

struct Candidate {
  Monomial monomial;
  Int value;
};

/// By rising degree.
std::vector<Candidate> monomials(const Ints& known, size_t degree) {
  std::vector<Candidate> all;
  for (size_t index = 0; index < known.size(); ++index) all.push_back({{index}, known[index]});
  for (size_t next = 0; next < all.size() && all[next].monomial.size() < degree; ++next) {
    for (size_t index = all[next].monomial.back(); index < known.size(); ++index) {
      Candidate longer = {all[next].monomial, all[next].value * known[index]};
      longer.monomial.push_back(index);
      all.push_back(std::move(longer));
    }
  }
  return all;
}

/// A sample in which it is not as in the first.
size_t other_sample(const Int& value) {
  size_t sample = 0;
  while (sample + 1 < value.count() && value[sample] == value[0]) ++sample;
  return sample;
}

std::optional<IntegerFit> fit_line(const Int& target, const Candidate& x) {
  const size_t other = other_sample(x.value);
  const int64_t rise = (target - target[0])[other], run = (x.value - x.value[0])[other];
  if (rise == 0 || run == 0) return {};
  const int64_t common = std::gcd(rise, run) * (run < 0 ? -1 : 1);
  const Int constant = target * (run / common) - x.value * (rise / common);
  if (!constant.is_fixed() || (constant != 0 && x.value.distinct() < kLeastValuesForLine)) return {};
  return IntegerFit{{{rise / common, x.monomial}}, constant[0], run / common};
}

std::optional<IntegerFit> fit_plane(const Int& target, const Candidate& x, const Candidate& y) {
  const Int dx = x.value - x.value[0], dy = y.value - y.value[0], dt = target - target[0];
  const size_t first = other_sample(dx);
  const Int determinants = dy * dx[first] - dx * dy[first];
  if (determinants == 0) return {};
  const size_t second = other_sample(determinants);
  const int64_t a = ((dy * dt[first] - dt * dy[first]) / determinants)[second];
  const int64_t b = ((dt * dx[first] - dx * dt[first]) / determinants)[second];
  const Int constant = target - x.value * a - y.value * b;
  // The pairs of values must be many, even where their difference is not.
  const size_t pairs = (x.value * 1000003 + y.value).distinct();
  if (!constant.is_fixed() || pairs < kLeastValuesForPlane) return {};
  return IntegerFit{{{a, x.monomial}, {b, y.monomial}}, constant[0]};
}

/// The samples must leave only one constant: each of a range would be wrong at some other size.
std::optional<IntegerFit> fit_steps(const Int& target, const Candidate& x, int64_t divisor) {
  if (target.min() < 0 || target.distinct() < kLeastValuesForLine) return {};
  for (int64_t factor = 1; factor <= (divisor <= kMostDivisorOfFraction ? 2 * divisor : 1); ++factor) {
    const Int lowest = target * divisor - x.value * factor;
    if (lowest.max() == lowest.min() + divisor - 1) return IntegerFit{{{factor, x.monomial}}, lowest.max(), divisor};
  }
  return {};
}

std::optional<RealFit> fit_power(const std::vector<double>& target, const Candidate& x, double power, bool inverts) {
  const double sign = power != 1 && target[0] < 0 ? -1 : 1;
  const auto at = [&](size_t sample) { return std::pow(static_cast<double>(x.value[sample]), inverts ? -1 : 1); };
  const auto root = [&](size_t sample) { return std::pow(sign * target[sample], 1 / power); };
  size_t low = 0, high = 0;
  for (size_t sample = 0; sample < target.size(); ++sample) {
    if (at(sample) < at(low)) low = sample;
    if (at(sample) > at(high)) high = sample;
  }
  const double factor = (root(high) - root(low)) / (at(high) - at(low));
  const double constant = root(low) - factor * at(low);
  for (size_t sample = 0; sample < target.size(); ++sample) {
    const double value = sign * std::pow(factor * at(sample) + constant, power);
    if (!(std::abs(value - target[sample]) <= 1e-11 * std::abs(target[sample]))) return {};
  }
  return RealFit{x.monomial, factor, constant, power, sign, inverts};
}

}  // namespace

std::optional<IntegerFit> fit_integer(const Int& target, const Ints& known) {
  for (const Candidate& x : monomials(known, 4)) {
    if (std::optional<IntegerFit> fit = fit_line(target, x)) return fit;
  }
  const std::vector<Candidate> simple = monomials(known, 2);
  for (size_t second = 0; second < simple.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      if (std::optional<IntegerFit> fit = fit_plane(target, simple[first], simple[second])) return fit;
    }
  }
  for (int64_t divisor = 2; divisor <= kMostDivisor; ++divisor) {
    for (const Candidate& x : simple) {
      if (std::optional<IntegerFit> fit = fit_steps(target, x, divisor)) return fit;
    }
  }
  return {};
}

std::optional<RealFit> fit_real(const std::vector<double>& target, const Ints& known) {
  for (const Candidate& x : monomials(known, 3)) {
    if (x.value.distinct() < kLeastValuesForLine) continue;
    for (const double power : {1.0, -1.0, 0.5, -0.5}) {
      for (const bool inverts : {false, true}) {
        if (std::optional<RealFit> fit = fit_power(target, x, power, inverts)) return fit;
      }
    }
  }
  return {};
}

}  // namespace sorus::onnx::exporting
