#include "executor/budget/planner.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "dispatch/observer.h"
#include "executor/budget/chunks.h"
#include "executor/budget/transfers.h"
#include "executor/undo.h"
#include "graph/convolution_choice.h"
#include "graph/passes.h"
#include "graph/rewriting.h"
#include "memory/sizes.h"
#include "memory/swap.h"
#include "primitives/matmul.h"
#include "runtime/host.h"

namespace sorus::executor {
namespace {

using namespace graph;
using graph::Operand;

/// At level n, chunks are at most the largest buffer over 2 to the n.
constexpr int kFinestLevel = 5;
/// The nodes that the walks for one level may visit in all, and the bounds on the ways to share out the budget.
constexpr int64_t kWalkedNodes = 40000;
constexpr int64_t kFewestShares = 2;
constexpr int64_t kMostShares = 10;
constexpr int kLayoutAttempts = 8;

/// The step, in chunks of one size.
struct Variant {
  Variant(Graph graph, const Trace& trace, Kernels& kernels);

  int64_t gain(BufferId buffer) const {
    const int64_t bytes = workload.graph.buffers[buffer].bytes;
    return round_up(bytes, kAlignment) - memory::swapped_footprint(bytes);
  }
  int64_t least_bytes() const { return fixed_bytes + least_arena_bytes; }

