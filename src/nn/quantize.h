#pragma once

#include "sorus/nn/quantize.h"

namespace sorus::nn {

/// `quantize` for a module of either language. A tied parameter is listed under each of its names.
void quantize_parameters(const Named<Tensor>& parameters, TensorList exempt, const QuantizeOptions& options);

}  // namespace sorus::nn
