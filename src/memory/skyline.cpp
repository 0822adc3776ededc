#include "memory/skyline.h"

#include <numeric>

namespace sorus::memory {

Skyline::Skyline(const Packing& packing, int64_t capacity, WorkMeter& meter)
    : capacity_(capacity),
      meter_(meter),
      num_waiting_(static_cast<int32_t>(packing.blocks.size())),
      floor_(packing.num_sections),
      load_(packing.num_sections),
      joins_(packing.num_sections + 1),
      first_item_(packing.num_sections + 1),
      bottom_(packing.num_sections),
      members_begin_(packing.num_sections + 1) {
  for (int32_t i = 0; i < num_waiting_; ++i)
    items_.push_back({packing.blocks[i].span, packing.blocks[i].size, 0, i, true});
  std::ranges::sort(items_, {}, [](const Item& item) { return std::pair(item.span.first, item.block); });
  for (const Item& item : items_) {
    add_load(item, 1);
    ++first_item_[item.span.first + 1];
  }
  std::partial_sum(first_item_.begin(), first_item_.end(), first_item_.begin());
  std::vector<int32_t> live;
  for (int32_t section = 0; section < packing.num_sections; ++section) {
    std::erase_if(live, [&](int32_t i) { return items_[i].span.last == section; });
    for (const int32_t i : starting_in({section, section + 1})) live.push_back(i);
    members_.insert(members_.end(), live.begin(), live.end());
    members_begin_[section + 1] = members_.size();
    bottom_[section] = live.back();
  }
  meter_.spend(100 * std::ssize(items_) + 3 * std::ssize(members_));
}

void Skyline::add_load(const Item& item, int sign) {
  const Span span = item.span;
  const int64_t change = sign * item.size;
  for (int32_t section = span.first; section < span.last; ++section) load_[section] += change;
  for (int32_t section = span.first + 1; section < span.last; ++section) joins_[section] += sign;
  meter_.spend(span.length());
}

ListView<int32_t> Skyline::items_in(int32_t section) const {
  const size_t count = members_begin_[section + 1] - members_begin_[section];
  meter_.spend(10 + 2 * static_cast<int64_t>(count));
  return {&members_[members_begin_[section]], count};
}

template <class Visit>
void Skyline::for_waiting(Span span, const Visit& visit) {
  for (const int32_t i : items_in(span.first)) {
    if (items_[i].waiting) visit(i);
  }
  const auto later = starting_in({span.first + 1, span.last});
  meter_.spend(2 * std::ssize(later));
  for (const int32_t i : later) {
    if (items_[i].waiting) visit(i);
  }
}

void Skyline::begin_move(Span span, int32_t placed) {
  moves_.push_back({span, floor_[span.first], placed, trail_.size()});
  changed_ = span;
}

void Skyline::lift(int32_t item, int64_t lowest) {
  if (items_[item].lowest >= lowest) return;
  trail_.emplace_back(item, items_[item].lowest);
  items_[item].lowest = lowest;
  changed_ = changed_.hull(items_[item].span);
}

bool Skyline::place(int32_t item) {
  Item& placed = items_[item];
  begin_move(placed.span, item);
  placed.waiting = false;
  --num_waiting_;
  add_load(placed, -1);
  const int64_t top = placed.lowest + placed.size;
  std::fill_n(&floor_[placed.span.first], placed.span.length(), top);
  for_waiting(placed.span, [&](int32_t i) {
    // An excluded item with the same span cannot stand right on top either, or the two could swap.
    lift(i, top + (items_[i].span == placed.span && items_[i].lowest > placed.lowest));
  });
  return sections_fit();
}

bool Skyline::exclude(int32_t item) {
  const Item excluded = items_[item];
  begin_move(excluded.span, -1);
  // It must then rest on another item.
  int64_t lowest = capacity_;
  for_waiting(excluded.span, [&](int32_t i) {
    if (i != item) lowest = std::min(lowest, excluded.lowest + items_[i].size);
  });
  if (lowest + excluded.size > capacity_) return fail(excluded.span, excluded.span.first);
  for_waiting({excluded.span.first, excluded.span.first + 1}, [&](int32_t i) {
    if (items_[i].span == excluded.span && items_[i].size == excluded.size) lift(i, lowest);
  });
  return sections_fit();
}

bool Skyline::fill(Span valley) {
  begin_move(valley, -1);
  const int64_t old_floor = floor_[valley.first];
  int64_t rim = capacity_;
  if (is_joined(valley.first)) rim = floor_[valley.first - 1];
  if (is_joined(valley.last)) rim = std::min(rim, floor_[valley.last]);
  std::fill_n(&floor_[valley.first], valley.length(), rim);
  // An item within the valley could drop to the old floor, where it is excluded, if it fitted in the gap or stood on
  // it.
  bool wastes_gap = false;
  for_waiting(valley, [&](int32_t i) {
    const bool within = valley.contains(items_[i].span);
    wastes_gap |= within && items_[i].size <= rim - old_floor;
    lift(i, rim + within);
  });
  return wastes_gap ? fail(with_rims(valley), valley.first) : sections_fit();
}

void Skyline::undo() {
  const Move move = moves_.back();
  moves_.pop_back();
  meter_.spend(20 + move.span.length() + 2 * static_cast<int64_t>(trail_.size() - move.trail_size));
  for (; trail_.size() > move.trail_size; trail_.pop_back()) items_[trail_.back().first].lowest = trail_.back().second;
  std::fill_n(&floor_[move.span.first], move.span.length(), move.floor);
  if (move.placed < 0) return;
  items_[move.placed].waiting = true;
  ++num_waiting_;
  add_load(items_[move.placed], 1);
}

/// In each section, some item must be able to start low enough for all the others to fit above it.
bool Skyline::sections_fit() {
  meter_.spend(2 * changed_.length() + 3 * static_cast<int64_t>(trail_.size() - moves_.back().trail_size));
  for (int32_t section = changed_.first; section < changed_.last; ++section) {
    if (load_[section] == 0) continue;
    const int64_t highest_start = capacity_ - load_[section];
    const auto can_be_bottom = [&](int32_t i) { return items_[i].waiting && items_[i].lowest <= highest_start; };
    if (can_be_bottom(bottom_[section])) continue;
    // Items that start late tend to be short, and short items are placed late, so they serve longest.
    const ListView<int32_t> members = items_in(section);
    const int32_t* after = members.end();
    while (after != members.begin() && !can_be_bottom(after[-1])) --after;
    if (after == members.begin()) return fail(explain_overflow(section), section);
    bottom_[section] = after[-1];
  }
  return true;
}

/// The items of a section are held up by the nearest floors that are too high, or by exclusions, which cover the
/// section.
Span Skyline::explain_overflow(int32_t section) {
  const int64_t highest_start = capacity_ - load_[section];
  int32_t left = section;
  int32_t right = section;
  while (left >= 0 && floor_[left] <= highest_start) --left;
  while (right < floor_.size() && floor_[right] <= highest_start) ++right;
  meter_.spend(right - left);
  const Span only{section, section + 1};
  bool needs_left = false;
  bool needs_right = false;
  for_waiting(only, [&](int32_t i) { needs_left |= items_[i].span.covers(left) && !items_[i].span.covers(right); });
  for_waiting(only, [&](int32_t i) {
    needs_right |= items_[i].span.covers(right) && !(needs_left && items_[i].span.covers(left));
  });
  return {needs_left ? left : section, (needs_right ? right : section) + 1};
}

bool Skyline::fail(Span conflict, int32_t culprit) {
  conflict_ = conflict;
  culprit_ = culprit;
  return false;
}

}  // namespace sorus::memory
