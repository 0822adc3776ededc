#include "tables/row_store.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "core/layout.h"
#include "core/prefetch.h"
#include "runtime/parallel.h"

namespace sorus::tables {
namespace {

/// A row that is looked up again earns a pass of the hand, so that ids which come once do not displace frequent ones.
constexpr uint64_t kMostCredit = 3;
constexpr int64_t kSmallestSegment = 32 << 10;
constexpr int64_t kLargestSegment = 1 << 20;
constexpr int64_t kMostBuffers = 16;
constexpr int64_t kValuesInTask = 16384;
constexpr int64_t kIdsInTask = 4096;
constexpr size_t kIdsAhead = 12;

int64_t segment_bytes_for(std::optional<int64_t> frames, int64_t row_bytes) {
  return std::clamp(std::min(frames.value_or(0), kLargestSegment) * row_bytes / 4, kSmallestSegment, kLargestSegment);
}

/// Beyond the two that a log needs, they take a sixteenth of the cache's size at most.
int64_t buffers_for(std::optional<int64_t> frames, int64_t row_bytes) {
  return std::clamp<int64_t>(frames.value_or(0) / 16 / ceil_div(kLargestSegment, row_bytes), 2, kMostBuffers);
}

/// The ids at the places that `wants` picks, each once. Several threads call it at once.
std::vector<Id> pick_distinct(std::span<const Id> ids, const auto& wants) {
  std::vector<Id> picked;
  std::mutex mutex;
  parallel_for(std::ssize(ids), kIdsInTask, [&](int64_t begin, int64_t end) {
    std::vector<Id> some;
    for (int64_t i = begin; i < end; ++i) {
      if (ids[i] != kNoId && wants(i)) some.push_back(ids[i]);
    }
    const std::lock_guard lock(mutex);
    picked.insert(picked.end(), some.begin(), some.end());
  });
  std::ranges::sort(picked);
  picked.erase(std::unique(picked.begin(), picked.end()), picked.end());
  return picked;
}

}  // namespace

RowStore::RowStore(KeyIndex& index, int64_t width, std::optional<int64_t> most_frames, memory::SwapSpace& space,
                   Maker make)
    : index_(index),
      width_(width),
      most_frames_(std::min(most_frames.value_or(INT64_MAX), INT64_MAX / 2)),
      make_(std::move(make)),
      log_(space, row_bytes(), segment_bytes_for(most_frames, row_bytes()), buffers_for(most_frames, row_bytes())) {}

std::vector<Id> RowStore::keep_resident(std::span<const Id> ids, Use use) {
  ++turn_;
  return pick_distinct(ids, [&](size_t i) {
    const Entry& entry = index_[ids[i]];
    if (!is_limited() || entry.status != Status::InMemory) return entry.status != Status::InMemory;
    if (const Id later = ids[std::min(i + kIdsAhead, ids.size() - 1)];
        later != kNoId && index_[later].status == Status::InMemory) {
      __builtin_prefetch(&frames_[index_[later].place]);
    }
    // Threads that meet at a frame store the same.
    const std::atomic_ref shared(frames_[entry.place].usage);
    if (const Usage usage = shared.load(std::memory_order_relaxed); usage.turn != turn_) {
      const uint64_t credit = std::min(usage.credit + uint64_t{use == Use::Lookup}, kMostCredit);
      shared.store({turn_, credit}, std::memory_order_relaxed);
    }
    return false;
  });
}

void RowStore::forget_copy(Frame& frame) {
  if (frame.copy != RowLog::kNowhere) log_.release(std::exchange(frame.copy, RowLog::kNowhere));
}

void RowStore::evict_one() {
  while (true) {
    hand_ = hand_ + 1 < frames_.size() ? hand_ + 1 : 0;
    Frame& frame = frames_[hand_];
    if (const size_t later = std::min(hand_ + kIdsAhead, frames_.size() - 1);
        frames_[later].owner != kNoId && frames_[later].usage.credit == 0) {
      __builtin_prefetch(&index_[frames_[later].owner]);
      prefetch_row(this->frame(static_cast<int64_t>(later)), row_bytes());
    }
    if (frame.owner == kNoId || frame.usage.turn == turn_) continue;
    if (frame.usage.credit > 0) {
      --frame.usage.credit;
      continue;
    }
    if (frame.copy == RowLog::kNowhere) {
      frame.copy = log_.append(frame.owner, this->frame(static_cast<int64_t>(hand_)));
      ++traffic.writes;
    }
    free_frames_.push_back(static_cast<uint32_t>(hand_));
    Entry& entry = index_[frame.owner];
    entry.status = Status::OnDisk;
    entry.place = frame.copy;
    frame = {};
    return;
  }
}

void RowStore::clean_log() {
  log_.clean([&](Id id, RowLog::Position position, const float* row) {
    Entry& entry = index_[id];
    if (entry.status == Status::InMemory && frames_[entry.place].copy == position) forget_copy(frames_[entry.place]);
    if (entry.status != Status::OnDisk || entry.place != position) return;
    entry.place = log_.append(id, row);
    log_.release(position);
    ++traffic.writes;
  });
}

std::span<const uint32_t> RowStore::free_frames(size_t count) {
  const int64_t added =
      std::clamp<int64_t>(static_cast<int64_t>(count) - std::ssize(free_frames_), 0, most_frames_ - frame_count_);
  memory_.reserve(checked_mul("HashEmbedding", frame_count_ + added, row_bytes()));
  if (is_limited()) frames_.resize(frame_count_ + added);
  for (int64_t i = 0; i < added; ++i, ++frame_count_) free_frames_.push_back(static_cast<uint32_t>(frame_count_));
  if (free_frames_.size() < count) clean_log();
  while (free_frames_.size() < count) evict_one();
  return std::span(free_frames_).last(count);
}

/// Gives the row the last free frame, which has its values.
void RowStore::settle(Id id) {
  Entry& entry = index_[id];
  const uint32_t number = free_frames_.back();
  free_frames_.pop_back();
  if (is_limited()) frames_[number] = {id, entry.status == Status::OnDisk ? entry.place : RowLog::kNowhere, {turn_}};
  entry.status = Status::InMemory;
  entry.place = number;
}

void RowStore::bring(std::span<const Id> ids, Use use) {
  const std::vector<Id> missing = keep_resident(ids, use);
  const std::span<const uint32_t> frames = free_frames(missing.size());
  if (use != Use::Replace) {
    std::vector<RowLog::Read> reads;
    int64_t from_disk = 0;
    for (size_t i = 0; i < missing.size(); ++i) {
      if (index_[missing[i]].status != Status::OnDisk) continue;
      log_.request(missing[i], index_[missing[i]].place, frame(frames[i]), reads);
      ++from_disk;
    }
    if (!reads.empty()) log_.transfer(reads, true);
    parallel_for(from_disk < std::ssize(missing) ? std::ssize(missing) : 0, ceil_div(kValuesInTask / 4, width_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     if (index_[missing[i]].status == Status::Unmade) make_(index_[missing[i]].key, frame(frames[i]));
                   }
                 });
    traffic.reads += from_disk;
    traffic.waits += from_disk;
  }
  std::for_each(missing.rbegin(), missing.rend(), [&](Id id) { settle(id); });
  if (use == Use::Lookup) traffic.lookups += std::ssize(ids) - std::ranges::count(ids, kNoId);
  for (const Id id : use != Use::Lookup && is_limited() ? ids : std::span<const Id>()) {
    if (id != kNoId) forget_copy(frames_[index_[id].place]);
  }
}

