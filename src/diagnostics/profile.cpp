#include "diagnostics/profile.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/if_memory_allows.h"
#include "core/intern.h"
#include "core/scope_exit.h"
#include "diagnostics/output.h"
#include "io/text.h"
#include "primitives/optimizer_update.h"
#include "runtime/backend.h"
#include "runtime/device_stream.h"

namespace sorus::diagnostics {

std::vector<std::string> range_names(const char* ranges) {
  std::vector<std::string> names;
  for (std::string_view rest = ranges ? ranges : ""; !rest.empty(); rest.remove_prefix(names.back().size() + 1))
    names.emplace_back(rest.substr(0, rest.find('\n')));
  return names;
}

}  // namespace sorus::diagnostics

namespace sorus::profiler {
namespace {

using diagnostics::Recording;

std::string joined(ListView<Origin> origins, const char* Origin::* part, const char* separator, const char* otherwise) {
  std::vector<std::string> names;
  for (const Origin& origin : origins) {
    const std::string name = diagnostics::text_of(origin.*part ? origin.*part : otherwise);
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : separator) + name;
  return text;
}

std::vector<Origin> origins_of(const Launched& launched) {
  const Program* const program = launched.prepared.signature.program.get();
  std::vector<Origin> origins = program ? program->origins() : std::vector<Origin>();
  for (Origin& origin : origins) origin = launched.move(origin);
  // A fused kernel has the origin of its last call.
  if (origins.empty() || !launched.prepared.primitive->has(kElementwise))
    origins.insert(origins.begin(), launched.origin);
  return origins;
}

Row row_of(const Launched& launched) {
  const Prepared& prepared = launched.prepared;
  const std::vector<Origin> origins = origins_of(launched);
  const bool has_name = prepared.primitive->has(kCallsUser) && prepared.primitive->has(kHasEffects);
  const std::string name = has_name ? prepared.signature.program->describe() : prepared.name;
  return {joined(origins, &Origin::op, "+", name.c_str()), prepared.name,
          joined(origins, &Origin::module, ", ", nullptr), joined(origins, &Origin::line, ", ", nullptr),
          shapes_of(prepared.signature)};
}

/// By the device's own clock. The launch is also a range for the device's tools.
int64_t nanoseconds_on_device(const Launched& launched, FunctionRef<void()> run) {
  Lane& lane = *launched.operands.lane;
  Driver& driver = *backend_for(launched.prepared.launcher).driver();
  driver.push_range(launched.origin.op ? launched.origin.op : launched.prepared.name);
  const ScopeExit pop([&] { driver.pop_range(); });
  const std::shared_ptr<const Fence> start = lane.mark(true);
  run();
  const std::shared_ptr<const Fence> end = lane.mark(true);
  wait_for(*end);
  return static_cast<int64_t>(end->milliseconds_since(*start) * 1e6);
}

double bytes_of(const Prepared& prepared) {
  const auto total = [](ListView<Layout> operands) {
    double bytes = 0;
    for (const Layout& layout : operands) {
      if (layout.present)
        bytes += static_cast<double>(std::min(layout.numel(), layout.span()) * element_size(layout.dtype));
    }
    return bytes;
  };
  const Primitive& primitive = *prepared.primitive;
  const double inputs = total(prepared.signature.inputs), outputs = total(prepared.signature.outputs);
  // A lookup touches only as much of its table as it gives.
  if (primitive.has(kMovesValues) && primitive.has(kChecksValues)) return std::min(inputs, outputs) + outputs;
  if (&primitive == &prim::row_update) {  // each row of the gradient reads and writes at most one of each operand
    const auto states = static_cast<double>(prepared.signature.attributes.as<prim::RowUpdateAttributes>().rule);
    return inputs + 2 * (1 + states) * total(prepared.signature.inputs[0]);
  }
  return inputs + (primitive.has(kUpdatesOutputs) ? 2 : 1) * outputs;
}

}  // namespace

struct Profile::State final : diagnostics::Tool, memory::Listener {
  void launch(const Launched& launched, FunctionRef<void()> run) override {
    const Moment start = Moment::now();
    int64_t outer = 0;
    {
      const std::lock_guard lock(mutex);
      outer = std::exchange(tracks[start.track].inner_nanoseconds, 0);
    }
    const Moment begun = Moment::now();
    std::optional<int64_t> on_device;
    const ScopeExit end([&] {
      const int64_t nanoseconds = on_device.value_or(Moment::now().nanoseconds - begun.nanoseconds);
      record([&] { add_launch(launched, start, begun, nanoseconds, outer); });
    });
    if (launched.operands.lane == nullptr || launched.prepared.kernel->needs().uses_host) return run();
    on_device = nanoseconds_on_device(launched, run);
  }

