#include "executor/function.h"

#include <algorithm>

#include "core/check.h"
#include "graph/tracer.h"
#include "sorus/autocast.h"
#include "sorus/runtime.h"

namespace sorus::executor {
namespace {

/// Keys without plans are forgotten beyond this many.
constexpr size_t kMaxRecords = 4096;
constexpr int64_t kMaxPatience = 1024;
/// A trace may fail to yield a plan this often without a warning, since a first call often sets things up.
constexpr int64_t kQuietFailures = 2;
/// So many calls in a row without a plan, on tensors that are alike, are worth a warning.
constexpr int64_t kQuietMisses = 16;
/// Derived buffers that this many calls in a row had to compute again are not worth keeping.
constexpr int kMaxRenewals = 4;
/// Up to this many arguments, the key says which of them share a storage.
constexpr size_t kMaxComparedArguments = 64;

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
  const std::optional<DType> autocast = get_autocast();
  int64_t word = get_num_threads();
  for (const int value :
       {int{is_grad_enabled()}, int{is_inference_mode_enabled()}, autocast ? static_cast<int>(*autocast) + 1 : 0,
        static_cast<int>(get_default_dtype()), static_cast<int>(get_default_device().type)}) {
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

bool changes_state(const graph::Trace& trace) {
  return std::ranges::any_of(trace.inputs, [&](const graph::Input& input) {
    return input.source != graph::Input::Source::Argument && (input.new_grad || trace.outside[input.buffer].is_written);
  });
}

const char* find_stray_tensors(Body& body, graph::Tracer& tracer, TensorList outputs) {
  if (tracer.has_leaks(outputs)) {
    body.collect_garbage();
    if (tracer.has_leaks(outputs)) return "keeps new tensors elsewhere than in its result";
  }
  return tracer.has_orphans(outputs) ? "uses tensors that another thread or an optimizer of its own made" : "";
}

/// The backward of one tape of a plan.
class BackwardBody final : public Body {
 public:
  BackwardBody(const graph::Tape& tape, TensorList arguments, ListView<bool> needs)
      : tape_(tape), arguments_(arguments), needs_(needs) {}

  void run() override { grads = trace().outputs; }
  Traced trace() override {
    return {
        tape_.differentiate(arguments_.first(tape_.saved.size()), arguments_.drop_first(tape_.saved.size()), needs_)};
  }

  std::vector<Tensor> grads;

 private:
  const graph::Tape& tape_;
  TensorList arguments_;
  ListView<bool> needs_;
};

void differentiate(Function& function, const graph::Tape& tape, const std::shared_ptr<void>& state, Backward& back) {
  SORUS_CHECK_AS(
      NotImplementedError, !Backward::higher_order(),
      "compile: a backward with create_graph=True cannot pass through a compiled function from outside; take "
      "the gradient inside the function");
  std::vector<Tensor> arguments;
  for (size_t index = 0; index < tape.saved.size(); ++index) arguments.push_back(back.saved(index));
  for (size_t index = 0; index < back.num_outputs(); ++index) arguments.push_back(back.grad(index));
  SmallVector<bool, 64> needs;
  for (size_t index = 0; index < back.num_inputs(); ++index) needs.push_back(back.needs(index));
  BackwardBody body(tape, arguments, needs);
  Outcome outcome = function.call({body, arguments, std::string(needs.begin(), needs.end()), {}, state});
  std::vector<Tensor>& grads = outcome.has_outputs ? outcome.outputs : body.grads;
  for (size_t index = 0; index < grads.size(); ++index) back.set(index, std::move(grads[index]));
}

}  // namespace

struct Function::Entry {
  Entry(graph::Trace trace, const std::shared_ptr<Resources>& resources) : compiled(std::move(trace), resources) {}

