#include "backends/cpu/isa.h"

#include <cstdlib>
#include <string_view>

#include "core/check.h"
#include "hwy/targets.h"
#include "sorus/runtime.h"

namespace sorus {
namespace {

struct InstructionSet {
  std::string_view name;
  int64_t target;

  /// Highway gives better targets lower bits.
  int64_t this_or_better() const { return target | (target - 1); }
};

/// The best first.
constexpr InstructionSet kInstructionSets[] = {
#if HWY_ARCH_X86
    {"avx512", HWY_AVX3},
    {"avx2", HWY_AVX2},
#elif HWY_ARCH_ARM
    {"neon", HWY_NEON},
#endif
    {"baseline", HWY_SCALAR},
};

void disable_targets_above(std::string_view wanted) {
  std::string known;
  int64_t better = 0;
  for (const InstructionSet& set : kInstructionSets) {
    if (set.name == wanted) return hwy::DisableTargets(better);
    better = set.this_or_better();
    known.append(known.empty() ? "" : ", ").append(set.name);
  }
  fail<ValueError>("SORUS_ISA is '{}', but must be one of {}", {wanted, known});
}

std::string_view choose() {
  if (const char* wanted = std::getenv("SORUS_ISA"); wanted != nullptr && *wanted != '\0') {
    disable_targets_above(wanted);
  }
  const int64_t supported = hwy::SupportedTargets();
  // Highway 1.0 forgets the disabled targets in `SupportedTargets`, so the choice is stated again.
  hwy::GetChosenTarget().Update(supported);
  // The static target runs when all others are disabled; on aarch64 that is NEON.
  const int64_t usable = (supported & HWY_TARGETS) | HWY_STATIC_TARGET;
  for (const InstructionSet& set : kInstructionSets) {
    if ((usable & set.this_or_better()) != 0) return set.name;
  }
  return "baseline";
}

}  // namespace

std::string_view cpu_instruction_set() {
  static const std::string_view chosen = choose();
  return chosen;
}

void cpu::select_instruction_set() { cpu_instruction_set(); }

bool cpu::uses_bfloat16_instruction() {
  static const bool uses = [] {
    const char* text = std::getenv("SORUS_BF16");
    const std::string_view wanted = text ? text : "";
    SORUS_CHECK_AS(ValueError, wanted.empty() || wanted == "0" || wanted == "1",
                   "SORUS_BF16 is '{}', but must be 0 or 1", wanted);
#if HWY_ARCH_X86
    if (cpu_instruction_set() == "avx512") {
      // Only AMD's cores are known to issue it as often as a float32 multiply-add.
      return __builtin_cpu_supports("avx512bf16") != 0 &&
             (wanted.empty() ? __builtin_cpu_is("amd") != 0 : wanted == "1");
    }
#endif
    return wanted == "1";
  }();
  return uses;
}

}  // namespace sorus
