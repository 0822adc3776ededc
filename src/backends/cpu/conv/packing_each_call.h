// Kernels for a plain convolution or transpose, which pack the weight in their workspace.
#pragma once

#include "backends/cpu/conv/correlation.h"

namespace sorus::cpu::conv {

/// Null if packing would not pay.
KernelPtr prepare_with_panels(const Correlation& correlation, const Signature& signature, bool transposed);

/// Winograd's method on squares of 2x2, where it pays and gives what `direct` would, to rounding. Otherwise `direct`.
///
/// With such squares and finite values, a pixel depends on its own window alone, flat parts of an image stay exactly
/// flat, and the error is about that of direct sums. Two things are left to `direct` at each launch. Weights with many
/// zeros are masks or selections, and the pixels that they leave out would cancel only to rounding. And an infinity
/// would turn into NaN. The gradient of the weight has no such kernel: it would have noise for zeros, which Adam scales
/// up.
KernelPtr prefer_winograd(KernelPtr direct, const Correlation& correlation, const Signature& signature,
                          bool transposed);

}  // namespace sorus::cpu::conv