  const Compiled compiled;
  std::string key;
  std::shared_ptr<const Front> front;
  /// One for each tape.
  std::vector<std::unique_ptr<Function>> backwards;
  const bool changes_state = executor::changes_state(compiled.trace());
  /// The function's count of replays when it was last used.
  std::atomic<int64_t> last_use{0};
  std::atomic<bool> was_replayed{false};
  std::atomic<int> renewals{0};
};

std::shared_ptr<void>& call_state() {
  static thread_local std::shared_ptr<void> outside_any_call;
  return current_state ? *current_state : outside_any_call;
}

Function::Function(std::string name, bool fullgraph, std::shared_ptr<Resources> resources)
    : name_(std::move(name)), fullgraph_(fullgraph), resources_(std::move(resources)) {}

Function::~Function() = default;

void Function::take(std::optional<Turn>& turn) const {
  if (!turn) turn.emplace(std::vector<const void*>{this});
}

Outcome Function::call(Request request) {
  // Inside another trace it is part of that. A checkpoint must see the same ops both times that it runs.
  if (active_recorder() != nullptr || has_packer()) {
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
  note_miss(std::string_view(request.key).substr(given_size));
  if (should_trace(request.key)) return trace(request);
  if (!changes_state_) turn.reset();
  ++eager_calls_;
  request.body.run();
  return {};
}

std::optional<Outcome> Function::replay(const Request& request, std::optional<Turn>& turn) {
  std::shared_ptr<const Entries> entries;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = records_.find(request.key); found != records_.end()) entries = found->second.entries;
  }
  if (!entries) return std::nullopt;
  for (const std::shared_ptr<Entry>& entry : *entries) {
    if (entry->changes_state) take(turn);
    if (entry->front && !entry->front->holds()) continue;
    Boundary boundary(entry->compiled.trace());
    if (!boundary.match(request.arguments)) continue;
    if (!entry->changes_state) turn.reset();
    entry->last_use = ++replays_;
    if (!entry->was_replayed.exchange(true)) {
      const std::lock_guard lock(mutex_);
      if (const auto found = records_.find(request.key); found != records_.end()) found->second.patience = 0;
    }
    return run(entry, boundary, request.targets);
  }
  return std::nullopt;
}

/// A trace costs as much as several eager calls, so calls must recur ever more often while traces fail to pay.
bool Function::should_trace(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (records_.size() >= kMaxRecords)
    std::erase_if(records_, [](const auto& record) { return !record.second.entries; });
  Record& record = records_[key];
  const bool is_prompt = traces_ - traces_before_clearing_ < kPromptTraces && record.failures <= kQuietFailures;
  const int64_t crowding = plans_ < kMaxPlans ? 1 : 8 << std::min<int64_t>(evictions_ / 8, 7);
  if (!is_prompt && record.misses++ < std::max(record.patience, crowding)) return false;
  record.misses = 0;
  record.patience = std::clamp<int64_t>(2 * record.patience, 1, kMaxPatience);
  return true;
}

void Function::note_miss(std::string_view tensors_key) {
  constexpr const char* kReason = "depends on a value or an object that changes from call to call; pass it as a tensor";
  {
    const std::lock_guard lock(mutex_);
    if (misses_.tensors_key != tensors_key || misses_.replays != replays_)
      misses_ = {std::string(tensors_key), replays_};
    // Without plans there is an obstacle, which has a warning of its own.
    if (++misses_.count != kQuietMisses || plans_ == 0 || !warnings_.empty()) return;
    warnings_.insert(kReason);
  }
  warn(format_message("compile: {} runs eagerly, because it {}", {name_, kReason}));
}

std::function<bool(const Tensor&)> Function::stability() const {
  return [this, trains = is_grad_enabled()](const Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    return !(trains && tensor.requires_grad()) && !unstable_.contains(&impl(tensor));
  };
}

Body::Traced Function::run_traced(Body& body, graph::Tracer& tracer) {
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
    if (traced.obstacle.empty()) traced.obstacle = find_stray_tensors(body, tracer, traced.outputs);
    return traced;
  } catch (...) {
    tracer.abandon(!tracer.is_dry() && body.may_have_stored());
    throw;
  }
}

Outcome Function::trace(const Request& request) {
  graph::Tracer tracer(request.body.stand_ins(request.arguments),
                       {.fullgraph = fullgraph_, .is_guarded = request.body.is_guarded(), .is_stable = stability()});
  Body::Traced traced = run_traced(request.body, tracer);
  // After a read, the rest of the function is unknown.
  if (tracer.changes_state() || (!tracer.is_recording() && is_grad_enabled())) changes_state_ = true;
  if (!traced.obstacle.empty()) return give_up(request, tracer, std::move(traced));

  const auto entry = std::make_shared<Entry>(tracer.finish(traced.outputs), resources_);
  traced.outputs.clear();
  const graph::Trace& trace = entry->compiled.trace();
  entry->key = request.key;
  entry->front = std::move(traced.front);
  entry->last_use = replays_.load();
  for (size_t tape = 0; tape < trace.tapes.size(); ++tape) {
    entry->backwards.push_back(std::make_unique<Function>("the backward of " + name_, false, resources_));
  }
  Boundary boundary(trace);
  SORUS_CHECK(boundary.match(request.arguments), "compile: the inputs of {} changed while it was traced", name_);
  Outcome outcome;
  if (const auto& results = tracer.results()) {
    for (size_t index = 0; index < results->size(); ++index) {
      boundary.bind(static_cast<graph::BufferId>(trace.outside.size() + index), {(*results)[index]});
    }
    outcome = finish(entry, boundary);
  } else {
    outcome = run(entry, boundary, request.targets);
  }
  insert(entry);
  outcome.made_plan = true;
  return outcome;
}

Outcome Function::give_up(const Request& request, graph::Tracer& tracer, Body::Traced traced) {
  try {
    tracer.run_eagerly();
  } catch (...) {
    tracer.abandon(false);
    throw;
  }
  ++eager_calls_;
  bool warns = false;
  {
    const std::lock_guard lock(mutex_);
    ++traces_;
    Record& record = records_[request.key];
    record.failures += tracer.has_read_values() ? kQuietFailures + 1 : 1;
    if (tracer.has_read_values()) record.patience = std::max<int64_t>(record.patience, 16);
    warns = record.failures > kQuietFailures && warnings_.insert(traced.obstacle).second;
  }
  if (warns) warn(format_message("compile: {} runs eagerly, because it {}", {name_, traced.obstacle}));
  return {true, std::move(traced.outputs), std::move(traced.front)};
}

