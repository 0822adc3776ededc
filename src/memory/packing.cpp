#include "memory/packing.h"

#include <numeric>

namespace sorus::memory {

bool Packing::is_plain() const {
  return std::ranges::all_of(blocks, [&](const Block& block) {
    int64_t filled = 0;
    for (const Piece& piece : pieces_of(block)) filled += piece.span == block.span ? piece.size : 0;
    return filled == block.size;
  });
}

std::vector<int64_t> Packing::loads() const {
  std::vector<int64_t> loads(num_sections + 1);
  for (const Piece& piece : pieces) {
    loads[piece.span.first] += piece.size;
    loads[piece.span.last] -= piece.size;
  }
  loads.pop_back();
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  return loads;
}

std::vector<int64_t> Packing::peak_loads() const {
  // A tree of maxima, with the sections as its leaves.
  std::vector<int64_t> tree = loads();
  tree.insert(tree.begin(), num_sections, 0);
  for (int64_t node = num_sections - 1; node > 0; --node) tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);
  std::vector<int64_t> peaks;
  for (const Block& block : blocks) {
    int64_t peak = 0;
    for (int64_t left = block.span.first + num_sections, right = block.span.last + num_sections; left < right;
         left /= 2, right /= 2) {
      if (left % 2 == 1) peak = std::max(peak, tree[left++]);
      if (right % 2 == 1) peak = std::max(peak, tree[--right]);
    }
    peaks.push_back(peak);
  }
  return peaks;
}

int64_t Packing::height(const std::vector<int64_t>& offsets) const {
  int64_t height = 0;
  for (size_t i = 0; i < blocks.size(); ++i) height = std::max(height, offsets[i] + blocks[i].size);
  return height;
}

int32_t PackingBuilder::start_block(int64_t size) {
  packing_.blocks.push_back({.size = size, .first_piece = static_cast<int32_t>(packing_.pieces.size())});
  return static_cast<int32_t>(packing_.blocks.size() - 1);
}

void PackingBuilder::add_piece(const Interval& buffer, int64_t shift) {
  const auto index = static_cast<int32_t>(packing_.pieces.size());
  starts_.emplace_back(buffer.lower, index);
  ends_.emplace_back(buffer.upper, index);
  packing_.pieces.push_back({.size = buffer.size, .shift = shift});
  ++packing_.blocks.back().num_pieces;
}

Packing PackingBuilder::finish() && {
  std::ranges::sort(starts_);
  std::ranges::sort(ends_);
  // A section closes at each end that follows a start.
  auto start = starts_.begin();
  for (const auto& [time, ending] : ends_) {
    const auto before = start;
    for (; start != starts_.end() && start->first < time; ++start) {
      packing_.pieces[start->second].span.first = packing_.num_sections;
    }
    packing_.num_sections += start != before;
    packing_.pieces[ending].span.last = packing_.num_sections;
  }
  for (Block& block : packing_.blocks) {
    block.span = packing_.pieces[block.first_piece].span;
    for (const Piece& piece : packing_.pieces_of(block)) block.span = block.span.hull(piece.span);
  }
  return std::move(packing_);
}

}  // namespace sorus::memory
