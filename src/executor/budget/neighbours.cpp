#include "executor/budget/neighbours.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>

namespace sorus::executor {
namespace {

struct BudgetedPlans {
  struct Entry {
    const graph::Trace* trace;
    /// The plan holds it.
    std::shared_ptr<Resources> function;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
  const graph::Trace* last = nullptr;
};

BudgetedPlans& budgeted_plans() {
  static BudgetedPlans* const plans = [] {
    const auto unlock = [] { budgeted_plans().mutex.unlock(); };
    pthread_atfork([] { budgeted_plans().mutex.lock(); }, unlock, unlock);
    return new BudgetedPlans;
  }();
  return *plans;
}

}  // namespace

void add_budgeted_plan(const graph::Trace& trace, const std::shared_ptr<Resources>& function) {
  BudgetedPlans& plans = budgeted_plans();
  const std::lock_guard lock(plans.mutex);
  plans.entries.push_back({&trace, function});
}

void remove_budgeted_plan(const graph::Trace& trace) {
  BudgetedPlans& plans = budgeted_plans();
  const std::lock_guard lock(plans.mutex);
  std::erase_if(plans.entries, [&](const BudgetedPlans::Entry& entry) { return entry.trace == &trace; });
  if (plans.last == &trace) plans.last = nullptr;
}

std::optional<Neighbours> find_neighbours(const graph::Trace& trace, const Resources& function,
                                          const std::unordered_set<const Storage*>& used) {
  BudgetedPlans& plans = budgeted_plans();
  const std::lock_guard lock(plans.mutex);
  if (plans.last == &trace) return std::nullopt;
  plans.last = nullptr;
  const auto is_used = [&](const graph::Input& input) {
    return input.captured.defined() && used.contains(impl(input.captured).storage.get());
  };
  Neighbours found;
  std::vector<std::shared_ptr<Resources>>& others = found.other_functions;
  for (const auto& [plan, owner] : plans.entries) {
    if (owner.get() != &function && std::ranges::count(others, owner) == 0 &&
        std::ranges::any_of(plan->inputs, is_used)) {
      others.push_back(owner);
    }
  }
  for (const auto& [plan, owner] : plans.entries) {
    if (owner.get() != &function && std::ranges::count(others, owner) == 0) continue;
    for (const graph::Input& input : plan->inputs) {
      if (input.captured.defined()) found.captured.push_back(input.captured);
    }
  }
  return found;
}

void note_room_made(const graph::Trace& trace) {
  BudgetedPlans& plans = budgeted_plans();
  const std::lock_guard lock(plans.mutex);
  plans.last = &trace;
}

}  // namespace sorus::executor
