#include "tables/row_log.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "core/layout.h"
#include "runtime/parallel.h"

namespace sorus::tables {

RowLog::RowLog(memory::SwapSpace& space, int64_t row_bytes, int64_t segment_bytes, int64_t buffers)
    : space_(space),
      row_bytes_(row_bytes),
      rows_(std::max<int64_t>(segment_bytes / (row_bytes + int64_t{sizeof(Id)}), 1)),
      buffers_(buffers) {
  buffers_[0].segment = open_;
}

RowLog::Position RowLog::append(Id id, const float* row) {
  if (filled_ == rows_) close_open_segment();
  std::vector<char>& bytes = buffers_[0].bytes;
  bytes.resize(segment_bytes());
  std::memcpy(&bytes[filled_ * row_bytes_], row, row_bytes_);
  std::memcpy(&bytes[rows_ * row_bytes_ + filled_ * sizeof(Id)], &id, sizeof(Id));
  ++segments_[open_].live;
  ++live_;
  return static_cast<Position>(open_ * rows_ + filled_++);
}

const RowLog::Buffer* RowLog::buffer_of(uint32_t number) const {
  const auto found = std::ranges::find(buffers_, number, &Buffer::segment);
  return found == buffers_.end() ? nullptr : &*found;
}

void RowLog::close_open_segment() {
  if (segments_[open_].live == 0) return void(filled_ = 0);
  if (unused_.empty()) {
    SORUS_CHECK_AS(OutOfMemoryError, (std::ssize(segments_) + 1) * rows_ < kNowhere,
                   "HashEmbedding: the file has as many rows as it can number");
    unused_.reserve(2 * segments_.size());  // so that `release` cannot fail
    segments_.emplace_back();
    unused_.push_back(static_cast<uint32_t>(segments_.size() - 1));
  }
  if (Segment& segment = segments_[open_]; !segment.extent) {
    segment.extent = space_.reserve(segment_bytes());
    ++extents_;
  }
  if (buffer_of(kNoSegment) == nullptr) write_full_segments();
  std::swap(buffers_[0], *std::ranges::find(buffers_, kNoSegment, &Buffer::segment));
  buffers_[0].segment = open_ = unused_.back();
  unused_.pop_back();
  ++segments_[open_].generation;
  filled_ = 0;
}

void RowLog::write_full_segments() {
  for (Buffer& buffer : buffers_) {
    if (!is_full(buffer)) continue;
    const memory::Extent& extent = *segments_[buffer.segment].extent;
    extent.file->write(extent.offset, buffer.bytes.data(), segment_bytes());
    buffer.segment = kNoSegment;
  }
}

void RowLog::release(Position position) {
  const auto number = static_cast<uint32_t>(position / rows_);
  --live_;
  if (--segments_[number].live > 0 || number == open_) return;
  unused_.push_back(number);
  for (Buffer& buffer : buffers_) {
    if (buffer.segment == number) buffer.segment = kNoSegment;
  }
}

void RowLog::request(Id id, Position position, float* target, std::vector<Read>& reads) const {
  const auto number = static_cast<uint32_t>(position / rows_);
  const int64_t offset = position % rows_ * row_bytes_;
  if (const Buffer* buffer = buffer_of(number)) return void(std::memcpy(target, &buffer->bytes[offset], row_bytes_));
  const Segment& segment = segments_[number];
  reads.push_back(
      {segment.extent->file.get(), segment.extent->offset + offset, target, id, position, segment.generation});
}

/// The disk gets all the requests before the first is waited for.
void RowLog::read(std::span<Read> reads, int64_t row_bytes) {
  for (Read& each : reads) each.is_done = each.file->read_if_cached(each.offset, each.target, row_bytes);
  for (Read& each : reads) {
    if (!each.is_done) each.file->read(each.offset, each.target, row_bytes);
    each.is_done = true;
  }
}

void RowLog::transfer(std::span<Read> reads, bool waits) {
  constexpr int64_t kReadsInTask = 128;
  const int64_t writers = std::ranges::any_of(buffers_, [&](const Buffer& each) { return is_full(each); }) ? 1 : 0;
  parallel_tasks(writers + ceil_div(std::ssize(reads), kReadsInTask), INT32_MAX, [&](int64_t task, int) {
    if (task < writers) {
      try {
        write_full_segments();
      } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): left for `append`
      }
      return;
    }
    const int64_t first = (task - writers) * kReadsInTask;
    const std::span<Read> some = reads.subspan(first, std::min(kReadsInTask, std::ssize(reads) - first));
    if (waits) return read(some, row_bytes_);
    for (Read& each : some) {
      each.is_done = each.file->read_if_cached(each.offset, each.target, row_bytes_);
      if (!each.is_done) break;  // even to ask a busy disk takes long
    }
  });
}

void RowLog::visit_segment(uint32_t number, Visitor visit) const {
  const Buffer* const buffer = buffer_of(number);
  std::vector<char> bytes = buffer ? buffer->bytes : std::vector<char>(segment_bytes());
  if (const auto& extent = segments_[number].extent; !buffer)
    extent->file->read(extent->offset, bytes.data(), segment_bytes());
  for (int64_t row = 0, count = number == open_ ? filled_ : rows_; row < count; ++row) {
    Id id = kNoId;
    std::memcpy(&id, &bytes[rows_ * row_bytes_ + row * sizeof(Id)], sizeof(Id));
    visit(id, static_cast<Position>(number * rows_ + row), reinterpret_cast<const float*>(&bytes[row * row_bytes_]));
    if (segments_[number].live == 0) return;  // it may be open again by the next row
  }
}

void RowLog::clean(Visitor vacate) {
  while ((std::ssize(segments_) - std::ssize(unused_) - 2) * rows_ > 2 * live_) {
    next_to_clean_ = (next_to_clean_ + 1) % segments_.size();
    const int64_t live = segments_[next_to_clean_].live;
    if (next_to_clean_ != open_ && live > 0 && 2 * live <= rows_) visit_segment(next_to_clean_, vacate);
  }
}

void RowLog::visit_all(Visitor visit) const {
  for (uint32_t number = 0; number < segments_.size(); ++number) {
    if (segments_[number].live > 0) visit_segment(number, visit);
  }
}

}  // namespace sorus::tables
