// The optimizers' inner loops, for float32 and float64.
#pragma once

#include <cstdint>

#include "sorus/dtype.h"

namespace sorus::cpu {

/// A loop's element count is a multiple of this.
inline constexpr int64_t kUpdateLanes = 16;

/// The numbers of one step, in the form that the loops use. Each rule reads those that it has.
struct UpdateFactors {
  double sign = 1;    ///< -1 to maximize.
  double decay = 0;   ///< The share of the parameter that is added to the gradient.
  double shrink = 1;  ///< Multiplies the parameter: decoupled decay.
  double rate = 0;
  double momentum = 0;       ///< What the first moment keeps,
  double mean_weight = 1;    ///< and the weight of the gradient in it.
  double square_keep = 0;    ///< What the second moment keeps,
  double square_weight = 1;  ///< and the weight of the squared gradient in it.
  double lookahead = 0;      ///< With `nesterov`, the weight of the gradient beside Adam's first moment.
  double root_scale = 1;     ///< Multiplies the second moment's root: the bias correction.
  double eps = 0;
  bool nesterov = false;
  /// Whether subnormal moments become zero. A moment that gets no gradient would otherwise decay into that range and
  /// stay there, and many processors are far slower on such numbers.
  bool flush = true;
};

/// `operands` are the parameter, three states (null if absent) and the gradient, all contiguous.
using UpdateLoop = void (*)(const UpdateFactors& factors, void* const* operands, int64_t count);

struct UpdateLoops {
  UpdateLoop sgd;
  UpdateLoop adam;
  UpdateLoop rmsprop;
  UpdateLoop adadelta;
  UpdateLoop adamax;
};

UpdateLoops update_loops(DType dtype);

}  // namespace sorus::cpu