Outcome Function::run(const std::shared_ptr<Entry>& entry, Boundary& boundary, TensorList targets) {
  const size_t count = entry->compiled.trace().outputs.size();
  SmallVector<size_t, 4> placed;
  for (size_t index = 0; index < count && targets.size() == count; ++index) {
    if (boundary.place_output(index, targets[index])) placed.push_back(index);
  }
  const std::vector<graph::BufferId> changed = entry->compiled.run(boundary);
  note_changes(entry, boundary, changed);
  Outcome outcome = finish(entry, boundary);
  for (const size_t index : placed) {
    outcome.outputs[index] = targets[index];
    ++impl(targets[index]).version();
  }
  return outcome;
}

Outcome Function::finish(const std::shared_ptr<Entry>& entry, Boundary& boundary) {
  const auto record_tape = [&](size_t index, TensorList sources, TensorList results, TensorList saved) {
    record("CompiledBackward", sources, results, saved, [entry, index, state = call_state()](Backward& back) {
      differentiate(*entry->backwards[index], entry->compiled.trace().tapes[index], state, back);
    });
  };
  return {true, boundary.finish(record_tape), entry->front};
}

void Function::note_changes(const std::shared_ptr<Entry>& entry, const Boundary& boundary,
                            ListView<graph::BufferId> changed) {
  if (changed.empty()) {
    entry->renewals.store(0, std::memory_order_relaxed);
    return;
  }
  if (++entry->renewals != kMaxRenewals) return;
  std::shared_ptr<const Entries> dropped;
  const std::lock_guard lock(mutex_);
  const std::vector<graph::Input>& inputs = entry->compiled.trace().inputs;
  for (size_t id = 0; id < inputs.size(); ++id) {
    if (std::ranges::count(changed, inputs[id].buffer) > 0) unstable_.insert(&impl(boundary.input(id)));
  }
  dropped = remove(*entry);
}

void Function::insert(std::shared_ptr<Entry> entry) {
  std::shared_ptr<const Entries> dropped;
  const std::lock_guard lock(mutex_);
  ++traces_;
  if (plans_ == kMaxPlans) {
    const Entry* oldest = nullptr;
    for (const auto& [key, record] : records_) {
      for (const std::shared_ptr<Entry>& other :
           record.entries ? ListView<std::shared_ptr<Entry>>(*record.entries) : ListView<std::shared_ptr<Entry>>()) {
        if (oldest == nullptr || other->last_use < oldest->last_use) oldest = other.get();
      }
    }
    dropped = remove(*oldest);
    ++evictions_;
  }
  Record& record = records_[entry->key];
  Entries entries = {std::move(entry)};
  if (record.entries) entries.insert(entries.end(), record.entries->begin(), record.entries->end());
  record.entries = std::make_shared<const Entries>(std::move(entries));
  record.failures = 0;
  ++plans_;
}

std::shared_ptr<const Function::Entries> Function::remove(const Entry& entry) {
  Record& record = records_[entry.key];
  Entries entries = record.entries ? *record.entries : Entries();
  plans_ -= std::erase_if(entries, [&](const std::shared_ptr<Entry>& other) { return other.get() == &entry; });
  return std::exchange(record.entries, entries.empty() ? nullptr : std::make_shared<const Entries>(std::move(entries)));
}

PlanReport Function::plan(Body& body, TensorList arguments) {
  SORUS_CHECK(active_recorder() == nullptr && !has_packer(),
              "plan: it cannot be called inside a compiled function or a checkpoint");
  const RecorderScope eager(nullptr);
  std::optional<Turn> turn;
  take(turn);
  graph::Tracer tracer(
      body.stand_ins(arguments),
      {.purpose = graph::TraceOptions::Purpose::DryRun, .is_guarded = body.is_guarded(), .is_stable = stability()});
  Body::Traced traced = run_traced(body, tracer);
  PlanReport report = Compiled(tracer.finish(traced.outputs), resources_, true).report();
  report.obstacle = std::move(traced.obstacle);
  return report;
}

CompileStats Function::stats() const {
  const std::lock_guard lock(mutex_);
  return {.traces = traces_, .replays = replays_, .eager_calls = eager_calls_, .plans = static_cast<int64_t>(plans_)};
}

void Function::for_each_front(FunctionRef<void(const Front&)> visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, record] : records_) {
    if (record.entries.use_count() != 1) continue;
    for (const std::shared_ptr<Entry>& entry : *record.entries) {
      if (entry.use_count() == 1 && entry->front.use_count() == 1) visit(*entry->front);
    }
  }
}

void Function::clear() {
  std::unordered_map<std::string, Record> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(records_);
  plans_ = 0;
  evictions_ = 0;
  traces_before_clearing_ = traces_;
  resources_->release_idle();
}

}  // namespace sorus::executor
