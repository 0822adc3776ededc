// When room is short, the buffer leaves that is cheapest to get back for each byte and each second that it is away. How
// it comes back is decided when it is needed: its node runs again, or it is read from swap. The whole step is known, so
// a read can still add the write that it needs to the past, and every buffer can be had at any time.
#include "executor/budget/residency.h"

#include <algorithm>

namespace sorus::executor {
namespace {

using namespace graph;

/// Bounds the chain of nodes that run again for one buffer, and the work of pricing it.
constexpr int kMostPricedNodes = 24;
/// Smaller buffers leave only if they must.
constexpr int64_t kLeastYieldingBytes = 16 << 10;

class Walk {
 public:
  Walk(const Workload& workload, const std::vector<bool>& has_memory, ArenaLimits limits)
      : workload_(workload),
        graph_(workload.graph),
        has_memory_(has_memory),
        limits_(limits),
        states_(graph_.buffers.size()) {}

  Residency run() && {
    for (now_ = 0; now_ < std::ssize(graph_.nodes); ++now_) {
      const bool has_effects = graph_.nodes[now_].has(kHasEffects);
      if (has_effects) close_outside();
      add_step(now_, false);
      if (!has_effects) continue;
      close_outside();
      after_effects_ = static_cast<int32_t>(result_.steps.size());
    }
    return std::move(result_);
  }

 private:
  struct State {
    int32_t stay = -1;
    int32_t locks = 0;
    bool has_values = false;
    /// Its ended stays that wrote to it; from `stored` on, they have not yet been made to store.
    std::vector<int32_t> written = {};
    size_t stored = 0;
  };

  bool is_private(BufferId buffer) const { return graph_.buffers[buffer].role == Role::Private; }
  bool is_present(const Use& use) const {
    const int32_t stay = states_[use.buffer].stay;
    return stay >= 0 && (use.touched.size() == 0 || result_.stays[stay].range.contains(use.touched));
  }
  int64_t room_of(BufferId buffer) const { return result_.stays[states_[buffer].stay].range.room(); }

  void lock(BufferId buffer) {
    if (states_[buffer].locks++ == 0) locked_bytes_ += room_of(buffer);
  }
  void unlock(BufferId buffer) {
    if (--states_[buffer].locks == 0) locked_bytes_ -= room_of(buffer);
  }

  int32_t new_stay(const Use& use) {
    const auto step = static_cast<int32_t>(result_.steps.size());
    result_.stays.push_back({use.buffer, use.held, step, step});
    return static_cast<int32_t>(result_.stays.size()) - 1;
  }

  void open(const Use& use, bool is_recomputed) {
    State& state = states_[use.buffer];
    state.stay = new_stay(use);
    live_bytes_ += use.held.room();
    present_.push_back(use.buffer);
    const bool is_outside = graph_.buffers[use.buffer].role == Role::Outside;
    if (is_recomputed || use.replaces || use.held.size() == 0 || !(is_outside || state.has_values)) return;
    Stay& stay = result_.stays.back();
    stay.loads = true;
    stay.earliest = is_outside ? after_effects_ : 0;
    store_all(state);
    for (const int32_t earlier : state.written) {
      const Stay& source = result_.stays[earlier];
      if (source.dirty.meets(stay.range)) stay.earliest = std::max(stay.earliest, source.last_write + 1);
    }
  }

  void store_all(State& state) {
    for (; state.stored < state.written.size(); ++state.stored)
      result_.stays[state.written[state.stored]].stores = true;
  }

  void close(BufferId buffer) {
    State& state = states_[buffer];
    live_bytes_ -= room_of(buffer);
    const int32_t stay = std::exchange(state.stay, -1);
    // A plain value is the same each time that it is computed, so one copy is enough.
    const bool is_known = !state.written.empty() && workload_.accesses.definition(buffer) != kNoNode;
    if (result_.stays[stay].dirty.size() > 0 && !is_known) state.written.push_back(stay);
    if (!is_private(buffer)) store_all(state);
  }

  /// A host call may read and write any outside tensor.
  void close_outside() {
    for (const BufferId buffer : present_) {
      if (states_[buffer].stay >= 0 && graph_.buffers[buffer].role == Role::Outside) close(buffer);
    }
  }

