#include "executor/budget/transfers.h"

#include <algorithm>

#include "executor/plan.h"
#include "graph/rewriting.h"
#include "memory/offsets.h"
#include "primitives/transfer.h"

namespace sorus::executor {
namespace {

using namespace graph;
using graph::Operand;

/// A transfer is given this many times the time that the model expects.
constexpr double kPatience = 2;
constexpr double kOverlappedShare = 0.5;
/// It moves by at most so many steps.
constexpr int32_t kFarthest = 512;

struct Event {
  /// In their order before one step, so that memory is given back before it is taken.
  enum Kind : uint8_t { kStore, kWait, kLoad };

  int32_t step;
  Kind kind;
  int32_t stay;

  auto operator<=>(const Event&) const = default;
};

std::vector<Event> events_of(const Residency& residency, const Timetable& timetable) {
  std::vector<Event> events;
  for (int32_t id = 0; id < std::ssize(residency.stays); ++id) {
    const Stay& stay = residency.stays[id];
    if (stay.loads) events.push_back({timetable.starts[id], Event::kLoad, id});
    if (stay.stores) events.push_back({stay.last_write + 1, Event::kStore, id});
    if (stay.stores) events.push_back({timetable.ends[id], Event::kWait, id});
  }
  std::ranges::sort(events);
  return events;
}

class Timer {
 public:
  Timer(const Workload& workload, const Residency& residency, int64_t arena_bytes)
      : residency_(residency), stays_(residency.stays), clock_(1), spare_(residency.steps.size() + 1) {
    for (const Stay& stay : stays_) {
      table_.starts.push_back(stay.first);
      table_.ends.push_back(stay.last + 1);
      spare_[stay.first] -= stay.range.room();
      spare_[stay.last + 1] += stay.range.room();
    }
    int64_t spare = arena_bytes;
    for (size_t step = 0; step < residency.steps.size(); ++step) {
      const Workload::Work& work = workload.work[residency.steps[step].node];
      spare += spare_[step];
      spare_[step] = spare - work.workspace_bytes;
      clock_.push_back(clock_.back() + work.seconds);
    }
  }

  Timetable run() && {
    delay_waits();
    hasten_loads();
    table_.price = price();
    return std::move(table_);
  }

 private:
  bool take(int32_t step, int64_t bytes) {
    if (spare_[step] < bytes) return false;
    spare_[step] -= bytes;
    return true;
  }

  /// The stream works in order, so a read must start early enough for those that follow it too.
  void hasten_loads() {
    std::vector<double> due(stays_.size());
    double next = clock_.back();
    for (size_t id = stays_.size(); id-- > 0;) {
      if (!stays_[id].loads) continue;
      next = due[id] = std::min(next, clock_[stays_[id].first]) - kPatience * transfer_seconds(stays_[id].range.size());
    }
    for (size_t id = 0; id < stays_.size(); ++id) {
      const Stay& stay = stays_[id];
      if (!stay.loads) continue;
      int32_t& start = table_.starts[id];
      const int32_t earliest = std::max(stay.earliest, stay.first - kFarthest);
      while (start > earliest && clock_[start] > due[id] && take(start - 1, stay.range.room())) --start;
    }
  }

  void delay_waits() {
    std::vector<std::pair<int32_t, size_t>> stores;
    for (size_t id = 0; id < stays_.size(); ++id) {
      if (stays_[id].stores) stores.emplace_back(stays_[id].last_write + 1, id);
    }
    std::ranges::sort(stores);
    double done = 0;
    for (const auto& [issue, id] : stores) {
      const Stay& stay = stays_[id];
      done = std::max(done, clock_[issue]) + kPatience * transfer_seconds(stay.dirty.size());
      int32_t& end = table_.ends[id];
      const int32_t latest = std::min(static_cast<int32_t>(residency_.steps.size()), end + kFarthest);
      while (end < latest && clock_[end] < done && take(end, stay.range.room())) ++end;
    }
  }

  double price() const {
    const std::vector<Event> events = events_of(residency_, table_);
    std::vector<double> finished(stays_.size());
    double now = 0;
    double stream = 0;
    double busy = 0;
    auto event = events.begin();
    for (int32_t step = 0; step <= std::ssize(residency_.steps); ++step) {
      for (; event != events.end() && event->step == step; ++event) {
        if (event->kind == Event::kWait) {
          now = std::max(now, finished[event->stay]);
          continue;
        }
        const Stay& stay = stays_[event->stay];
        const double seconds = transfer_seconds((event->kind == Event::kLoad ? stay.range : stay.dirty).size());
        finished[event->stay] = stream = std::max(stream, now) + seconds;
        busy += seconds;
      }
      if (step == std::ssize(residency_.steps)) break;
      for (const int32_t stay : residency_.steps[step].stays) {
        if (stay >= 0 && stays_[stay].first == step) now = std::max(now, finished[stay]);
      }
      now += clock_[step + 1] - clock_[step];
    }
    return now + kOverlappedShare * busy;
  }

