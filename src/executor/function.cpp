#include "executor/function.h"

#include <algorithm>

#include "core/log.h"
#include "dispatch/observer.h"
#include "executor/backward.h"
#include "executor/report.h"
#include "memory/sizes.h"
#include "runtime/backend.h"
#include "sorus/autocast.h"
#include "sorus/cuda.h"
#include "sorus/runtime.h"

namespace sorus::executor {
namespace {

/// Up to this many arguments, the key says which of them share a storage.
constexpr size_t kMaxComparedArguments = 64;

/// Plans for the same arguments. One that is out of date may hold replaced state, and with it gigabytes of the disk.
constexpr size_t kMostAlikeInBudget = 4;

const std::exception_ptr kCallFailed =
    std::make_exception_ptr(Error("the tensor comes from a compiled call that failed"));

constinit thread_local std::shared_ptr<void>* current_state = nullptr;

class CallStateScope {
 public:
  explicit CallStateScope(std::shared_ptr<void> state)
      : state_(std::move(state)), outer_(std::exchange(current_state, &state_)) {}
  ~CallStateScope() { current_state = outer_; }
  CallStateScope(const CallStateScope&) = delete;
  CallStateScope& operator=(const CallStateScope&) = delete;

 private:
  std::shared_ptr<void> state_;
  std::shared_ptr<void>* outer_;
};

void put(std::string& key, int64_t word) { key.append(reinterpret_cast<const char*>(&word), sizeof(word)); }

/// The calling thread's settings that ops depend on.
int64_t modes() {
  const auto code = [](std::optional<DType> dtype) { return !dtype ? 0 : dtype == DType::Float16 ? 1 : 2; };
  const int switches = int{is_grad_enabled()} | int{is_inference_mode_enabled()} << 1 |
                       code(get_autocast(DeviceType::Cpu)) << 2 | code(get_autocast(DeviceType::Cuda)) << 4 |
                       int{cuda::get_tf32().products} << 6 | int{cuda::get_tf32().convolutions} << 7;
  int64_t word = get_num_threads();
  for (const int value :
       {switches, static_cast<int>(get_default_dtype()), static_cast<int>(get_default_device().type),
        get_default_device().index + 1, current_index(DeviceType::Cuda), current_index(DeviceType::Plugin)}) {
    word = word << 8 | value;
  }
  return word;
}

void complete_key(std::string& key, TensorList arguments) {
  put(key, modes());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Tensor& tensor = arguments[index];
    if (!tensor.defined()) {
      put(key, -1);
      continue;
    }
    size_t first = arguments.size() <= kMaxComparedArguments ? 0 : index;
    while (!shares_storage(arguments[first], tensor)) ++first;
    const Layout& layout = layout_of(tensor);
    put(key, static_cast<int64_t>(first) << 32 | layout.dim() << 16 | static_cast<int64_t>(layout.dtype) << 8 |
                 int64_t{arguments[first].is_same(tensor)} << 1 | int64_t{tensor.requires_grad()});
    for (const int64_t size : layout.sizes) put(key, size);
    for (const int64_t stride : layout.strides) put(key, stride);
  }
}

const char* find_stray_tensors(Body& body, graph::Tracer& tracer, TensorList outputs) {
  if (tracer.has_leaks(outputs)) {
    body.collect_garbage();
    if (tracer.has_leaks(outputs)) return "keeps new tensors elsewhere than in its result";
  }
  return tracer.has_orphans(outputs) ? "uses tensors that another thread or an optimizer of its own made" : "";
}

}  // namespace

std::shared_ptr<void>& call_state() {
  static thread_local std::shared_ptr<void> outside_any_call;
  return current_state ? *current_state : outside_any_call;
}

Function::Function(std::string name, const CompileOptions& options)
    : Function(std::move(name), options.fullgraph, std::make_shared<Resources>(options)) {}

Function::Function(std::string name, bool fullgraph, std::shared_ptr<Resources> resources)
    : name_(std::move(name)), fullgraph_(fullgraph), resources_(std::move(resources)) {}

void Function::warn_of_slow_calls(const std::string& reason) const {
  warn(format_message("compile: {} {}, because it {}",
                      {name_, resources_->budget ? "is planned anew for each call" : "runs eagerly", reason}));
}

void Function::take(std::optional<Turn>& turn) const {
  if (!turn) turn.emplace(std::vector<const void*>{this});
}

