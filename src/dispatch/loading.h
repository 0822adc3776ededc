#pragma once

#include "sorus/tensor.h"

namespace sorus {

/// For a tensor that has just been copied from. If it has a file, its pages leave memory again.
void leave_in_file(const Tensor& tensor);

/// For tensors that a loader has just filled. Those that have a file leave memory again, and within a
/// `memory::LoadToSwap` so do all other large ones.
void put_away(TensorList tensors);

}  // namespace sorus
