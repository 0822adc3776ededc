#include "nn/parameters.h"

#include <cmath>

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "sorus/nn/init.h"
#include "sorus/ops/creation.h"

namespace sorus::nn {

Tensor empty_parameter(IntList sizes) {
  const LongLivedScope long_lived;
  return empty(sizes);
}

Tensor constant_parameter(IntList sizes, double value) { return init::constant_(empty_parameter(sizes), value); }

Tensor uniform_parameter(IntList sizes, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return init::uniform_(empty_parameter(sizes), -bound, bound);
}

int64_t fan_in(IntList weight_sizes) { return checked_numel("init", weight_sizes.drop_first(1)); }

void check_dropout(const char* module, double p) {
  SORUS_CHECK_AS(ValueError, p >= 0 && p <= 1, "{}: the dropout probability must be from 0 to 1, but got {}", module,
                 p);
}

}  // namespace sorus::nn
