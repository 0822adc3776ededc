#pragma once

#include <memory>

#include "executor/arenas.h"
#include "executor/budget/budget.h"
#include "executor/prologue.h"
#include "sorus/compile.h"

namespace sorus::executor {

/// What the plans of one function share.
struct Resources {
  explicit Resources(const CompileOptions& options = {})
      : budget(options.memory_budget ? std::make_unique<Budget>(*options.memory_budget, options.swap_dir) : nullptr) {}

  Arenas arenas;
  DerivedCache derived;
  /// Null if there is none.
  const std::unique_ptr<Budget> budget;
};

}  // namespace sorus::executor