Outcome Function::call(Request request) {
  // Inside another trace it is part of that. A checkpoint must see the same ops both times that it runs.
  if (const Recorder* outer = active_recorder(); outer != nullptr || has_packer()) {
    if (resources_->budget && (outer == nullptr || outer->swap_space() == nullptr)) {
      warn(format_message(
          "compile: the memory budget of {} does not hold inside a checkpoint or another compiled function; "
          "give the outermost function one",
          {name_}));
    }
    request.body.run();
    return {};
  }
  const RecorderScope eager(nullptr);
  const CallStateScope state(std::move(request.state));
  const size_t given_size = request.key.size();
  complete_key(request.key, request.arguments);
  std::optional<Turn> turn;
  if (std::optional<Outcome> outcome = replay(request, turn)) return std::move(*outcome);
  if (!turn) {
    take(turn);  // another thread may be tracing this very call
    if (std::optional<Outcome> outcome = replay(request, turn)) return std::move(*outcome);
  }
  if (cache_.note_miss(std::string_view(request.key).substr(given_size))) {
    warn_of_slow_calls("depends on a value or an object that changes from call to call; pass it as a tensor");
  }
  const bool traces = resources_->budget || cache_.should_trace(request.key);
  if (logs(Topic::Compile, LogLevel::Info)) log_miss(request, traces);
  if (traces) {
    cache_.drop_obsolete();
    return resources_->budget ? trace_within_budget(request) : trace(request);
  }
  if (!changes_state_) turn.reset();
  cache_.note_eager_call();
  request.body.run();
  return {};
}

void Function::log_miss(Request& request, bool traces) const {
  request.facts = facts_of(request.arguments, request.body.facts());
  const char* const line = current_line();
  write_log(Topic::Compile,
            format_message("{} {}{}{}, because {}",
                           {name_, traces ? "is traced" : "runs eagerly this time", line ? " at " : "",
                            line ? line : "", explain_miss(cache_, request.key, request.arguments, request.facts)}));
}

std::optional<Outcome> Function::replay(const Request& request, std::optional<Turn>& turn) {
  const std::shared_ptr<const PlanCache::Plans> plans = cache_.find(request.key);
  if (!plans) return std::nullopt;
  for (const std::shared_ptr<CachedPlan>& plan : *plans) {
    if (plan->changes_state) take(turn);
    if (plan->front && !plan->front->holds()) continue;
    Boundary boundary(plan->compiled.trace());
    if (!boundary.match(request.arguments)) continue;
    if (!plan->changes_state) turn.reset();
    cache_.note_replay(*plan);
    return run(plan, boundary, request.targets);
  }
  return std::nullopt;
}

graph::TraceOptions Function::options_for(const Body& body, Purpose purpose) const {
  const auto is_stable = [this, trains = is_grad_enabled()](const Tensor& tensor) {
    return !(trains && tensor.requires_grad()) && !cache_.is_unstable(tensor);
  };
  return {purpose, fullgraph_, body.is_guarded(), is_stable,
          resources_->budget ? &resources_->budget->swap_space : nullptr};
}

Body::Traced Function::run_traced(Body& body, graph::Tracer& tracer) {
  const std::string title = "trace " + name_;
  const Span span(SpanKind::Compile, title);
  const int64_t modes_before = modes();
  try {
    Body::Traced traced;
    {
      const RecorderScope recording(&tracer);
      traced = body.trace();
    }
    tracer.close(traced.outputs, traced.reached);
    if (!tracer.obstacle().empty()) traced.obstacle = tracer.obstacle();
    if (traced.obstacle.empty() && modes() != modes_before) {
      traced.obstacle = "leaves grad mode or another setting changed";
    }
    if (traced.obstacle.empty() && tracer.has_traced_effects()) {
      traced.obstacle = "has a hook or custom function with side effects";
    }
    if (traced.obstacle.empty()) traced.obstacle = find_stray_tensors(body, tracer, traced.outputs);
    return traced;
  } catch (...) {
    tracer.abandon(!tracer.is_dry() && body.may_have_stored());
    throw;
  }
}

Outcome Function::trace(const Request& request) {
  graph::Tracer tracer(request.body.stand_ins(request.arguments), options_for(request.body, Purpose::Call));
  Body::Traced traced = run_traced(request.body, tracer);
  // After a read, the rest of the function is unknown.
  if (tracer.changes_state() || (!tracer.is_recording() && is_grad_enabled())) changes_state_ = true;
  if (!traced.obstacle.empty()) return give_up(request, tracer, std::move(traced));

  const std::shared_ptr<CachedPlan> plan = make_plan(request, tracer, traced);
  Boundary boundary(plan->compiled.trace());
  match(boundary, request);
  if (const std::vector<Ref<Storage>> results = tracer.take_results(); tracer.has_run()) boundary.bind_results(results);
  Outcome outcome = tracer.has_run() ? finish(plan, boundary) : run(plan, boundary, request.targets);
  cache_.insert(plan);
  outcome.made_plan = true;
  return outcome;
}

