// Rows on the disk. They are only ever appended, a segment at a time, since writing single rows in place would cost a
// system call and a whole block for each. A segment's room is used again once all its rows are released.
#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "memory/swap_file.h"
#include "tables/key_index.h"

namespace sorus::tables {

class RowLog {
 public:
  using Position = uint32_t;
  static constexpr Position kNowhere = UINT32_MAX;

  /// A row to be read from the file. Any thread may do that, and the bytes are right if it `is_current` afterwards.
  struct Read {
    const memory::BackingFile* file;
    int64_t offset;
    float* target;
    Id id;
    Position position;
    uint32_t generation;
    bool is_done = false;
  };

  /// Up to `buffers` segments, of which one is being filled, wait in memory to be written.
  RowLog(memory::SwapSpace& space, int64_t row_bytes, int64_t segment_bytes, int64_t buffers);

  /// If it throws, nothing has changed.
  Position append(Id id, const float* row);
  void release(Position position);

  /// Copies the row at once if it has not been written yet, and otherwise adds it to `reads`.
  void request(Id id, Position position, float* target, std::vector<Read>& reads) const;
  static void read(std::span<Read> reads, int64_t row_bytes);
  /// Reads on all threads, while one of them writes the full segments. Unless it `waits`, it may leave any read undone,
  /// and leaves those that need the disk. A write that fails is left for `append` to repeat and report.
  void transfer(std::span<Read> reads, bool waits);
  bool is_current(const Read& read) const { return segments_[read.position / rows_].generation == read.generation; }

  /// Gets the rows of a segment, and the released ones too.
  using Visitor = FunctionRef<void(Id id, Position position, const float* row)>;
  /// While over half of the file is released, visits segments that are. `vacate` must release each row that is not.
  void clean(Visitor vacate);
  void visit_all(Visitor visit) const;

  int64_t disk_bytes() const { return extents_ * segment_bytes(); }

 private:
  struct Segment {
    std::shared_ptr<const memory::Extent> extent;
    int64_t live = 0;
    uint32_t generation = 0;
  };

  struct Buffer {
    uint32_t segment = kNoSegment;
    std::vector<char> bytes;
  };
  static constexpr uint32_t kNoSegment = UINT32_MAX;

  /// The rows come first, and then their ids.
  int64_t segment_bytes() const { return rows_ * (row_bytes_ + int64_t{sizeof(Id)}); }
  void visit_segment(uint32_t number, Visitor visit) const;
  bool is_full(const Buffer& buffer) const { return buffer.segment != kNoSegment && buffer.segment != open_; }
  /// Null if the segment has been written.
  const Buffer* buffer_of(uint32_t number) const;
  void close_open_segment();
  void write_full_segments();

  memory::SwapSpace& space_;
  const int64_t row_bytes_;
  const int64_t rows_;
  std::vector<Segment> segments_{1};
  std::vector<uint32_t> unused_;
  /// The segment that is being filled, in the first buffer.
  uint32_t open_ = 0;
  int64_t filled_ = 0;
  std::vector<Buffer> buffers_;
  int64_t live_ = 0;
  int64_t extents_ = 0;
  uint32_t next_to_clean_ = 0;
};

}  // namespace sorus::tables
