// Where a table's rows are: in frames of memory and, if there is a limit on those, in a log on the disk.
#pragma once

#include <functional>
#include <optional>

#include "tables/row_log.h"

namespace sorus::tables {

/// Counts of rows.
struct Traffic {
  int64_t lookups = 0;
  int64_t reads = 0;
  int64_t waits = 0;
  int64_t writes = 0;
};

/// Lists of ids may repeat one, and `kNoId` in them is passed over. After an error every row still has its values.
class RowStore {
 public:
  /// Writes the first values of a key's row. Several threads call it at once.
  using Maker = std::function<void(int64_t key, float* row)>;
  enum class Use : uint8_t { Lookup, Update, Replace };

  /// Rows on their way in from the disk. `read` needs no access to the store.
  struct Prefetch {
    void read() { RowLog::read(reads, row_bytes); }

    std::vector<RowLog::Read> reads;
    std::unique_ptr<float[]> rows;
    int64_t row_bytes;
  };

  RowStore(KeyIndex& index, int64_t width, std::optional<int64_t> most_frames, memory::SwapSpace& space, Maker make);

  /// The longest list that `bring` takes.
  int64_t most_at_once() const { return most_frames_; }
  /// Gives each row a frame, until the next call. For `Replace`, the caller must then write all of them.
  void bring(std::span<const Id> ids, Use use);
  float* row(Id id) const { return frame(index_[id].place); }
  float* frame(int64_t number) const { return memory_.data<float>() + number * width_; }
  int64_t frame_count() const { return frame_count_; }
  /// Leaves the row unmade.
  void drop(Id id);

  /// Copies the first `count` values of each row, or zeros, and moves none.
  void copy(std::span<const Id> ids, int64_t count, float* target, int64_t stride) const;
  /// Those in memory come by their keys, and then the others as they lie in the file.
  void visit(FunctionRef<bool(const Entry&)> wants, FunctionRef<void(const Entry&, const float* row)> see) const;

  /// Rows that the system has cached cost work but no wait, so all threads fetch them now. It returns the others.
  Prefetch begin_prefetch(std::span<const Id> ids);
  /// Takes those of some of its rows that are still where they were.
  void finish(const Prefetch& prefetch, size_t begin, size_t end);

  int64_t memory_bytes() const;
  int64_t disk_bytes() const { return log_.disk_bytes(); }

  Traffic traffic;

 private:
  struct alignas(8) Usage {
    /// The last call that needed it.
    uint64_t turn : 62 = 0;
    /// How often the clock's hand will pass it over.
    uint64_t credit : 2 = 0;
  };

  /// Only a limited store has these.
  struct Frame {
    Id owner = kNoId;
    /// Where the log has the same values, if it does.
    RowLog::Position copy = RowLog::kNowhere;
    Usage usage = {};
  };

  bool is_limited() const { return most_frames_ <= kMostKeys; }
  int64_t row_bytes() const { return width_ * int64_t{sizeof(float)}; }
  /// Holds on to the rows that have frames, and returns the others, each once.
  std::vector<Id> keep_resident(std::span<const Id> ids, Use use);
  /// Afterwards the last `count` of `free_frames_` can be filled.
  std::span<const uint32_t> free_frames(size_t count);
  void evict_one();
  void settle(Id id);
  void forget_copy(Frame& frame);
  void clean_log();

  KeyIndex& index_;
  const int64_t width_;
  const int64_t most_frames_;
  const Maker make_;
  memory::GrowingPages memory_;
  int64_t frame_count_ = 0;
  std::vector<Frame> frames_;
  std::vector<uint32_t> free_frames_;
  RowLog log_;
  uint64_t turn_ = 0;
  size_t hand_ = 0;
};

}  // namespace sorus::tables