/// Eager calls would break the budget. So where only the function's own language is in the way, as when it keeps a new
/// tensor, its plan runs once, and fills the tensors that the trace made.
Outcome Function::trace_within_budget(const Request& request) {
  graph::Tracer tracer(request.body.stand_ins(request.arguments), options_for(request.body, Purpose::Budgeted));
  request.body.prepare_undo();
  resources_->arenas.release_idle();  // makes room for the state that the function may declare
  std::shared_ptr<CachedPlan> plan;
  std::optional<Boundary> boundary;
  std::vector<Ref<Storage>> results;
  PossibleLoss lost_results;
  try {
    Body::Traced traced = run_traced(request.body, tracer);
    if (tracer.changes_state()) changes_state_ = true;
    const bool can_plan = tracer.obstacle().empty();
    if (!can_plan) tracer.abandon(false);
    const bool is_cached = traced.obstacle.empty();
    if (can_plan) plan = make_plan(request, tracer, traced);
    SORUS_CHECK(is_cached || (can_plan && plan->backwards.empty()),
                "compile: {} cannot be held to a memory budget, because it {}", name_, traced.obstacle);
    match(boundary.emplace(plan->compiled.trace()), request);
    results = tracer.take_results();
    if (is_cached) results.clear();
    for (const Ref<Storage>& storage : results) lost_results.add(*storage);
    boundary->bind_results(results);
    boundary->is_traced_call = true;
    if (!is_cached && cache_.note_failure(request.key, traced.obstacle, false)) warn_of_slow_calls(traced.obstacle);
    Outcome outcome = run(plan, *boundary, request.targets);
    if (is_cached) cache_.insert(plan, kMostAlikeInBudget);
    outcome.made_plan = is_cached;
    return outcome;
  } catch (...) {
    lost_results.happen(kCallFailed);
    if (boundary && boundary->has_committed()) throw;
    tracer.undo_declarations();
    request.body.undo();
    throw;
  }
}

std::shared_ptr<CachedPlan> Function::make_plan(const Request& request, graph::Tracer& tracer, Body::Traced& traced) {
  const std::string title = "compile " + name_;
  const Span span(SpanKind::Compile, title);
  auto plan = std::make_shared<CachedPlan>(tracer.finish(traced.outputs), resources_);
  SORUS_LOG(Compile, Info, "{} has a new plan, with {} kernels and an arena of {}", name_,
            plan->compiled.plan().num_kernels(), memory::size_text(plan->compiled.plan().arena_bytes()));
  plan->facts = request.facts;
  plan->module = forward_module_ ? *forward_module_ : current_module();
  traced.outputs.clear();
  plan->key = request.key;
  plan->front = std::move(traced.front);
  for (size_t tape = 0; tape < plan->compiled.trace().tapes.size(); ++tape) {
    plan->backwards.push_back(std::make_shared<Function>("the backward of " + name_, false, resources_));
    plan->backwards.back()->forward_module_ = plan->module;
  }
  return plan;
}

void Function::match(Boundary& boundary, const Request& request) const {
  SORUS_CHECK(boundary.match(request.arguments), "compile: the inputs of {} changed while it was traced", name_);
}

Outcome Function::give_up(const Request& request, graph::Tracer& tracer, Body::Traced traced) {
  try {
    tracer.run_eagerly();
  } catch (...) {
    tracer.abandon(false);
    throw;
  }
  SORUS_LOG(Compile, Info, "{} gets no plan, because it {}", name_, traced.obstacle);
  cache_.note_eager_call();
  if (cache_.note_failure(request.key, traced.obstacle, tracer.has_read_values())) warn_of_slow_calls(traced.obstacle);
  return {true, std::move(traced.outputs), std::move(traced.front)};
}

Outcome Function::run(const std::shared_ptr<CachedPlan>& plan, Boundary& boundary, TensorList targets) {
  const size_t count = plan->compiled.trace().outputs.size();
  SmallVector<size_t, 4> placed;
  for (size_t index = 0; index < count && targets.size() == count; ++index) {
    if (boundary.place_output(index, targets[index])) placed.push_back(index);
  }
  if (is_observed()) [[unlikely]]
    boundary.move = {plan->module, current_module()};
  const Span span(SpanKind::Plan, name_);
  const std::vector<graph::BufferId> changed = plan->compiled.run(boundary);
  cache_.note_changes(*plan, boundary, changed);
  Outcome outcome = finish(plan, boundary);
  for (const size_t index : placed) {
    outcome.outputs[index] = targets[index];
    ++impl(targets[index]).version();
  }
  return outcome;
}

Outcome Function::finish(const std::shared_ptr<CachedPlan>& plan, Boundary& boundary) {
  const auto record_tape = [&](size_t index, TensorList sources, TensorList results, TensorList saved) {
    record_backward(plan, index, sources, results, saved);
  };
  return {true, boundary.finish(record_tape), plan->front};
}

PlanReport Function::plan(Body& body, TensorList arguments) {
  SORUS_CHECK(active_recorder() == nullptr && !has_packer(),
              "plan: it cannot be called inside a compiled function or a checkpoint");
  const RecorderScope eager(nullptr);
  std::optional<Turn> turn;
  take(turn);
  graph::Tracer tracer(body.stand_ins(arguments), options_for(body, Purpose::DryRun));
  Body::Traced traced = run_traced(body, tracer);
  PlanReport report = report_on(tracer.finish(traced.outputs), resources_->budget.get());
  report.obstacle = std::move(traced.obstacle);
  return report;
}

void Function::clear() {
  cache_.clear();
  resources_->arenas.release_idle();
  if (resources_->budget) resources_->budget->release_spill();
}

}  // namespace sorus::executor
