#include "memory/solver.h"

#include "memory/layers.h"
#include "memory/pair_search.h"
#include "memory/skyline_search.h"

namespace sorus::memory {

Solver::Solver(const Packing& packing, int64_t work_limit)
    : packing_(packing),
      first_fit_(packing, meter_),
      offsets_(place_in_layers(packing)),
      height_(packing.height(offsets_)),
      deadline_(std::min(work_limit, INT64_MAX / 2)) {}

void Solver::keep_if_lower(std::vector<int64_t> offsets) {
  const int64_t height = packing_.height(offsets);
  if (height >= height_) return;
  height_ = height;
  offsets_ = std::move(offsets);
}

void Solver::reorder(int64_t target, int64_t work, int64_t max_rounds) {
  const int64_t deadline = meter_.spent() + work;
  for (int64_t round = 0; round < max_rounds && height_ > target && meter_.spent() + round_work_ < deadline; ++round) {
    const int64_t start = meter_.spent();
    if (auto offsets = first_fit_.next(target, deadline_)) keep_if_lower(std::move(*offsets));
    round_work_ = meter_.spent() - start;
  }
}

Outcome Solver::search(int64_t target, int64_t work) {
  if (height_ <= target) return Outcome::kFits;
  const int64_t deadline = meter_.spent() + work;
  const bool is_plain = packing_.is_plain();
  std::vector<int64_t> found;
  Outcome outcome = Outcome::kUndecided;
  if (work >= skyline_descent_work(packing_)) {
    outcome = search_skyline(packing_, target, meter_, is_plain ? deadline : deadline - work / 2, found);
  }
  if (outcome != Outcome::kFits && !is_plain) {
    outcome = search_pairs(packing_, target, meter_, meter_.spent() + (deadline - meter_.spent()) / 2, found);
  }
  if (outcome == Outcome::kFits) keep_if_lower(std::move(found));
  if (outcome != Outcome::kUndecided) return outcome;
  reorder(target, deadline - meter_.spent());
  return height_ <= target ? Outcome::kFits : Outcome::kUndecided;
}

Outcome Solver::fit(int64_t capacity) {
  reorder(capacity, work_left(), FirstFit::kFixedOrders);
  // Growing turns keep a method that is stuck from holding up one that would succeed at once.
  for (int64_t turn = 1'000'000; turn < work_left() / 4; turn *= 8) {
    if (const Outcome outcome = search(capacity, turn); outcome != Outcome::kUndecided) return outcome;
    reorder(capacity, turn / 8);
  }
  return search(capacity, work_left());
}

void Solver::minimize(int64_t bound) {
  reorder(bound, work_left(), FirstFit::kFixedOrders);
  // The bound is usually within reach. If not, the target moves up towards the best height, where searches are shorter.
  const int64_t least_turn = std::min(skyline_descent_work(packing_), INT64_MAX / 2) * 2;
  for (int64_t target = bound; bound < height_ && work_left() > round_work_; target = bound + (height_ - bound) / 3) {
    const int64_t turn = std::min(work_left(), std::max({work_left() / 3, least_turn, 2 * round_work_}));
    if (search(target, turn) != Outcome::kFits) bound = target + 1;
  }
}

}  // namespace sorus::memory
