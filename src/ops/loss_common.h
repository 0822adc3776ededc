// What the files that define losses share.
#pragma once

#include "ops/schema/row.h"
#include "sorus/ops/loss.h"

namespace sorus {

template <>
struct schema::EnumNames<Reduction> {
  static constexpr std::array kNames = {"none", "mean", "sum"};
};

Tensor apply_reduction(const Tensor& losses, Reduction reduction);

/// The type of `size_average` and `reduce`, which Python's losses still take before `reduction`.
using LegacyFlag = std::optional<bool>;
/// `reduction`, unless one of the flags is given.
Reduction choose_reduction(LegacyFlag size_average, LegacyFlag reduce, Reduction reduction);

}  // namespace sorus
