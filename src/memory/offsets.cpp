#include "memory/offsets.h"

#include <algorithm>
#include <numeric>

namespace sorus::memory {

Offsets place(ListView<Interval> buffers, const OffsetOptions& options) {
  const auto size_of = [&](size_t i) {
    if (buffers[i].lower >= buffers[i].upper) return int64_t{0};
    return (buffers[i].size + options.alignment - 1) / options.alignment * options.alignment;
  };
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return size_of(a) > size_of(b); });

  Offsets result{.offsets = std::vector<int64_t>(buffers.size())};
  std::vector<size_t> placed;  // by offset
  std::vector<std::pair<int64_t, int64_t>> changes;
  for (const size_t i : order) {
    const int64_t size = size_of(i);
    if (size == 0) break;
    int64_t offset = 0;
    for (const size_t j : placed) {
      if (result.offsets[j] >= offset + size) break;
      if (buffers[j].lower < buffers[i].upper && buffers[i].lower < buffers[j].upper) {
        offset = std::max(offset, result.offsets[j] + size_of(j));
      }
    }
    result.offsets[i] = offset;
    result.height = std::max(result.height, offset + size);
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](size_t j) { return result.offsets[j]; }), i);
    changes.emplace_back(buffers[i].lower, size);
    changes.emplace_back(buffers[i].upper, -size);
  }
  std::ranges::sort(changes);
  int64_t live = 0;
  for (const auto& [time, change] : changes) result.lower_bound = std::max(result.lower_bound, live += change);
  return result;
}

}  // namespace sorus::memory