  double load_price(BufferId buffer, int64_t bytes) const {
    return transfer_seconds(bytes) * (is_private(buffer) && states_[buffer].stored == 0 ? 2 : 1);
  }

  /// What it would cost to run node `id` again just before node `when`; anything from `limit` up if it is not less.
  double repeat_price(NodeId id, NodeId when, double limit, int& allowance) const {
    if (--allowance < 0) return limit;
    double price = workload_.work[id].seconds;
    for (const Use& use : workload_.work[id].uses) {
      if (price >= limit) break;
      if (has_memory_[use.buffer] || use.written.size() > 0) continue;
      const bool is_needed_later = workload_.next_user(use.buffer, when) != kNoNode;
      if (is_present(use) && (is_needed_later || when == now_)) continue;
      // What has to come back anyway may then stay, so this pays only a share.
      const double share = is_needed_later ? 0.5 : 1;
      price += share * return_price(use, when, (limit - price) / share, allowance);
    }
    return price;
  }

  NodeId recomputer(const Use& use, NodeId when) const {
    return use.held.size() == graph_.buffers[use.buffer].bytes ? workload_.recomputer(use.buffer, when) : kNoNode;
  }

  double return_price(const Use& use, NodeId when, double limit, int& allowance) const {
    const double loading = load_price(use.buffer, use.held.size());
    const NodeId id = recomputer(use, when);
    return id == kNoNode ? loading : std::min(loading, repeat_price(id, when, std::min(limit, loading), allowance));
  }

  double reluctance(BufferId buffer) const {
    const NodeId next = workload_.next_user(buffer, now_);
    if (next == kNoNode) return 0;
    int allowance = kMostPricedNodes;
    const ByteRange range = result_.stays[states_[buffer].stay].range;
    const double price = return_price({.buffer = buffer, .held = range}, next, 1e30, allowance);
    const double away = workload_.work[next].start - workload_.work[now_].start + 1e-6;
    return price / (away * static_cast<double>(range.room() + 1));
  }

  bool can_leave(BufferId buffer) const { return states_[buffer].stay >= 0 && states_[buffer].locks == 0; }

  void rank_victims() {
    std::erase_if(present_, [&](BufferId buffer) { return states_[buffer].stay < 0; });
    std::ranges::sort(present_);
    present_.erase(std::unique(present_.begin(), present_.end()), present_.end());
    victims_.clear();
    for (const BufferId buffer : present_) {
      if (can_leave(buffer)) victims_.emplace_back(reluctance(buffer), buffer);
    }
    std::ranges::sort(victims_, std::greater());
    // Ranking again for each would take quadratic time in a large graph.
    victims_due_ = 1 + victims_.size() / 64;
  }

  void make_room(int64_t bytes) {
    bool is_fresh = false;
    while (live_bytes_ + bytes > limits_.comfortable && live_bytes_ > locked_bytes_) {
      const bool must = live_bytes_ + bytes > limits_.most;
      if (victims_.empty() && is_fresh && !must) return;
      if (victims_.empty() || victims_due_ == 0) {
        rank_victims();
        is_fresh = true;
      }
      const BufferId buffer = victims_.back().second;
      victims_.pop_back();
      if (!can_leave(buffer) || (!must && room_of(buffer) < kLeastYieldingBytes)) continue;
      close(buffer);
      --victims_due_;
    }
  }

  /// What the node needs in the arena beside what is locked.
  int64_t further_need(NodeId id, bool is_recomputation) const {
    int64_t need = workload_.work[id].workspace_bytes;
    for (const Use& use : workload_.work[id].uses) {
      if (has_memory_[use.buffer]) continue;
      const bool is_fresh = is_recomputation && use.written.size() > 0;
      if (is_fresh || states_[use.buffer].locks == 0) need += use.held.room();
      // A locked piece cannot give way to another.
      if (!is_fresh && states_[use.buffer].locks > 0 && !is_present(use)) return limits_.most + 1;
    }
    return need;
  }

  void recompute_if_cheaper(const Use& use) {
    const NodeId id = states_[use.buffer].has_values ? recomputer(use, now_) : kNoNode;
    if (id == kNoNode || depth_ == kMostPricedNodes || locked_bytes_ + further_need(id, true) > limits_.most) return;
    int allowance = kMostPricedNodes;
    const double loading = load_price(use.buffer, use.held.size());
    if (repeat_price(id, now_, loading, allowance) >= loading) return;
    ++depth_;
    add_step(id, true, use.buffer);
    --depth_;
  }