  const Workload workload;
  /// The outside and result buffers that cannot be swapped, and the others.
  std::vector<bool> is_fixed;
  std::vector<BufferId> swappable;
  /// With all of those swapped.
  int64_t fixed_bytes = 0;
  int64_t least_arena_bytes = 0;
};

Variant::Variant(Graph given, const Trace& trace, Kernels& kernels)
    : workload(std::move(given), kernels), is_fixed(workload.graph.buffers.size()) {
  const Graph& graph = workload.graph;
  const auto commit = static_cast<NodeId>(find_commit(graph));
  for (BufferId id = 0; id < std::ssize(graph.buffers); ++id) {
    Buffer buffer = graph.buffers[id];
    const bool is_outside = buffer.role == Role::Outside;
    if (buffer.role == Role::Private || (is_outside && !trace.outside[id].is_used)) continue;
    // A write that may have to be undone is made in memory.
    const ListView<NodeId> writers = workload.accesses.writers(id);
    buffer.is_swapped = buffer.may_swap && !(is_outside && !writers.empty() && writers[0] < commit);
    is_fixed[id] = !buffer.is_swapped;
    if (buffer.is_swapped) swappable.push_back(id);
    fixed_bytes += held_bytes(buffer);
  }
  least_arena_bytes = workload.largest_need(is_fixed);
}

using VariantPtr = std::shared_ptr<const Variant>;

struct Choice {
  VariantPtr variant;
  std::vector<bool> has_memory;
  Residency residency;
  Timetable timetable;
};

Choice choose(const VariantPtr& variant, std::vector<bool> has_memory, ArenaLimits limits) {
  Residency residency = plan_residency(variant->workload, has_memory, limits);
  Timetable timetable = plan_transfers(variant->workload, residency, limits.most);
  return {variant, std::move(has_memory), std::move(residency), std::move(timetable)};
}

/// Those first that would be moved most often. Among equals, those that are used at an end of the step, where there is
/// no work to hide a transfer behind.
std::vector<BufferId> by_claim_to_memory(const Variant& variant, const Trace& trace, int64_t arena_bytes) {
  const Workload& workload = variant.workload;
  std::vector<double> moved(workload.graph.buffers.size());
  for (const Stay& stay : plan_residency(workload, variant.is_fixed, {arena_bytes, arena_bytes}).stays) {
    if (stay.loads) moved[stay.home] += transfer_seconds(stay.range.size());
    if (stay.stores) moved[stay.home] += transfer_seconds(stay.dirty.size());
  }
  for (const Input& input : trace.inputs) {
    // The next call may bring another, which has to be written first.
    if (input.source == Input::Source::Argument)
      moved[input.buffer] += transfer_seconds(workload.graph.buffers[input.buffer].bytes);
  }
  const auto claim = [&](BufferId id) {
    const std::vector<NodeId>& users = workload.users[id];
    const double times = moved[id] / (transfer_seconds(workload.graph.buffers[id].bytes) - transfer_seconds(0));
    const double cover = users.empty() ? 0
                                       : std::min(workload.work[users.front()].start,
                                                  workload.work.back().start - workload.work[users.back()].start);
    return std::tuple(-std::round(times), cover, id);
  };
  std::vector<BufferId> order = variant.swappable;
  std::ranges::sort(order, {}, claim);
  return order;
}

/// Tries several ways to share the bytes between the arena and the buffers that stay in memory.
std::optional<Choice> cheapest(const VariantPtr& chunked, const Trace& trace, int64_t bytes) {
  const Variant& variant = *chunked;
  const int64_t room = bytes - variant.fixed_bytes;
  const int64_t least_arena = variant.least_arena_bytes;
  if (room < least_arena) return std::nullopt;
  const std::vector<BufferId> order = by_claim_to_memory(variant, trace, (room + least_arena) / 2);
  int64_t all_gains = 0;
  for (const BufferId id : order) all_gains += variant.gain(id);
  const int64_t shares =
      std::clamp(kWalkedNodes / 2 / (std::ssize(variant.workload.work) + 1), kFewestShares, kMostShares);

  std::optional<Choice> best;
  int64_t previous = -1;
  for (int64_t share = shares + 1; share >= 0; --share) {
    const int64_t most = std::min(all_gains, share > shares ? room : room - least_arena);
    const int64_t allowed = share >= shares ? most : most / shares * share;
    std::vector<bool> has_memory = variant.is_fixed;
    int64_t taken = 0;
    for (const BufferId id : order) {
      has_memory[id] = taken + variant.gain(id) <= allowed;
      if (has_memory[id]) taken += variant.gain(id);
    }
    const int64_t arena = room - taken;
    if (std::exchange(previous, taken) == taken || arena < variant.workload.largest_need(has_memory)) continue;
    for (const int64_t comfortable : {arena, arena - arena / 8}) {
      Choice choice = choose(chunked, has_memory, {arena, comfortable});
      if (!best || choice.timetable.price < best->timetable.price) best = std::move(choice);
    }
    Interruptible::poll();
  }
  return best;
}

class Planner {
 public:
  Planner(Graph graph, const Trace& trace, const Budget* budget, Kernels& kernels)
      : graph_(std::move(graph)), trace_(trace), kernels_(kernels), transfers_(budget ? budget->transfers : nullptr) {
    // Packed weights would double the memory, and work on other streams keeps its operands alive for longer.
    for (Buffer& buffer : graph_.buffers) buffer.is_stable = false;
    for (Node& node : graph_.nodes) {
      node.stream = 0;
      if (is_convolution(node)) set_attribute(node, &prim::ConvolutionAttributes::saves_memory, 1);
      if (node.is(prim::matmul)) set_attribute(node, &prim::MatmulAttributes::saves_memory, true);
    }
    optimize(graph_, Goal::Memory);
    for (const Node& node : graph_.nodes) {
      for_each_operand(node, [&](const Operand& operand) {
        const Buffer& buffer = graph_.buffers[operand.buffer];
        if (buffer.role == Role::Private || buffer.may_swap) largest_ = std::max(largest_, buffer.bytes);
      });
    }
  }

  /// It does not depend on the budget, so that it can be named as the smallest.
  Assembly leanest() {
    const VariantPtr chunked = leanest_variant();
    return realize(choose(chunked, chunked->is_fixed, {chunked->least_arena_bytes, chunked->least_arena_bytes}));
  }

  /// Sentences on what that plan's memory goes to.
  std::string explain_leanest() {
    const VariantPtr chunked = leanest_variant();
    const Workload& workload = chunked->workload;
    std::string text =
        format_message("Of that, {} is tensors that cannot be swapped", {memory::mebibytes(chunked->fixed_bytes)});
    for (NodeId id = 0; id < std::ssize(workload.work); ++id) {
      if (workload.need(id, chunked->is_fixed) < chunked->least_arena_bytes) continue;
      text += format_message(", and {} needs {} at once",
                             {name_and_line(workload.graph.nodes[id]), memory::mebibytes(chunked->least_arena_bytes)});
      break;
    }
    const std::string note = note_on_late_commit(workload.graph);
    return note.empty() ? text : text + ". " + note;
  }

