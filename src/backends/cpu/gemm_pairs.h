// Products of bfloat16 on an instruction that multiplies two of them in each lane. Two neighbours along the depth are
// treated as one float, so that packing and tiles are those of float products of half the depth.
#pragma once

#include "backends/cpu/gemm_pack.h"

namespace sorus::cpu {

/// Whether to use them for these operands.
bool multiplies_in_pairs(const MatrixLayout& a, const MatrixLayout& b);

/// Reads a block whose rows run along the depth, as `b`'s do. `target` gets a row for each pair, or with `transposes` a
/// column. An odd depth is filled up with zeros.
void read_pairs(const MatrixLayout& layout, const char* source, int64_t depth, int64_t width, Block<float> target,
                bool transposes);

}  // namespace sorus::cpu