  /// Locks the inputs that are there, or that are best computed again. Returns which of the uses it has locked.
  std::vector<bool> gather(NodeId id, bool is_recomputation) {
    const ListView<Use> uses = workload_.work[id].uses;
    std::vector<bool> is_locked(uses.size());
    // A stay may be larger than the node needs.
    int64_t spare = limits_.most - locked_bytes_ - further_need(id, is_recomputation);
    const auto try_lock = [&](size_t index) {
      const Use& use = uses[index];
      const State& state = states_[use.buffer];
      if (is_locked[index] || state.stay < 0 || (is_recomputation && use.written.size() > 0)) return;
      const int64_t excess = state.locks > 0 ? 0 : room_of(use.buffer) - use.held.room();
      if (!is_present(use) || (excess > 0 && excess > spare)) return close(use.buffer);
      spare -= excess;
      lock(use.buffer);
      is_locked[index] = true;
    };
    for (size_t index = 0; index < uses.size(); ++index) try_lock(index);
    for (size_t index = 0; index < uses.size(); ++index) {
      try_lock(index);
      if (is_locked[index] || has_memory_[uses[index].buffer] || uses[index].written.size() > 0) continue;
      recompute_if_cheaper(uses[index]);
      try_lock(index);
    }
    for (size_t index = 0; index < uses.size(); ++index) try_lock(index);
    return is_locked;
  }

  /// A recomputation leaves `wanted` in the arena.
  void add_step(NodeId id, bool is_recomputation, BufferId wanted = kAbsent) {
    const Workload::Work& work = workload_.work[id];
    const std::vector<bool> is_locked = gather(id, is_recomputation);
    int64_t missing = work.workspace_bytes;
    for (size_t index = 0; index < work.uses.size(); ++index) {
      if (!is_locked[index] && !has_memory_[work.uses[index].buffer]) missing += work.uses[index].held.room();
    }
    make_room(missing);

    Residency::Step step = {id, is_recomputation};
    const auto time = static_cast<int32_t>(result_.steps.size());
    for (size_t index = 0; index < work.uses.size(); ++index) {
      const Use& use = work.uses[index];
      State& state = states_[use.buffer];
      if (has_memory_[use.buffer] || (!is_locked[index] && state.stay >= 0)) {
        // The second kind is an output of a recomputation that is there already.
        step.stays.push_back(has_memory_[use.buffer] ? -1 : new_stay(use));
        continue;
      }
      if (is_locked[index]) unlock(use.buffer);
      if (!is_locked[index]) open(use, is_recomputation && use.written.size() > 0);
      step.stays.push_back(state.stay);
      Stay& stay = result_.stays[state.stay];
      stay.last = time;
      if (use.written.size() == 0) continue;
      stay.dirty.include(use.written);
      stay.last_write = time;
      state.has_values = true;
    }
    result_.steps.push_back(std::move(step));
    for (const Use& use : work.uses) {
      if (use.buffer == wanted || !can_leave(use.buffer)) continue;
      const NodeId next = workload_.next_user(use.buffer, is_recomputation ? now_ : now_ + 1);
      if (next == kNoNode || !is_present(workload_.use(next, use.buffer))) close(use.buffer);
    }
  }

  const Workload& workload_;
  const Graph& graph_;
  const std::vector<bool>& has_memory_;
  const ArenaLimits limits_;

  Residency result_;
  std::vector<State> states_;
  NodeId now_ = 0;
  int depth_ = 0;
  int32_t after_effects_ = 0;
  int64_t live_bytes_ = 0;
  int64_t locked_bytes_ = 0;
  /// The buffers with a stay, and some that have had one.
  std::vector<BufferId> present_;
  /// The most willing last.
  std::vector<std::pair<double, BufferId>> victims_;
  size_t victims_due_ = 0;
};

}  // namespace

Residency plan_residency(const Workload& workload, const std::vector<bool>& has_memory, ArenaLimits limits) {
  return Walk(workload, has_memory, limits).run();
}

}  // namespace sorus::executor
