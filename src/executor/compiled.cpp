#include "executor/compiled.h"

#include <optional>

#include "core/generator_impl.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "dispatch/bound_call.h"
#include "dispatch/op_scope.h"
#include "executor/budget/planner.h"
#include "executor/turn.h"
#include "memory/pages.h"
#include "memory/parking.h"
#include "runtime/host.h"
#include "sorus/stream.h"

namespace sorus::executor {

Compiled::Compiled(graph::Trace trace, std::shared_ptr<Resources> resources)
    : trace_(std::move(trace)),
      resources_(std::move(resources)),
      assembly_(assemble(std::exchange(trace_.graph, {}), trace_, resources_->budget.get())),
      contents_(assembly_, trace_) {
  SORUS_LOG(Compile, Debug, "its kernels are\n{}", to_string(assembly_.graph));
  const std::vector<graph::Buffer> buffers = std::exchange(assembly_.graph, {}).buffers;
  trace_.graph.buffers.assign(buffers.begin(), buffers.begin() + static_cast<int64_t>(trace_.num_bound));
  assembly_.placements = std::vector<Placement>();
  if (!resources_->budget) return;
  add_budgeted_plan(trace_, resources_);
  memory::trim_heap();  // the search has left tens of megabytes there
}

Compiled::~Compiled() {
  if (resources_->budget) remove_budgeted_plan(trace_);
  resources_->derived.forget(assembly_.prologue);
}

std::shared_ptr<const Snapshot> Compiled::constants() const {
  std::vector<graph::BufferId> changed;
  return resources_->derived.get(assembly_.prologue, {}, changed);
}

std::vector<graph::BufferId> Compiled::run(Boundary& boundary) const {
  // The call is synchronous on any stream, since results, gradients and versions must be set when it returns.
  std::optional<StreamGuard> synchronous;
  if (WorkQueue* queue = current_queue()) {
    queue->back().wait();
    synchronous.emplace(Stream::default_stream());
  }
  const ListView<Binding> bindings = boundary.bindings();
  std::vector<Storage*> written;
  for (size_t id = 0; id < bindings.size(); ++id) {
    const bool is_outside = id < trace_.outside.size();
    if (!bindings[id].storage || (is_outside && !trace_.outside[id].is_used)) continue;
    SORUS_CHECK(
        !is_outside || bindings[id].storage->state() != Storage::State::Pending || bindings[id].storage->bytes() == 0,
        "compile: a tensor comes from a recording that has not run");
    const bool writes = !is_outside || trace_.outside[id].is_written;
    await_access(*bindings[id].storage, writes ? Access::Update : Access::Read);
    if (writes) written.push_back(bindings[id].storage.get());
  }
  const ScopeExit count_writes([&] {
    for (Storage* storage : written) storage->epoch.fetch_add(1, std::memory_order_release);
  });
  std::optional<Turn> turn;
  std::optional<Budget::Call> budgeted;
  std::function<void()> make_room;
  if (resources_->budget) {
    budgeted.emplace(*resources_, trace_, assembly_, boundary);
    make_room = [&] { budgeted->make_room_for_prologue(); };
  } else {
    turn.emplace(std::vector<const void*>(written.begin(), written.end()));
  }

  std::vector<graph::BufferId> changed;
  const Prologue& prologue = assembly_.prologue;
  const std::shared_ptr<const Snapshot> snapshot =
      prologue.empty() ? nullptr : resources_->derived.get(prologue, bindings, changed, make_room);
  if (budgeted) budgeted->release_idle_memory();
  const Arenas::Lease lease(resources_->arenas, plan().arenas());
  boundary.allocate_results();
  if (memory::are_blocks_sited()) [[unlikely]]
    label_memory(boundary, lease);
  memory::DeviceOperands on_devices;
  const auto is_used_in_place = [&](size_t id) {
    return !trace_.graph.buffers[id].is_swapped && (id >= trace_.outside.size() || trace_.outside[id].is_used);
  };
  if (plan().arenas().size() > 1) {
    for (size_t id = 0; id < bindings.size(); ++id) {
      if (bindings[id].storage && is_used_in_place(id))
        on_devices.add(*bindings[id].storage, id >= trace_.outside.size() || trace_.outside[id].is_written);
    }
    for (const Ref<Storage>& arena : lease.storages()) {
      if (arena) on_devices.add(*arena, true);
    }
    if (snapshot) snapshot->add_to(on_devices);
  }
  SmallVector<char*, 64> addresses;
  for (const Binding& binding : bindings) {
    const bool has_address =
        binding.storage && (!binding.storage->device().is_accelerator() || is_used_in_place(addresses.size()));
    void* const data = has_address ? binding.storage->data() : nullptr;
    addresses.push_back(reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(data) + binding.offset));
  }
  Frame frame = {.arenas = lease.addresses(), .bound = addresses};
  if (snapshot) frame.kept = snapshot->addresses;
  if (budgeted) budgeted->serve(frame, written);
  try {
    launch(boundary, frame);
  } catch (...) {
    if (budgeted && frame.has_committed) budgeted->note_loss();
    throw;
  }
  count_steps(trace_.steps);
  return changed;
}

void Compiled::label_memory(const Boundary& boundary, const Arenas::Lease& lease) const {
  for (size_t index = 0; index < contents_.results.size(); ++index) {
    const Storage& storage = *boundary.bindings()[trace_.outside.size() + index].storage;
    if (storage.use_count() == 1 || boundary.is_traced_call) memory::set_label(storage, contents_.results[index]);
  }
  if (const Ref<Storage>& arena = lease.storages()[0]; arena && plan().arenas().size() == 1)
    memory::divide(*arena, contents_.arena);
}

void Compiled::launch(Boundary& boundary, Frame& frame) const {
  SmallVector<Generator::State, 2> states;
  for (const graph::GeneratorUse& use : trace_.generators) {
    detail::GeneratorImpl& generator = impl(use.current());
    states.push_back({generator.seed, use.state ? generator.counter.load() : generator.counter.fetch_add(use.draws)});
  }
  SmallVector<Scalar, 32> variables(trace_.variables.size());
  const auto read_variables = [&] {
    for (size_t index = 0; index < variables.size(); ++index) variables[index] = trace_.variables[index].value(states);
  };
  frame.variables = variables;
  frame.is_traced_call = boundary.is_traced_call;
  frame.move = boundary.move;
  frame.after_effects = std::ref(read_variables);
  const ScopeExit note_commit([&] {
    if (frame.has_committed) boundary.note_commit();
  });
  try {
    read_variables();
    for (size_t index = 0; boundary.is_traced_call && index < variables.size(); ++index) {
      if (trace_.variables[index].read) variables[index] = trace_.variables[index].traced;
    }
    std::optional<HostUnlock> unlock;
    if (plan().is_long()) unlock.emplace();
    plan().run(frame);
  } catch (...) {
    if (frame.has_committed) {
      boundary.finish_without_results();
      throw;
    }
    for (size_t index = 0; index < states.size(); ++index) {
      // Unless another thread has drawn since.
      uint64_t expected = states[index].counter + trace_.generators[index].draws;
      impl(trace_.generators[index].current()).counter.compare_exchange_strong(expected, states[index].counter);
    }
    throw;
  }
  for (const graph::GeneratorUse& use : trace_.generators) {
    if (use.state) impl(use.current()).store(*use.state);
  }
}

}  // namespace sorus::executor
