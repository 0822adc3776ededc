#pragma once

#include "core/tensor_impl.h"

namespace sorus {

enum class Overlap : uint8_t {
  None,
  Same,     ///< Each element of the input lies exactly on the output's element of the same index.
  Partial,  ///< They certainly share bytes, in another way.
  Possible,
};

Overlap overlap(const TensorImpl& input, const TensorImpl& output);

}  // namespace sorus