void RowStore::drop(Id id) {
  Entry& entry = index_[id];
  if (entry.status == Status::OnDisk) log_.release(entry.place);
  if (entry.status == Status::InMemory) {
    free_frames_.push_back(entry.place);
    if (is_limited()) {
      forget_copy(frames_[entry.place]);
      frames_[entry.place] = {};
    }
  }
  entry.status = Status::Unmade;
}

void RowStore::copy(std::span<const Id> ids, int64_t count, float* target, int64_t stride) const {
  const int64_t bytes = count * int64_t{sizeof(float)};
  parallel_for(std::ssize(ids), ceil_div(kValuesInTask, count + 16), [&](int64_t begin, int64_t end) {
    std::vector<RowLog::Read> reads;
    std::vector<std::pair<int64_t, std::vector<float>>> fetched;
    for (int64_t i = begin; i < end; ++i) {
      if (const Id later = ids[std::min(i + int64_t{kIdsAhead}, end - 1)];
          later != kNoId && index_[later].status == Status::InMemory) {
        prefetch_row(row(later), bytes);
      }
      if (ids[i] == kNoId) {
        std::memset(target + i * stride, 0, bytes);
      } else if (const Entry& entry = index_[ids[i]]; entry.status == Status::InMemory) {
        std::memcpy(target + i * stride, frame(entry.place), bytes);
      } else {
        float* const whole = fetched.emplace_back(i, width_).second.data();
        entry.status == Status::Unmade ? make_(entry.key, whole) : log_.request(ids[i], entry.place, whole, reads);
      }
    }
    RowLog::read(reads, row_bytes());
    for (const auto& [i, whole] : fetched) std::memcpy(target + i * stride, whole.data(), bytes);
  });
}

