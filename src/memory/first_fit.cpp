#include "memory/first_fit.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

namespace sorus::memory {
namespace {

/// The indices below `count`, by rising key.
template <class Key>
std::vector<int32_t> sorted_by(size_t count, const Key& key) {
  std::vector<std::pair<decltype(key(0)), int32_t>> keyed(count);
  for (int32_t i = 0; i < count; ++i) keyed[i] = {key(i), i};
  std::ranges::sort(keyed);
  std::vector<int32_t> order(count);
  std::ranges::transform(keyed, order.begin(), [](const auto& pair) { return pair.second; });
  return order;
}

}  // namespace

FirstFit::FirstFit(const Packing& packing, WorkMeter& meter) : packing_(packing), meter_(meter) { cut_chunks(); }

void FirstFit::cut_chunks() {
  std::vector<int64_t> ends(packing_.num_sections + 1);  // of spans, up to each boundary between sections
  for (const Piece& piece : packing_.pieces) {
    ++ends[piece.span.first];
    ++ends[piece.span.last];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  // A piece pays for each chunk that it spans, and for each end inside its first and its last chunk.
  double spanned = 0;
  for (const Piece& piece : packing_.pieces) spanned += ends[piece.span.last - 1] - ends[piece.span.first];
  const double ends_in_chunk = 32 + std::sqrt(32 * spanned / static_cast<double>(packing_.pieces.size() + 1));
  for (int32_t section = 0; section < packing_.num_sections; ++section) {
    if (chunks_.empty() || ends[section] - ends[chunks_.back().span.first] > ends_in_chunk) {
      chunks_.push_back({.span = {section, section}});
    }
    ++chunks_.back().span.last;
    chunk_of_.push_back(static_cast<int32_t>(chunks_.size() - 1));
  }
}

std::vector<int32_t> FirstFit::fixed_order(int index) const {
  const std::vector<int64_t> peaks = index >= 2 ? packing_.peak_loads() : std::vector<int64_t>();
  const int64_t highest = peaks.empty() ? 0 : std::ranges::max(peaks);
  return sorted_by(packing_.blocks.size(), [&](int32_t i) -> std::tuple<int64_t, int64_t, int64_t> {
    const Block& block = packing_.blocks[i];
    // Which way time runs matters much where sizes are equal, so every other order takes it backwards.
    const Span span = index % 2 == 0 ? block.span : Span{-block.span.last, -block.span.first};
    // The largest first.
    if (index < 2) return {-block.size, span.first, span.last};
    // The same, above a stack without gaps of all that is live at the highest load.
    if (index < 4) return {peaks[i] == highest ? INT64_MIN : -block.size, span.first, -span.last};
    // The longest first, among those of one size or of one peak load.
    return {index == 4 ? -block.size : -peaks[i], -span.length(), -block.size};
  });
}

std::vector<int32_t> FirstFit::varied_order(int64_t target) {
  const size_t count = best_order_.size();
  std::vector<int32_t> order = sorted_by(count, [&](int32_t position) {
    const int32_t block = best_order_[position];
    const bool too_high = best_offsets_[block] + packing_.blocks[block].size > target;
    const double chance = too_high ? 0.5 : 1.0 / static_cast<double>(count);
    return jitter_.next() < chance ? (position + 1) * jitter_.next() - 1 : position;
  });
  for (int32_t& position : order) position = best_order_[position];
  return order;
}

std::optional<std::vector<int64_t>> FirstFit::next(int64_t target, int64_t deadline) {
  std::vector<int32_t> order = rounds_ < kFixedOrders ? fixed_order(static_cast<int>(rounds_)) : varied_order(target);
  meter_.spend(200 + 9 * std::ssize(order) * std::bit_width(order.size()));
  for (Chunk& chunk : chunks_) {
    for (Ranges* ranges : {&chunk.touching, &chunk.covering, &chunk.partial}) ranges->clear();
  }
  std::vector<int64_t> offsets(order.size());
  for (const int32_t i : order) {
    if (meter_.spent() >= deadline) return std::nullopt;
    offsets[i] = lowest_free_offset(packing_.blocks[i]);
    for (const Piece& piece : packing_.pieces_of(packing_.blocks[i])) occupy(piece, offsets[i] + piece.shift);
  }
  ++rounds_;
  if (const int64_t height = packing_.height(offsets); height <= best_height_) {
    best_height_ = height;
    best_order_ = std::move(order);
    best_offsets_ = offsets;
  }
  return offsets;
}

int64_t FirstFit::lowest_free_offset(const Block& block) {
  cursors_.clear();
  for (const Piece& piece : packing_.pieces_of(block)) {
    const auto watch = [&](const Ranges& ranges) {
      if (!ranges.empty()) cursors_.push_back({ranges.data(), ranges.data() + ranges.size(), piece});
    };
    for (int32_t i = chunk_of_[piece.span.first]; i <= chunk_of_[piece.span.last - 1]; ++i) {
      if (piece.span.contains(chunks_[i].span)) {
        watch(chunks_[i].touching);
      } else {
        watch(chunks_[i].covering);
        watch(chunks_[i].partial);
      }
    }
  }
  int64_t offset = 0;
  for (int64_t before = -1; offset != before;) {
    before = offset;
    int64_t steps = 0;
    for (Cursor& cursor : cursors_) {
      const auto [span, size, shift] = cursor.piece;
      int64_t begin = offset + shift;
      const Range* range = cursor.next;
      for (; range != cursor.end && range->begin < begin + size; ++range) {
        const bool conflicts = (range->span.first < span.last) & (span.first < range->span.last);
        begin = std::max(begin, range->end * conflicts);
      }
      steps += 8 + 2 * (range - cursor.next);
      cursor.next = range;
      offset = begin - shift;
    }
    meter_.spend(steps);
  }
  return offset;
}

void FirstFit::occupy(const Piece& piece, int64_t offset) {
  for (int32_t i = chunk_of_[piece.span.first]; i <= chunk_of_[piece.span.last - 1]; ++i) {
    Chunk& chunk = chunks_[i];
    merge(chunk.touching, {offset, offset + piece.size, chunk.span});
    if (piece.span.contains(chunk.span)) {
      merge(chunk.covering, {offset, offset + piece.size, chunk.span});
    } else {
      const auto position = std::ranges::upper_bound(chunk.partial, offset, {}, &Range::begin);
      meter_.spend(40 + (chunk.partial.end() - position) / 2);
      chunk.partial.insert(position, {offset, offset + piece.size, piece.span});
    }
  }
}

void FirstFit::merge(Ranges& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  auto last = first;
  while (last != ranges.end() && last->begin <= range.end) ++last;
  meter_.spend(4 + 3 * std::bit_width(ranges.size()) + (last == first + 1 ? 0 : (ranges.end() - first) / 2));
  if (first == last) {
    ranges.insert(first, range);
    return;
  }
  first->begin = std::min(first->begin, range.begin);
  first->end = std::max(last[-1].end, range.end);
  ranges.erase(first + 1, last);
}

}  // namespace sorus::memory
