// The form in which the planner's heuristics and searches see a problem.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/host.h"
#include "sorus/memory.h"

namespace sorus::memory {

/// The sections from `first` up to, but not including, `last`. A section is a moment at which the live buffers are no
/// subset of those at any other, so two buffers conflict exactly when they share one.
struct Span {
  int32_t first = 0;
  int32_t last = 0;

  int32_t length() const { return last - first; }
  bool covers(int32_t section) const { return first <= section && section < last; }
  bool contains(Span other) const { return first <= other.first && other.last <= last; }
  bool overlaps(Span other) const { return first < other.last && other.first < last; }
  Span hull(Span other) const { return {std::min(first, other.first), std::max(last, other.last)}; }
  bool operator==(const Span&) const = default;
};

/// A buffer with a size and a lifetime, neither of them empty, at a fixed distance above the start of its block.
struct Piece {
  Span span;
  int64_t size;
  int64_t shift;
};

/// What gets an offset: one buffer, or a group of adjacent ones.
struct Block {
  Span span;  ///< The hull of its pieces' spans.
  int64_t size;
  int32_t first_piece;
  int32_t num_pieces;
};

struct Packing {
  std::vector<Block> blocks;
  std::vector<Piece> pieces;
  int32_t num_sections = 0;

  ListView<Piece> pieces_of(const Block& block) const {
    return {&pieces[block.first_piece], static_cast<size_t>(block.num_pieces)};
  }
  /// Whether every block fills its span and size.
  bool is_plain() const;
  /// The bytes live in each section.
  std::vector<int64_t> loads() const;
  /// For each block, the highest load in its span.
  std::vector<int64_t> peak_loads() const;
  int64_t height(const std::vector<int64_t>& offsets) const;
};

/// Builds a packing from blocks whose lifetimes are on any time axis.
class PackingBuilder {
 public:
  /// Returns its index.
  int32_t start_block(int64_t size);
  /// Adds a piece to the last block. Each block needs one at least.
  void add_piece(const Interval& buffer, int64_t shift);
  Packing finish() &&;

 private:
  Packing packing_;
  std::vector<std::pair<int64_t, int32_t>> starts_, ends_;
};

/// Counts work in steps of about a nanosecond, so that limits do not depend on the machine or its load.
class WorkMeter {
 public:
  void spend(int64_t steps) {
    spent_ += steps;
    if (spent_ < next_poll_) return;
    next_poll_ = spent_ + kPollSteps;
    check_interrupt();
  }
  int64_t spent() const { return spent_; }

 private:
  static constexpr int64_t kPollSteps = 50'000'000;
  int64_t spent_ = 0;
  int64_t next_poll_ = kPollSteps;
};

/// A fixed sequence of pseudo-random numbers, the same on every platform.
class Jitter {
 public:
  /// In [0, 1).
  double next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<double>(state_ >> 11) * 0x1p-53;
  }

 private:
  uint64_t state_ = 1;
};

enum class Outcome { kFits, kCannotFit, kUndecided };

}  // namespace sorus::memory
