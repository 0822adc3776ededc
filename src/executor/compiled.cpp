#include "executor/compiled.h"

#include <optional>

#include "core/check.h"
#include "core/generator_impl.h"
#include "core/scope_exit.h"
#include "dispatch/bound_call.h"
#include "executor/turn.h"
#include "graph/passes.h"
#include "runtime/host.h"
#include "sorus/stream.h"

namespace sorus::executor {
namespace {

graph::Graph& optimized(graph::Graph& graph) {
  graph::optimize(graph);
  return graph;
}

class Lease {
 public:
  Lease(Resources& resources, int64_t bytes)
      : resources_(resources), arena_(bytes > 0 ? resources.lease(bytes) : Ref<Storage>()) {}
  ~Lease() {
    if (arena_) resources_.give_back(std::move(arena_));
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  char* address() const { return arena_ ? static_cast<char*>(arena_->data()) : nullptr; }

 private:
  Resources& resources_;
  Ref<Storage> arena_;
};

}  // namespace

Ref<Storage> Resources::lease(int64_t bytes) {
  Ref<Storage> arena;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    arena = std::move(idle_.back());
    idle_.pop_back();
  }
  if (arena && arena->bytes() >= bytes) return arena;
  arena = {};
  const LongLivedScope long_lived;
  return allocate_bytes(bytes, kCpu);
}

void Resources::give_back(Ref<Storage> arena) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(arena));
}

void Resources::release_idle() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
}

Compiled::Compiled(graph::Trace trace, std::shared_ptr<Resources> resources, bool keeps_text)
    : trace_(std::move(trace)),
      plan_(optimized(trace_.graph), trace_.streams),
      prologue_(trace_.graph, plan_.kept()),
      resources_(std::move(resources)),
      text_(keeps_text ? to_string(trace_.graph) : "") {
  for (const graph::Buffer& buffer : trace_.graph.buffers) {
    if (buffer.role == graph::Role::Constant) constant_bytes_ += buffer.bytes;
  }
  trace_.graph.buffers.resize(trace_.num_bound);
  trace_.graph = {std::move(trace_.graph.buffers)};
}

Compiled::~Compiled() { resources_->derived.forget(prologue_); }

PlanReport Compiled::report() const {
  PlanReport report = {.arena_bytes = plan_.arena_bytes(),
                       .lower_bound_bytes = plan_.lower_bound_bytes(),
                       .kept_bytes = prologue_.kept_bytes() + constant_bytes_,
                       .num_kernels = static_cast<int64_t>(plan_.num_kernels()),
                       .graph = text_};
  for (size_t id = 0; id < trace_.num_bound; ++id) {
    const int64_t bytes = trace_.graph.buffers[id].bytes;
    if (id >= trace_.outside.size()) report.result_bytes += bytes;
    if (id < trace_.outside.size() && trace_.outside[id].is_used) report.state_bytes += bytes;
  }
  report.peak_bytes = report.arena_bytes + report.state_bytes + report.result_bytes + report.kept_bytes;
  return report;
}

std::shared_ptr<const Snapshot> Compiled::constants() const {
  std::vector<graph::BufferId> changed;
  return resources_->derived.get(prologue_, {}, changed);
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
    SORUS_CHECK(bindings[id].storage->state() != Storage::State::Pending || bindings[id].storage->bytes() == 0,
                "compile: a tensor comes from a recording that has not run");
    const bool writes = !is_outside || trace_.outside[id].is_written;
    await_access(*bindings[id].storage, writes ? Access::Update : Access::Read);
    if (writes) written.push_back(bindings[id].storage.get());
  }
  const ScopeExit count_writes([&] {
    for (Storage* storage : written) storage->epoch.fetch_add(1, std::memory_order_release);
  });
  const Turn turn({written.begin(), written.end()});

  std::vector<graph::BufferId> changed;
  const std::shared_ptr<const Snapshot> snapshot =
      prologue_.empty() ? nullptr : resources_->derived.get(prologue_, bindings, changed);
  const Lease lease(*resources_, plan_.arena_bytes());
  boundary.allocate_results();
  SmallVector<char*, 64> addresses;
  for (const Binding& binding : bindings) {
    addresses.push_back(reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(binding.storage->data()) + binding.offset));
  }
  Frame frame = {.arena = lease.address(), .bound = addresses};
  if (snapshot) frame.kept = snapshot->addresses;
  launch(boundary, frame);
  return changed;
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
  frame.after_effects = std::ref(read_variables);
  try {
    read_variables();
    std::optional<HostUnlock> unlock;
    if (plan_.is_long()) unlock.emplace();
    plan_.run(frame);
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
