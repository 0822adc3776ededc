#pragma once

#include "backends/cpu/conv/correlation.h"

namespace sorus::cpu::conv {

/// Prefetches parts of images bit by bit during a product, which leaves the memory system idle. The copies before and
/// after a product touch many short runs, and would otherwise wait for each.
class Lookahead {
 public:
  /// `work` is the number of multiply-adds over which to spread the prefetches.
  explicit Lookahead(int64_t work) : work_(static_cast<double>(std::max<int64_t>(work, 1))) {}

  /// At most two parts may be added.
  void add(const float* images, const ImageStrides& strides, Range channels, const Box& box);
  /// Reports multiply-adds that are about to be done.
  void advance(int64_t work);

 private:
  struct Dimension {
    int64_t count, stride, index = 0;
  };
  /// Runs of `length` contiguous floats.
  struct Part {
    const float* run;
    int64_t length;
    Dimension outer[3];
  };

  double work_;
  double lines_per_work_ = 0, owed_ = 0;
  Part parts_[2];
  int count_ = 0, current_ = 0;
  int64_t position_ = 0;  ///< In the current run.
};

}  // namespace sorus::cpu::conv