  std::optional<Assembly> fit(int64_t bytes) {
    std::optional<Choice> best = cheapest_of_all(bytes);
    // The walk counts bytes; their places and the copies for undoing writes may take more.
    int64_t margin = 0;
    for (int attempt = 0; best && attempt < kLayoutAttempts; ++attempt) {
      Assembly assembly = realize(*best);
      if (assembly.peak_bytes() <= bytes) return assembly;
      margin += margin / 2 + assembly.peak_bytes() - bytes;
      best = cheapest(VariantPtr(best->variant), trace_, bytes - margin);
      if (!best) best = cheapest_of_all(bytes - margin);
    }
    return std::nullopt;
  }

 private:
  /// Null if nothing can be split at that level.
  VariantPtr variant(int level) {
    Graph graph = graph_;
    if (level > 0 && !split_into_chunks(graph, std::max<int64_t>(largest_ >> level, kAlignment))) return nullptr;
    return std::make_shared<const Variant>(std::move(graph), trace_, kernels_);
  }

  VariantPtr leanest_variant() {
    const VariantPtr whole = variant(0);
    VariantPtr finest;
    for (int level = kFinestLevel; level > 0 && !finest; --level) finest = variant(level);
    return finest && finest->least_bytes() < whole->least_bytes() ? finest : whole;
  }

  std::optional<Choice> cheapest_of_all(int64_t bytes) {
    std::optional<Choice> best;
    for (int level = 0; level <= kFinestLevel; ++level) {
      const VariantPtr chunked = variant(level);
      // Finer chunks only add work.
      if (chunked && best && chunked->workload.seconds >= best->timetable.price) break;
      std::optional<Choice> choice = chunked ? cheapest(chunked, trace_, bytes) : std::nullopt;
      if (choice && (!best || choice->timetable.price < best->timetable.price)) best = std::move(choice);
    }
    return best;
  }

  Assembly realize(const Choice& choice) {
    Graph graph = build_graph(choice.variant->workload, choice.residency, choice.timetable);
    for (const BufferId id : choice.variant->swappable) graph.buffers[id].is_swapped = !choice.has_memory[id];
    std::vector<std::shared_ptr<WorkQueue>> streams;
    if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.stream != 0; }))
      streams.push_back(transfers_);
    return {std::move(graph), trace_, std::move(streams), kernels_, Order::Strict};
  }

  Graph graph_;
  const Trace& trace_;
  Kernels& kernels_;
  std::shared_ptr<WorkQueue> transfers_;
  int64_t largest_ = 0;
};

}  // namespace

Assembly assemble(Graph graph, const Trace& trace, const Budget* budget, int64_t* least_bytes) {
  Graph original = budget || least_bytes ? graph : Graph();
  Kernels kernels;
  optimize(graph, Goal::Speed);
  std::optional<Assembly> plain(std::in_place, std::move(graph), trace, trace.streams, kernels, Order::SideBySide);
  const int64_t plain_bytes = plain->peak_bytes();
  if (budget != nullptr && plain_bytes > budget->bytes) plain.reset();
  if (plain && least_bytes == nullptr) return std::move(*plain);

  const Span span(SpanKind::Compile, "fit the budget");
  Planner planner(std::move(original), trace, budget, kernels);
  const int64_t least = std::min(plain_bytes, planner.leanest().peak_bytes());
  if (least_bytes != nullptr) *least_bytes = least;
  if (plain) return std::move(*plain);
  SORUS_CHECK_AS(OutOfMemoryError, least <= budget->bytes,
                 "compile: the smallest memory_budget that works for this call is {} bytes ({}), but it is {}. {}",
                 least, memory::mebibytes(least), budget->bytes, planner.explain_leanest());
  std::optional<Assembly> fitted = planner.fit(budget->bytes);
  return fitted ? std::move(*fitted) : planner.leanest();
}

}  // namespace sorus::executor