void RowStore::visit(FunctionRef<bool(const Entry&)> wants, FunctionRef<void(const Entry&, const float*)> see) const {
  std::vector<std::pair<int64_t, Id>> near;
  for (Id id = 0; id < index_.end(); ++id) {
    const Entry& entry = index_[id];
    if (entry.has_row() && entry.status != Status::OnDisk && wants(entry)) near.emplace_back(entry.key, id);
  }
  std::ranges::sort(near);
  std::vector<float> made(width_);
  for (const auto& [key, id] : near) {
    if (index_[id].status == Status::Unmade) make_(key, made.data());
    see(index_[id], index_[id].status == Status::Unmade ? made.data() : row(id));
  }
  log_.visit_all([&](Id id, RowLog::Position position, const float* row) {
    const Entry& entry = index_[id];
    if (entry.status == Status::OnDisk && entry.place == position && wants(entry)) see(entry, row);
  });
}

RowStore::Prefetch RowStore::begin_prefetch(std::span<const Id> ids) {
  std::vector<Id> wanted = pick_distinct(ids, [&](size_t i) { return index_[ids[i]].status == Status::OnDisk; });
  wanted.resize(std::min<size_t>(wanted.size(), most_frames_ / 2));  // the current batch needs frames too
  ++turn_;
  const std::span<const uint32_t> frames = free_frames(wanted.size());
  std::vector<RowLog::Read> reads;
  for (size_t i = 0; i < wanted.size(); ++i) log_.request(wanted[i], index_[wanted[i]].place, frame(frames[i]), reads);
  if (!reads.empty()) log_.transfer(reads, false);

  const size_t undone = std::ranges::count(reads, false, &RowLog::Read::is_done);
  Prefetch rest = {.rows = std::make_unique_for_overwrite<float[]>(undone * width_), .row_bytes = row_bytes()};
  std::vector<uint32_t> unfilled;
  // So that nothing fails while frames are on no list.
  rest.reads.reserve(undone);
  unfilled.reserve(undone);
  for (size_t i = wanted.size(); i-- > 0;) {
    const bool has_read = !reads.empty() && reads.back().id == wanted[i];
    if (has_read && !reads.back().is_done) {
      rest.reads.emplace_back(reads.back()).target = &rest.rows[unfilled.size() * width_];
      unfilled.push_back(free_frames_.back());
      free_frames_.pop_back();
    } else {
      settle(wanted[i]);
      ++traffic.reads;
    }
    if (has_read) reads.pop_back();
  }
  free_frames_.insert(free_frames_.end(), unfilled.begin(), unfilled.end());
  return rest;
}

void RowStore::finish(const Prefetch& prefetch, size_t begin, size_t end) {
  ++turn_;
  free_frames(end - begin);
  for (size_t i = begin; i < end; ++i) {
    const RowLog::Read& read = prefetch.reads[i];
    const Entry& entry = index_[read.id];
    if (entry.status != Status::OnDisk || entry.place != read.position || !log_.is_current(read)) continue;
    std::memcpy(frame(free_frames_.back()), read.target, row_bytes());
    settle(read.id);
    ++traffic.reads;
  }
}

int64_t RowStore::memory_bytes() const {
  return frame_count_ * row_bytes() + static_cast<int64_t>(frames_.size() * sizeof(Frame));
}

}  // namespace sorus::tables
