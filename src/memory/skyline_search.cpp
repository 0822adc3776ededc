// As in MiniMalloc, buffers are stacked from the bottom up, the search backs up when a section cannot hold what waits
// in it, independent parts are solved one by one, and several orderings take turns. Each step picks a section in any
// valley, preferring those with few options and many past conflicts, and either stands an item on it or rules that out.
// After a conflict the search jumps back over all moves that did not touch the sections involved.
#include "memory/skyline_search.h"

#include <bit>
#include <cmath>
#include <utility>

#include "memory/skyline.h"

namespace sorus::memory {
namespace {

/// Bounds the lists and the trail of the skyline, to a few hundred megabytes.
constexpr int64_t kMaxEntries = int64_t{1} << 24;
constexpr int64_t kConflictsPerRestart = 100;
/// Restarts that go back further lose too much of a long problem whose hard stretches are only loosely joined.
constexpr int64_t kMovesUndonePerConflict = 3;
/// How far from the last move a step looks for valleys, so that its cost does not grow with a long problem.
constexpr int32_t kReach = 256;

/// 1, 1, 2, 1, 1, 2, 4, ...: restarts of these lengths suit any spread of run times, and keep the search complete.
int64_t luby(uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return static_cast<int64_t>((index + 1) / 2);
}

class Search {
 public:
  Search(const Packing& packing, int64_t capacity, WorkMeter& meter)
      : skyline_(packing, capacity, meter),
        capacity_(capacity),
        meter_(meter),
        all_{0, packing.num_sections},
        peaks_(packing.peak_loads()),
        ranks_(packing.blocks.size()),
        blame_(packing.num_sections),
        cover_(packing.num_sections + 1),
        parts_{{all_, 0}} {}

  Outcome run(int64_t deadline, std::vector<int64_t>& offsets) {
    for (int32_t section = 0; section < all_.last; ++section) {
      if (skyline_.load(section) > capacity_) return Outcome::kCannotFit;
      if (skyline_.load(section) > skyline_.load(last_section_)) last_section_ = section;
    }
    restart();
    while (skyline_.num_waiting() > 0) {
      if (meter_.spent() >= deadline || skyline_.trail_size() > kMaxEntries) return Outcome::kUndecided;
      if (conflicts_left_ <= 0) restart();
      for (bool fits = step(); !fits; fits = exclude_last_guess()) {
        if (!back_up()) return Outcome::kCannotFit;
      }
    }
    offsets.resize(skyline_.items().size());
    for (const Skyline::Item& item : skyline_.items()) offsets[item.block] = item.lowest;
    return Outcome::kFits;
  }

 private:
  /// One for each move on the skyline.
  struct Frame {
    Span touched;
    Span reason;    ///< The sections whose state forced the move.
    int32_t guess;  ///< The item placed, if nothing forced that; else -1.
    int32_t part;
  };

  /// Sections that no waiting item joins to the rest of an outer part. Parts form a tree, with all sections as its
  /// root.
  struct Part {
    Span span;
    int32_t outer;
    size_t first_frame = 0;
  };

  struct Choice {
    double score = INFINITY;
    int32_t section = -1;
    Span valley;
    bool is_forced = false;
  };

  /// Goes back to an early guess near the last conflict, which keeps the parts that are done. The settings that change
  /// with each restart have coprime periods, so that they meet in all combinations.
  void restart() {
    conflicts_left_ = kConflictsPerRestart * luby(++restarts_);
    const Span near = restarts_ % 5 < 2 ? conflict_ : conflict_.hull(parts_[part_].span);
    const auto is_suspect = [&](const Frame& frame) { return frame.guess >= 0 && frame.touched.overlaps(near); };
    const auto earliest = frames_.end() - std::min(std::ssize(frames_), kMovesUndonePerConflict * conflicts_left_);
    const size_t kept = std::find_if(earliest, frames_.end(), is_suspect) - frames_.begin();
    for (; frames_.size() > kept; frames_.pop_back()) {
      skyline_.undo();
      part_ = frames_.back().part;
      last_section_ = frames_.back().touched.first;
    }
    for (size_t i = 0; i < ranks_.size(); ++i) ranks_[i] = rank(skyline_.items()[i]) * (1 + jitter_.next() / 2);
    meter_.spend(20 * std::ssize(ranks_));
  }