  const Residency& residency_;
  const std::vector<Stay>& stays_;
  /// When each step would start if none waited.
  std::vector<double> clock_;
  /// The arena's unused bytes during each step.
  std::vector<int64_t> spare_;
  Timetable table_;
};

class GraphBuilder {
 public:
  GraphBuilder(const Workload& workload, const Residency& residency)
      : workload_(workload), residency_(residency), graph_{workload.graph.buffers, workload.graph.prologue} {
    first_slot_ = static_cast<BufferId>(graph_.buffers.size());
    for (const Stay& stay : residency.stays) {
      graph_.buffers.push_back({.bytes = stay.range.begin % kAlignment + stay.range.size(),
                                .device = graph_.buffers[stay.home].device,
                                .stands_for = stay.home});
    }
  }

  Graph build(const std::vector<Event>& events) && {
    lay_out_spill(events);
    auto event = events.begin();
    for (int32_t step = 0; step <= std::ssize(residency_.steps); ++step) {
      for (; event != events.end() && event->step == step; ++event) add_transfer(*event);
      if (step < std::ssize(residency_.steps)) add_step(residency_.steps[step]);
    }
    return std::move(graph_);
  }

 private:
  /// The stream works in order, so a place is free once its last read has been issued.
  void lay_out_spill(const std::vector<Event>& events) {
    std::vector<memory::Interval> intervals;
    for (int64_t time = 0; time < std::ssize(events); ++time) {
      const BufferId home = residency_.stays[events[time].stay].home;
      if (graph_.buffers[home].role != Role::Private) continue;
      const auto [entry, is_new] = spill_offsets_.try_emplace(home, intervals.size());
      if (is_new) intervals.push_back({time, time, graph_.buffers[home].bytes});
      intervals[entry->second].upper = time + 1;
    }
    if (intervals.empty()) return;
    const memory::Offsets placed = memory::place(intervals, {.alignment = 4096, .work_limit = 0});
    for (auto& [home, place] : spill_offsets_) place = placed.offsets[place];
    spill_ = static_cast<BufferId>(graph_.buffers.size());
    graph_.buffers.push_back({.bytes = placed.height, .role = Role::Spill});
  }

  void move_to_slot(Operand& operand, int32_t stay) const {
    const int64_t begin = residency_.stays[stay].range.begin;
    operand.buffer = first_slot_ + stay;
    operand.offset = operand.layout.numel() == 0 ? 0 : operand.offset - begin + begin % kAlignment;
  }

  void add_transfer(const Event& event) {
    const Stay& stay = residency_.stays[event.stay];
    const ByteRange range = event.kind == Event::kLoad ? stay.range : stay.dirty;
    Operand home = {stay.home, range.begin, Layout::contiguous(DType::UInt8, range.size())};
    Operand slot = home;
    move_to_slot(slot, event.stay);
    if (const auto found = spill_offsets_.find(stay.home); found != spill_offsets_.end()) {
      home.buffer = spill_;
      home.offset += found->second;
    }
    const int32_t step = event.kind == Event::kLoad ? stay.first : stay.last_write;
    const Origin origin = workload_.graph.nodes[residency_.steps[step].node].origin;
    if (event.kind == Event::kWait) {
      graph_.nodes.push_back({.primitive = &prim::swap_wait, .inputs = {home}, .origin = origin});
    } else if (event.kind == Event::kLoad) {
      graph_.nodes.push_back(
          {.primitive = &prim::swap_in, .inputs = {home}, .outputs = {slot}, .origin = origin, .stream = 1});
    } else {
      graph_.nodes.push_back(
          {.primitive = &prim::swap_out, .inputs = {slot}, .outputs = {home}, .origin = origin, .stream = 1});
    }
  }

  void add_step(const Residency::Step& step) {
    Node& node = graph_.nodes.emplace_back(workload_.graph.nodes[step.node]);
    node.may_fail = node.may_fail && !step.is_recomputation;
    node.is_recomputation = node.is_recomputation || step.is_recomputation;
    const ListView<Use> uses = workload_.work[step.node].uses;
    std::unordered_map<BufferId, int32_t> stays;
    for (size_t index = 0; index < uses.size(); ++index) {
      if (step.stays[index] >= 0) stays[uses[index].buffer] = step.stays[index];
    }
    for_each_operand(node, [&](Operand& operand) {
      if (const auto found = stays.find(operand.buffer); found != stays.end()) move_to_slot(operand, found->second);
    });
  }

  const Workload& workload_;
  const Residency& residency_;
  Graph graph_;
  BufferId first_slot_;
  BufferId spill_ = kAbsent;
  std::unordered_map<BufferId, int64_t> spill_offsets_;
};

}  // namespace

Timetable plan_transfers(const Workload& workload, const Residency& residency, int64_t arena_bytes) {
  return Timer(workload, residency, arena_bytes).run();
}

Graph build_graph(const Workload& workload, const Residency& residency, const Timetable& timetable) {
  return GraphBuilder(workload, residency).build(events_of(residency, timetable));
}

}  // namespace sorus::executor
