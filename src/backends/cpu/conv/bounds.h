// The commonest epilogues only limit a value. Where sums are short, it pays to do that before they leave the registers.
#pragma once

#include <optional>

#include "backends/cpu/conv/loops.h"
#include "primitives/epilogue.h"
#include "runtime/kernel.h"

namespace sorus::cpu::conv {

class Limits {
 public:
  explicit Limits(const Signature& signature);

  /// The bounds in this launch, if the epilogue does nothing else.
  std::optional<Bounds> in(const Launch& launch) const;

 private:
  std::optional<prim::Epilogue::Step> only_step_;
};

}  // namespace sorus::cpu::conv
