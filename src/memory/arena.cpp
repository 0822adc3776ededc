#include "memory/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "core/layout.h"

namespace sorus::memory {
namespace {

/// The sizes in a bin are within an eighth of each other, so a longer search gains little.
constexpr int kMaxCandidates = 16;

}  // namespace

int Arena::bin_of(int64_t bytes) {
  const int power = static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes))) - 1;
  return power * 8 + static_cast<int>((bytes >> (power - 3)) & 7);
}

Arena::Block* Arena::best_fit(int64_t bytes) const {
  for (int bin = bin_of(bytes); bin < kBins; ++bin) {
    const uint64_t ahead = occupied_[bin / 64] >> (bin % 64);
    if (ahead == 0) {
      bin |= 63;
      continue;
    }
    bin += std::countr_zero(ahead);
    Block* best = nullptr;
    int candidates = 0;
    for (Block* block = bins_[bin]; block != nullptr && candidates++ < kMaxCandidates; block = block->next_free) {
      if (block->bytes == bytes) return block;
      if (block->bytes > bytes && (best == nullptr || block->bytes < best->bytes)) best = block;
    }
    if (best != nullptr) return best;
  }
  return nullptr;
}

Arena::~Arena() {
  for (const Segment& segment : segments_) munmap(segment.base, segment.bytes);
}

Arena::Block* Arena::allocate(int64_t bytes, int64_t allowance) {
  Block* block = best_fit(bytes);
  if (block == nullptr) {
    if (bytes > allowance || (block = map_segment(bytes)) == nullptr) return nullptr;
  }
  const int64_t offset = block->data - block->segment->base;
  const auto first = block->segment->reserved.begin() + offset / kGranule;
  const auto last = block->segment->reserved.begin() + ceil_div(offset + bytes, kGranule);
  const int64_t growth = std::count(first, last, 0) * kGranule;
  if (growth > 0 && growth > allowance) return nullptr;

  Block* rest = block->bytes > bytes ? new_block() : nullptr;
  unlink(block);
  if (rest != nullptr) {
    *rest = {block->data + bytes, block->bytes - bytes, this, block->segment, block, block->after};
    if (block->after != nullptr) block->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    link(rest);
  }
  if (growth > 0) std::fill(first, last, 1);
  reserved_bytes_ += growth;
  return block;
}

void Arena::free(Block* block) noexcept {
  if (block->after != nullptr && block->after->is_free) {
    unlink(block->after);
    absorb_next(block);
  }
  if (block->before != nullptr && block->before->is_free) {
    block = block->before;
    unlink(block);
    absorb_next(block);
  }
  link(block);
}

void Arena::set_reserved(const Block& block, Pages pages, bool is_reserved) noexcept {
  Segment& segment = *block.segment;
  const int64_t first = ceil_div(pages.begin - segment.base, kGranule);
  for (int64_t granule = first; granule < (pages.end() - segment.base) / kGranule; ++granule) {
    reserved_bytes_ += (is_reserved - std::exchange(segment.reserved[granule], is_reserved)) * kGranule;
  }
}

void Arena::release_idle() noexcept {
  unmap_idle_segments();
  for (int bin = bin_of(kGranule); bin < kBins; ++bin) {
    for (const Block* block = bins_[bin]; block != nullptr; block = block->next_free) {
      Segment& segment = *block->segment;
      const int64_t first = ceil_div(block->data - segment.base, kGranule);
      const int64_t last = (block->data + block->bytes - segment.base) / kGranule;
      if (first >= last) continue;
      // The whole range goes, because a huge page may have brought in more than was counted.
      discard({segment.base + first * kGranule, (last - first) * kGranule});
      reserved_bytes_ -= std::count(segment.reserved.begin() + first, segment.reserved.begin() + last, 1) * kGranule;
      std::fill(segment.reserved.begin() + first, segment.reserved.begin() + last, 0);
    }
  }
}

Arena::Block* Arena::map_segment(int64_t bytes) {
  // An idle segment has just proved too small. Keeping it would let memory grow as shapes do.
  unmap_idle_segments();
  for (const int64_t wanted : {std::max(bytes, segment_bytes_), bytes}) {
    const int64_t size = round_up(wanted, kHugePage);
    std::list<Segment> added = {{nullptr, size, std::vector<uint8_t>(size / kGranule)}};
    Segment& segment = added.back();
    Block* block = new_block();
    if ((segment.base = map_aligned(size)) == nullptr) {
      recycle(block);
      continue;
    }
    if (huge_pages_) ask_for_huge_pages({segment.base, size});
    segments_.splice(segments_.end(), added);
    *block = {segment.base, size, this, &segment};
    link(block);
    return block;
  }
  return nullptr;
}

void Arena::unmap_idle_segments() noexcept {
  for (int bin = bin_of(kHugePage); bin < kBins; ++bin) {
    for (Block *block = bins_[bin], *next = nullptr; block != nullptr; block = next) {
      next = block->next_free;
      if (block->before != nullptr || block->after != nullptr) continue;
      const Segment* segment = block->segment;
      reserved_bytes_ -= std::count(segment->reserved.begin(), segment->reserved.end(), 1) * kGranule;
      munmap(segment->base, segment->bytes);
      unlink(block);
      recycle(block);
      segments_.remove_if([&](const Segment& other) { return &other == segment; });
    }
  }
}

void Arena::link(Block* block) noexcept {
  const int bin = bin_of(block->bytes);
  block->is_free = true;
  block->previous_free = nullptr;
  block->next_free = std::exchange(bins_[bin], block);
  if (block->next_free != nullptr) block->next_free->previous_free = block;
  occupied_[bin / 64] |= uint64_t{1} << (bin % 64);
}

void Arena::unlink(Block* block) noexcept {
  const int bin = bin_of(block->bytes);
  block->is_free = false;
  (block->previous_free != nullptr ? block->previous_free->next_free : bins_[bin]) = block->next_free;
  if (block->next_free != nullptr) block->next_free->previous_free = block->previous_free;
  if (bins_[bin] == nullptr) occupied_[bin / 64] &= ~(uint64_t{1} << (bin % 64));
}

void Arena::absorb_next(Block* block) noexcept {
  Block* next = block->after;
  block->bytes += next->bytes;
  block->after = next->after;
  if (block->after != nullptr) block->after->before = block;
  recycle(next);
}

Arena::Block* Arena::new_block() {
  return spare_ != nullptr ? std::exchange(spare_, spare_->next_free) : &blocks_.emplace_back();
}

void Arena::recycle(Block* block) noexcept { block->next_free = std::exchange(spare_, block); }

}  // namespace sorus::memory
