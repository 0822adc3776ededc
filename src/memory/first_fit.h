// The planner's heuristic: blocks are taken in some order, and each goes to the lowest offset that is free.
#pragma once

#include <optional>

#include "memory/packing.h"

namespace sorus::memory {

/// Each call of `next` tries another order: first a few fixed ones, then variations of the best so far.
class FirstFit {
 public:
  static constexpr int kFixedOrders = 6;

  /// The packing and the meter must outlive it.
  FirstFit(const Packing& packing, WorkMeter& meter);

  /// An offset for each block, or nothing if the meter reaches `deadline` first. A variation moves forward the blocks
  /// that ended above `target`.
  std::optional<std::vector<int64_t>> next(int64_t target, int64_t deadline);

 private:
  /// Addresses that are taken during `span`.
  struct Range {
    int64_t begin;
    int64_t end;
    Span span;
  };
  /// Sorted by `begin`.
  using Ranges = std::vector<Range>;

  /// A run of sections. Merged ranges keep the lists short however many buffers are live, so that placing a buffer
  /// costs about the square root of their number.
  struct Chunk {
    Span span;
    Ranges touching;  ///< Merged: of the pieces that are live in some of its sections.
    Ranges covering;  ///< Merged: of those that are live in all.
    Ranges partial;   ///< One for each of the others.
  };

  /// The ranges of one list that a piece has yet to get past.
  struct Cursor {
    const Range* next;
    const Range* end;
    Piece piece;
  };

  void cut_chunks();
  std::vector<int32_t> fixed_order(int index) const;
  std::vector<int32_t> varied_order(int64_t target);
  int64_t lowest_free_offset(const Block& block);
  void occupy(const Piece& piece, int64_t offset);
  void merge(Ranges& ranges, Range range);

  const Packing& packing_;
  WorkMeter& meter_;
  std::vector<Chunk> chunks_;
  std::vector<int32_t> chunk_of_;  ///< For each section.
  std::vector<Cursor> cursors_;

  int64_t rounds_ = 0;
  Jitter jitter_;
  // What the variations start from.
  std::vector<int32_t> best_order_;
  std::vector<int64_t> best_offsets_;
  int64_t best_height_ = INT64_MAX;
};

}  // namespace sorus::memory
