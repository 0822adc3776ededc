#pragma once

#include <string_view>

#pragma GCC visibility push(default)
namespace sorus {

/// The threads that one CPU kernel may use, the caller among them. The default is `SORUS_NUM_THREADS`, else
/// `OMP_NUM_THREADS`, else the cores that the affinity mask and the container's quota allow. Results do not depend
/// on it.
int get_num_threads();
/// From 1 to 1024.
void set_num_threads(int count);

/// The instruction set of the CPU kernels: "avx512", "avx2", "neon" or "baseline". It is the best that the machine
/// has, unless `SORUS_ISA` names a lower one when the process starts.
std::string_view cpu_instruction_set();

}  // namespace sorus
#pragma GCC visibility pop