  /// Items of higher rank are tried first: the longest, the largest in area, or the longest of those in full sections.
  double rank(const Skyline::Item& item) const {
    const auto length = static_cast<double>(item.span.length());
    const auto size = static_cast<double>(item.size);
    if (restarts_ % 3 == 0) return length * size;
    if (restarts_ % 3 == 1) return length;
    double fullness = static_cast<double>(peaks_[item.block]) / static_cast<double>(capacity_);
    for (int i = 0; i < 5; ++i) fullness *= fullness;
    return length * fullness;
  }

  bool step() {
    const Choice choice = choose();
    const Span valley = choice.valley;
    last_section_ = choice.section;
    narrow_part(valley);
    if (const int32_t item = foundation(valley); item >= 0) {
      frames_.push_back({valley, valley, -1, part_});
      return skyline_.place(item);
    }
    const int32_t item = best_item(choice.section, valley);
    if (item < 0) {
      frames_.push_back({valley, skyline_.with_rims(valley), -1, part_});
      return skyline_.fill(valley);
    }
    frames_.push_back({skyline_.items()[item].span, {}, item, part_});
    return skyline_.place(item);
  }

  /// Undoes moves until the last one is a guess that had a share in the conflict. False if there is none.
  bool back_up() {
    blame(skyline_.culprit());
    --conflicts_left_;
    conflict_ = skyline_.conflict();
    for (; !frames_.empty(); frames_.pop_back()) {
      skyline_.undo();
      const Frame& frame = frames_.back();
      if (!frame.touched.overlaps(conflict_)) continue;
      if (frame.guess >= 0) return true;
      conflict_ = conflict_.hull(frame.reason);
    }
    return false;
  }

  bool exclude_last_guess() {
    Frame& frame = frames_.back();
    frame.reason = conflict_.hull(frame.touched);
    part_ = frame.part;
    last_section_ = frame.touched.first;
    return skyline_.exclude(std::exchange(frame.guess, -1));
  }

  /// Recent conflicts weigh more, because each adds more than the one before.
  void blame(int32_t section) {
    blame_[section] += blame_step_;
    blame_step_ *= restarts_ % 7 < 2 ? 1.02 : 1.001;
    if (blame_step_ < 1e30) return;
    for (double& blame : blame_) blame = blame < 1 ? 0 : blame / blame_step_;
    blame_step_ = 1;
  }

  /// Keeps the search in the valley's independent part until that is done, so that a jump back undoes no other part.
  void narrow_part(Span valley) {
    Span part = valley;
    while (valley.first - part.first < kReach && skyline_.is_joined(part.first)) --part.first;
    while (part.last - valley.last < kReach && skyline_.is_joined(part.last)) ++part.last;
    meter_.spend(part.length() - valley.length());
    const Span outer = parts_[part_].span;
    if (skyline_.is_joined(part.first)) part.first = outer.first;
    if (skyline_.is_joined(part.last)) part.last = outer.last;
    if (part == outer) return;
    while (parts_.size() > part_ + 1 && parts_.back().first_frame >= frames_.size()) parts_.pop_back();
    parts_.push_back({part, part_, frames_.size()});
    part_ = static_cast<int32_t>(parts_.size() - 1);
  }

  Choice choose() {
    for (int64_t reach = kReach;;) {
      const Span part = parts_[part_].span;
      const Span near{static_cast<int32_t>(std::max<int64_t>(part.first, last_section_ - reach)),
                      static_cast<int32_t>(std::min<int64_t>(part.last, last_section_ + reach))};
      if (const Choice choice = choose_in(near); choice.section >= 0) return choice;
      if (near == part) {
        part_ = parts_[part_].outer;
      } else {
        reach *= 2;
      }
    }
  }

  Choice choose_in(Span near) {
    Choice best;
    Span run{near.first, near.first};
    while (skyline_.is_joined(run.last) && skyline_.floor(run.last - 1) == skyline_.floor(near.first)) --run.last;
    const int32_t start = run.last;
    while (run.last < near.last && !best.is_forced) {
      run = {run.last, run.last + 1};
      if (skyline_.load(run.first) == 0) continue;
      const int64_t floor = skyline_.floor(run.first);
      while (skyline_.is_joined(run.last) && skyline_.floor(run.last) == floor) ++run.last;
      const Span rims = skyline_.with_rims(run);
      if (skyline_.floor(rims.first) >= floor && skyline_.floor(rims.last - 1) >= floor) score_valley(run, best);
    }
    meter_.spend(100 + 2 * (run.last - start));
    return best;
  }