  /// A change that runs out of memory may be half made, so it is the last.
  void record(FunctionRef<void()> change) {
    const std::lock_guard lock(mutex);
    is_whole = is_whole && if_memory_allows(change);
  }

  using Launches = std::map<std::tuple<uint64_t, const char*, const char*, const char*, const char*>, size_t>;

  /// Shapes that never repeat must not fill the memory, so in the end new ones share a subject.
  std::pair<Launches::iterator, bool> subject_for(const Launched& launched) {
    const Origin& origin = launched.origin;
    Launches::key_type key = {launched.prepared.serial, launched.prepared.name, origin.op, origin.module, origin.line};
    if (launches.size() >= Recording::kMostSubjects && !launches.contains(key)) std::get<0>(key) = 0;
    return launches.try_emplace(key, recording.subjects.size());
  }

  void add_launch(const Launched& launched, Moment start, Moment begun, int64_t nanoseconds, int64_t outer) {
    const Origin& origin = launched.origin;
    Track& track = tracks[start.track];
    const double seconds =
        static_cast<double>(nanoseconds - std::exchange(track.inner_nanoseconds, outer + nanoseconds)) * 1e-9;
    const auto [entry, is_new] = subject_for(launched);
    if (is_new) recording.subjects.push_back({row_of(launched)});
    if (is_new && std::get<0>(entry->first) == 0) recording.subjects.back().row.shapes.clear();
    Recording::Subject& subject = recording.subjects[entry->second];
    const double flops = launched.prepared.kernel->needs().flops;
    subject.op_calls += std::exchange(track.call, origin.call) != origin.call || origin.call == 0;
    ++subject.row.calls;
    subject.row.seconds += seconds;
    subject.row.flops += std::isfinite(flops) ? flops : 0;
    subject.row.bytes += bytes_of(launched.prepared);
    const bool was_handed_over = launched.handed_over.nanoseconds != 0 && launched.handed_over.track != start.track;
    const Moment called = was_handed_over ? launched.handed_over : origin.op && !launched.is_planned ? start : Moment();
    add_event({entry->second, begun, nanoseconds, called, origin.ranges});
    Track& caller = was_handed_over ? tracks[called.track] : track;
    for (const std::string& name : diagnostics::range_names(origin.ranges)) {
      const size_t index = subject_for(SpanKind::Range, name);
      recording.subjects[index].row.calls += caller.ranges.insert(index).second;
      recording.subjects[index].row.seconds += seconds;
    }
  }

  void work_ends() noexcept override {
    const int64_t track = Moment::now().track;
    record([&] {
      tracks[track].call = 0;
      tracks[track].ranges.clear();
    });
  }

  void span(SpanKind kind, std::string_view name, Moment start) noexcept override {
    const int64_t nanoseconds = Moment::now().nanoseconds - start.nanoseconds;
    record([&] {
      const size_t index = subject_for(kind, name);
      ++recording.subjects[index].row.calls;
      recording.subjects[index].row.seconds += static_cast<double>(nanoseconds) * 1e-9;
      add_event({index, start, nanoseconds});
    });
  }

  void allocated(const memory::Holding&, int64_t total) override { add_sample(total); }
  void freed(const memory::Holding&, int64_t total) override { add_sample(total); }

  void add_sample(int64_t bytes) {
    const int64_t now = Moment::now().nanoseconds;
    record([&] {
      std::vector<Recording::Sample>& samples = recording.memory;
      if (samples.size() < Recording::kMostEvents && (samples.empty() || samples.back().bytes != bytes))
        samples.push_back({now, bytes});
    });
  }

