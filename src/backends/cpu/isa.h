#pragma once

namespace sorus::cpu {

/// Applies `SORUS_ISA`, once. Call it before the first choice of a SIMD kernel. Throws `ValueError` on a bad value.
void select_instruction_set();

/// Whether products of bfloat16 use AVX-512's instruction for them, or its emulation; `SORUS_BF16` has a say.
bool uses_bfloat16_instruction();

}  // namespace sorus::cpu