  void score_valley(Span valley, Choice& best) {
    std::fill_n(&cover_[valley.first], valley.length() + 1, 0);
    bool can_be_used = false;
    for (const int32_t i : skyline_.starting_in(valley)) {
      if (!can_stand(i, valley)) continue;
      can_be_used = true;
      ++cover_[skyline_.items()[i].span.first];
      --cover_[skyline_.items()[i].span.last];
    }
    meter_.spend(30 + 3 * std::ssize(skyline_.starting_in(valley)) + 4 * valley.length());
    if (!can_be_used || foundation(valley) >= 0) {
      best = {.section = valley.first, .valley = valley, .is_forced = true};
      return;
    }
    const double per_byte = 1 / static_cast<double>(capacity_);
    const double least_blame = blame_step_ / 100;
    const double cost_of_slack = restarts_ % 2 == 0 ? 4 : 1;
    int32_t items = 0;
    for (int32_t section = valley.first; section < valley.last; ++section) {
      items += cover_[section];
      if (items == 0) continue;
      // Where there is slack, leaving a gap is one more option.
      const int64_t slack = capacity_ - skyline_.floor(section) - skyline_.load(section);
      const double options = slack > 0 ? (items + static_cast<double>(slack) * per_byte) * cost_of_slack : items - 0.99;
      const double weight = blame_[section] + least_blame;
      if (options < best.score * weight) best = {options / weight, section, valley};
    }
  }

  bool can_stand(int32_t i, Span valley) const {
    const Skyline::Item& item = skyline_.items()[i];
    return item.waiting && item.span.last <= valley.last && item.lowest == skyline_.floor(valley.first);
  }

  /// An item that spans a whole independent part with a level floor, or -1. Any solution can have it at the bottom.
  int32_t foundation(Span valley) const {
    if (skyline_.with_rims(valley) != valley) return -1;
    for (const int32_t i : skyline_.starting_in({valley.first, valley.first + 1})) {
      if (skyline_.items()[i].span == valley && can_stand(i, valley)) return i;
    }
    return -1;
  }

  /// The item to try in a section, or -1 if none can stand there.
  int32_t best_item(int32_t section, Span valley) {
    int32_t best = -1;
    double best_rank = -1;
    const auto candidates = skyline_.starting_in({valley.first, section + 1});
    meter_.spend(3 * std::ssize(candidates));
    for (const int32_t i : candidates) {
      const Skyline::Item& item = skyline_.items()[i];
      if (item.span.last <= section || !can_stand(i, valley)) continue;
      const double rank = ranks_[i] * snugness(item, valley);
      if (rank > best_rank) {
        best = i;
        best_rank = rank;
      }
    }
    return best;
  }

  /// Favours an item that reaches a side of the valley, and more so if it ends level with the rim.
  double snugness(const Skyline::Item& item, Span valley) const {
    const Span rims = skyline_.with_rims(valley);
    const auto bonus = [&](int32_t rim) { return skyline_.floor(rim) == item.lowest + item.size ? 9 : 3; };
    return (item.span.first == valley.first ? bonus(rims.first) : 1) *
           (item.span.last == valley.last ? bonus(rims.last - 1) : 1);
  }

  Skyline skyline_;
  int64_t capacity_;
  WorkMeter& meter_;
  Span all_;
  std::vector<int64_t> peaks_;  ///< For each block.
  std::vector<double> ranks_;   ///< For each item.
  std::vector<double> blame_;   ///< For each section.
  std::vector<int32_t> cover_;  ///< Scratch: how the number of items that can stand changes at each section.
  double blame_step_ = 1;
  Jitter jitter_;

  std::vector<Frame> frames_;
  std::vector<Part> parts_;
  int32_t part_ = 0;
  Span conflict_;
  int32_t last_section_ = 0;
  int64_t restarts_ = 0;
  int64_t conflicts_left_ = 0;
};

int64_t total_length(const Packing& packing) {
  int64_t length = 0;
  for (const Block& block : packing.blocks) length += block.span.length();
  return length;
}

}  // namespace

int64_t skyline_descent_work(const Packing& packing) {
  const int64_t length = total_length(packing);
  if (length > kMaxEntries) return INT64_MAX;
  return 30 * length + std::ssize(packing.blocks) * (300 + 4 * std::min(packing.num_sections, 2 * kReach));
}

Outcome search_skyline(const Packing& packing, int64_t capacity, WorkMeter& meter, int64_t deadline,
                       std::vector<int64_t>& offsets) {
  if (total_length(packing) > kMaxEntries) return Outcome::kUndecided;
  return Search(packing, capacity, meter).run(deadline, offsets);
}

}  // namespace sorus::memory