  size_t subject_for(SpanKind kind, std::string_view name) {
    const auto [entry, is_new] = spans.try_emplace({kind, std::string(name)}, recording.subjects.size());
    if (is_new) recording.subjects.push_back({{.op = io::printable(name)}, kind});
    return entry->second;
  }

  void add_event(const Recording::Event& event) {
    if (recording.events.size() < Recording::kMostEvents) return recording.events.push_back(event);
    ++recording.dropped_events;
  }

  /// A copy, since writing it out may wait for the host's lock, which a launching thread may hold.
  Recording snapshot(bool with_events) {
    const std::lock_guard lock(mutex);
    SORUS_CHECK_AS(OutOfMemoryError, is_whole, "profile: there was no memory to record it all");
    Recording copy =
        with_events ? recording : Recording{.subjects = recording.subjects, .dropped_events = recording.dropped_events};
    copy.nanoseconds = recording.nanoseconds + (running_since != 0 ? Moment::now().nanoseconds - running_since : 0);
    return copy;
  }

  struct Track {
    /// The time of the launches inside the one that is running.
    int64_t inner_nanoseconds = 0;
    uint32_t call = 0;
    /// Those that the running plan has been in.
    std::set<size_t> ranges;
  };

  std::mutex mutex;
  Recording recording;
  bool is_whole = true;
  int64_t running_since = 0;
  std::map<int64_t, Track> tracks;
  Launches launches;
  std::map<std::pair<SpanKind, std::string>, size_t> spans;
};

Profile::Profile(Start when) : state_(std::make_shared<State>()) {
  if (when == Start::Now) start();
}

Profile::~Profile() { stop(); }

void Profile::start() {
  const int64_t now = Moment::now().nanoseconds;
  if (!state_->start()) return;
  memory::add_listener(*state_);
  const std::lock_guard lock(state_->mutex);
  state_->running_since = now;
  if (state_->recording.first_nanoseconds == 0) state_->recording.first_nanoseconds = now;
}

void Profile::stop() {
  {
    const ScopeExit leave([&] { memory::remove_listener(*state_); });
    if (!state_->stop()) return;
  }
  const std::lock_guard lock(state_->mutex);
  state_->recording.nanoseconds += Moment::now().nanoseconds - std::exchange(state_->running_since, 0);
}

std::vector<Row> Profile::rows(GroupBy group_by) const {
  return diagnostics::launch_rows(state_->snapshot(false), group_by);
}

std::vector<Row> Profile::ranges() const { return diagnostics::span_rows(state_->snapshot(false), SpanKind::Range); }

std::vector<Row> Profile::events() const {
  const Recording recording = state_->snapshot(true);
  std::vector<Row> rows;
  for (const Recording::Event& event : recording.events) {
    const Recording::Subject& subject = recording.subjects[event.subject];
    if (subject.kind.value_or(SpanKind::Range) != SpanKind::Range) continue;
    Row& row = rows.emplace_back(subject.row);
    const auto calls = static_cast<double>(std::exchange(row.calls, 1));
    row.seconds = static_cast<double>(event.nanoseconds) * 1e-9;
    row.flops /= calls;
    row.bytes /= calls;
  }
  return rows;
}

std::string Profile::table(const TableOptions& options) const {
  return diagnostics::profile_table(state_->snapshot(false), options);
}

void Profile::export_chrome_trace(const std::string& path) const {
  diagnostics::write_trace(state_->snapshot(true), path);
}

struct RecordFunction::State {
  std::string name;
  /// The recorder, and the ranges that it had.
  Watcher* tracer = active_recorder();
  const char* outer = nullptr;
  Span span{SpanKind::Range, name};
};

RecordFunction::RecordFunction(std::string name) {
  if (!is_observed() && active_recorder() == nullptr) return;
  state_.reset(new State{std::move(name)});
  if (state_->tracer == nullptr) return;
  state_->span.discard();
  state_->outer = state_->tracer->ranges;
  state_->tracer->ranges = intern((state_->outer ? state_->outer : "") + io::printable(state_->name) + "\n");
}

RecordFunction::~RecordFunction() {
  if (state_ && state_->tracer != nullptr && state_->tracer == watcher) watcher->ranges = state_->outer;
}

}  // namespace sorus::profiler
