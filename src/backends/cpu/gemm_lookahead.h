#pragma once

#include <algorithm>
#include <cstdint>

namespace sorus::cpu {

/// Memory that is needed next. A product asks for it a few lines at a time as it goes, so that arithmetic hides the
/// wait.
class Lookahead {
 public:
  Lookahead() = default;
  /// `rows` runs of bytes, which are asked for as late as `turns` allow, so that they do not crowd the cache.
  Lookahead(const char* first, int64_t rows, int64_t row_bytes, int64_t row_stride, int64_t turns) {
    if (rows == 0 || row_bytes == 0 || turns == 0) return;
    const auto address = reinterpret_cast<uintptr_t>(first);
    const int64_t row_lines = (address % kLine + row_bytes + kLine - 1) / kLine;
    const int64_t lines = std::min(row_lines, std::max(kLeastLines, (rows * row_lines + turns - 1) / turns));
    wait_ = turns - rows * ((row_lines + lines - 1) / lines);
    next_ = address / kLine * kLine;
    row_end_ = next_ + row_lines * kLine;
    turn_bytes_ = lines * kLine;
    gap_ = row_stride - row_lines * kLine;
    row_stride_ = row_stride;
    rows_ = rows;
  }

  bool is_idle_for(int64_t turns) const { return wait_ > turns; }
  void skip(int64_t turns) { wait_ -= turns; }

  void take_turn() {
    if (--wait_ > 0) return;
    const uintptr_t end = std::min(next_ + turn_bytes_, row_end_);
    for (uintptr_t line = next_; line < end; line += kLine) __builtin_prefetch(reinterpret_cast<void*>(line), 0, 2);
    next_ = end;
    if (end < row_end_) return;
    next_ += gap_;
    row_end_ += row_stride_;
    if (--rows_ == 0) wait_ = INT64_MAX;
  }

 private:
  static constexpr int64_t kLine = 64;
  /// A turn costs some instructions however little it asks for.
  static constexpr int64_t kLeastLines = 4;

  int64_t wait_ = INT64_MAX;
  // Integers, because an address may lie outside the array.
  uintptr_t next_ = 0;
  uintptr_t row_end_ = 0;
  int64_t turn_bytes_ = 0;
  int64_t gap_ = 0;
  int64_t row_stride_ = 0;
  int64_t rows_ = 0;
};

struct Upcoming {
  /// The next band of an `a` that is packed, or else what the epilogue of this band will touch.
  Lookahead band;
  /// The next block of `b`.
  Lookahead b;

  /// Takes all these turns at once, if none of them would ask for anything.
  bool skip(int64_t turns) {
    if (!band.is_idle_for(turns) || !b.is_idle_for(turns)) return false;
    band.skip(turns);
    b.skip(turns);
    return true;
  }
  void take_turn() {
    band.take_turn();
    b.take_turn();
  }
};

}  // namespace sorus::cpu
