#pragma once

#include "sorus/tensor.h"

namespace sorus {

/// For tensors that a loader has just filled or copied from. Those that have a file leave memory again, and within a
/// `memory::LoadToSwap` so do all other large ones.
void put_away(TensorList tensors);

}  // namespace sorus
