// Finds the formula behind a number that varies, in terms of sizes that the graph can read.
//
// Each kind of formula has few parameters, and must give every sample exactly, so most samples only verify it.
#pragma once

#include <optional>

#include "onnx/export/sampled.h"

namespace sorus::onnx::exporting {

/// The positions of the known sizes that are multiplied.
using Monomial = std::vector<size_t>;

/// The sum of the terms and the constant, divided and rounded down.
struct IntegerFit {
  std::vector<std::pair<int64_t, Monomial>> terms;
  int64_t constant = 0;
  int64_t divisor = 1;
};

/// `sign * pow(factor * monomial + constant, power)`.
struct RealFit {
  Monomial monomial;
  double factor;
  double constant;
  double power;
  double sign;
  bool inverts;  ///< The monomial's reciprocal stands in its place.
};

/// Where several formulas fit, the earlier of `known` and the simpler formula win.
std::optional<IntegerFit> fit_integer(const Int& target, const Ints& known);
std::optional<RealFit> fit_real(const std::vector<double>& target, const Ints& known);

}  // namespace sorus::onnx::exporting
