// The plans of all budgeted functions. What one has left in memory makes way for a call of another plan of the same
// function, or of a function on the same tensors, as a training step does for an evaluation. Any thread may call these.
#pragma once

#include <memory>
#include <optional>
#include <unordered_set>

#include "graph/trace.h"

namespace sorus::executor {

struct Resources;

void add_budgeted_plan(const graph::Trace& trace, const std::shared_ptr<Resources>& function);
void remove_budgeted_plan(const graph::Trace& trace);

struct Neighbours {
  /// By the plans of the caller's function and of the others.
  std::vector<Tensor> captured;
  std::vector<std::shared_ptr<Resources>> other_functions;
};

/// For a call that uses these storages. There is no value if its plan was the last to be made room for.
std::optional<Neighbours> find_neighbours(const graph::Trace& trace, const Resources& function,
                                          const std::unordered_set<const Storage*>& used);
void note_room_made(const graph::Trace& trace);

}  // namespace sorus::executor
