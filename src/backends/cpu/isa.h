#pragma once

namespace sorus::cpu {

/// Applies `SORUS_ISA`, once. Call it before the first choice of a SIMD kernel. Throws `ValueError` on a bad value.
void select_instruction_set();

}  // namespace sorus::cpu
