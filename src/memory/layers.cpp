#include "memory/layers.h"

#include <bit>
#include <numeric>
#include <queue>
#include <tuple>

namespace sorus::memory {
namespace {

/// The blocks that have no offset yet.
class Waiting {
 public:
  explicit Waiting(const std::vector<Block>& blocks)
      : blocks_(blocks),
        order_(blocks.size()),
        leaves_(std::bit_ceil(blocks.size() + 1)),
        least_last_(2 * leaves_, INT32_MAX) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](int32_t i) {
      return std::tuple(blocks[i].span.first, -blocks[i].span.last, -blocks[i].size, i);
    });
    for (size_t i = 0; i < order_.size(); ++i) least_last_[leaves_ + i] = blocks[order_[i]].span.last;
    for (size_t node = leaves_ - 1; node > 0; --node) update(node);
  }

  bool empty() const { return least_last_[1] == INT32_MAX; }

  /// Removes and returns the longest of the earliest blocks within `span`; -1 if there is none.
  int32_t take_within(Span span) {
    const auto first =
        std::ranges::lower_bound(order_, span.first, {}, [&](int32_t i) { return blocks_[i].span.first; });
    size_t node = leaves_ + (first - order_.begin());
    while (least_last_[node] > span.last) {
      if (std::has_single_bit(++node)) return -1;
      node >>= std::countr_zero(node);
    }
    while (node < leaves_) node = 2 * node + (least_last_[2 * node] > span.last);
    const int32_t block = order_[node - leaves_];
    least_last_[node] = INT32_MAX;
    while ((node /= 2) > 0) update(node);
    return block;
  }

 private:
  void update(size_t node) { least_last_[node] = std::min(least_last_[2 * node], least_last_[2 * node + 1]); }

  const std::vector<Block>& blocks_;
  std::vector<int32_t> order_;
  size_t leaves_;
  std::vector<int32_t> least_last_;  ///< A tree of minima over `order_`.
};

/// The sections, cut into the longest runs with one floor.
class Runs {
 public:
  struct Run {
    Span span;
    int64_t floor = INT64_MAX;
  };

  explicit Runs(int32_t sections) : by_first_(sections + 1), by_last_(sections + 1) { add({{0, sections}, 0}); }

  Run take_lowest() {
    while (true) {
      const auto [floor, first] = queue_.top();
      queue_.pop();
      if (const Run run = by_first_[first]; run.span.length() > 0 && run.floor == floor) return remove(run);
    }
  }

  int64_t lower_neighbour(Span span) const { return std::min(by_last_[span.first].floor, by_first_[span.last].floor); }

  void add(Run run) {
    if (run.span.length() == 0) return;
    if (by_last_[run.span.first].floor == run.floor) run.span.first = remove(by_last_[run.span.first]).span.first;
    if (by_first_[run.span.last].floor == run.floor) run.span.last = remove(by_first_[run.span.last]).span.last;
    by_first_[run.span.first] = by_last_[run.span.last] = run;
    queue_.emplace(run.floor, run.span.first);
  }

 private:
  Run remove(Run run) {
    by_first_[run.span.first] = by_last_[run.span.last] = Run();
    return run;
  }

  using Entry = std::pair<int64_t, int32_t>;
  std::vector<Run> by_first_, by_last_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;  ///< It may hold runs that are gone.
};

}  // namespace

std::vector<int64_t> place_in_layers(const Packing& packing) {
  std::vector<int64_t> offsets(packing.blocks.size());
  Waiting waiting(packing.blocks);
  Runs runs(packing.num_sections);
  while (!waiting.empty()) {
    const auto [span, floor] = runs.take_lowest();
    const int32_t i = waiting.take_within(span);
    if (i < 0) {
      runs.add({span, runs.lower_neighbour(span)});
      continue;
    }
    const Block& block = packing.blocks[i];
    offsets[i] = floor;
    runs.add({{span.first, block.span.first}, floor});
    runs.add({block.span, floor + block.size});
    runs.add({{block.span.last, span.last}, floor});
  }
  return offsets;
}

}  // namespace sorus::memory
