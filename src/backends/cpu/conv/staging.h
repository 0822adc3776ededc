// The tiled kernels work on one box of positions at a time. They first copy what the box reads of the source into
// zero-padded planes that fit the L2 cache, laid out so that a tap is a fixed offset from a position's flat index:
//
//   flat index = row * row_pitch + image * pitch + column
//
// Vectors can then run along the flat index, across the ends of rows and images; the few lanes between rows are thrown
// away. Strides are undone by the copy, which makes a plane for each remainder. So is the source's layout.
#pragma once

#include <vector>

#include "backends/cpu/conv/correlation.h"
#include "backends/cpu/conv/loops.h"

namespace sorus::cpu::conv {

/// How the taps of one axis are served: each copy of the source starts at an offset and advances by the source's step.
/// Taps that share a copy need `reach` more elements of it. A copy for each tap costs more copying, but wastes no lane.
struct Copies {
  std::vector<int64_t> starts;
  int64_t reach = 0;
};

/// What a kernel does with a box, for choosing its shape. Times are in vector multiply-adds.
struct BoxWork {
  int64_t channels;  ///< Staged together.
  int64_t max_positions;
  double per_vector;
  double per_box;
  /// The time of one position after the last whole vector, as a share of a vector's.
  double leftover_share = 1;
  int64_t tasks_per_box;
  /// Vectors end with each row, and images lie side by side only if they are narrower than one.
  bool by_rows = false;
};

class Staging {
 public:
  Staging(const Correlation& correlation, const BoxWork& work);

  int64_t boxes() const { return image_boxes_ * row_boxes_ * column_boxes_; }
  /// Box 0 is as large as any.
  Box box(int64_t index) const;

  int64_t pitch() const { return shape_.pitch; }
  int64_t row_pitch() const { return shape_.images * shape_.pitch; }
  /// One more than the flat index of the last position.
  int64_t flat_size(const Box& box) const {
    return (box.rows.size() - 1) * row_pitch() + (box.images.size() - 1) * pitch() + box.columns.size();
  }
  int64_t channel_size() const { return channel_size_; }
  /// The floats that all planes take.
  int64_t size() const { return channels_ * channel_size_; }
  /// Where, among a channel's planes, position 0 finds what two taps read.
  int64_t offset(Tap row, Tap column) const;

  /// The part of the source that a box reads, or an empty one if it skips most of that.
  Box source_of(const Box& box) const;

  /// Copies a range of the source's channels. `held` is the box that `planes` held before, or an empty one.
  void stage(const float* source, Range channels, const Box& box, Box& held, float* planes) const;

 private:
  struct BoxShape {
    int64_t images, rows, columns, pitch;
  };

  void consider(const Copies& rows, const Copies& columns, const BoxWork& work, double& least_time);
  double time_of(const BoxShape& shape, const Copies& rows, const Copies& columns, const BoxWork& work) const;

  Axis rows_, columns_;
  ImageStrides source_;
  int64_t batch_, channels_;
  int64_t lanes_ = arithmetic_loops().lanes;
  CopyBlock copy_ = copy_block_loop();

  Copies row_copies_, column_copies_;
  BoxShape shape_ = {};
  int64_t image_boxes_, row_boxes_, column_boxes_;
  int64_t plane_size_, channel_size_;
};

/// How many groups to stage together: enough channels to transpose by vectors, or enough work to be worth a task.
int64_t groups_to_stage(const Correlation& correlation);

/// Hands out aligned parts of a workspace, as offsets in floats.
class Parts {
 public:
  int64_t take(int64_t floats) { return std::exchange(size_, size_ + round_up(floats, 16)); }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

}  // namespace sorus::cpu::conv
