#pragma once

#include <algorithm>

#include "backends/cpu/convert.h"
#include "core/layout.h"
#include "runtime/kernel.h"
#include "runtime/parallel.h"

namespace sorus::cpu {

/// Shares out the rows of contiguous matrices, and shows each as float32: where it lies, or for a narrow dtype as a
/// copy at the start of the workspace.
class FloatRows {
 public:
  class Row {
   public:
    /// Two rows can be read at once, through `slot` 0 and 1.
    const float* read(const void* matrix, int slot = 0) const {
      const char* source = static_cast<const char*>(matrix) + offset();
      if (!rows_.narrow_) return reinterpret_cast<const float*>(source);
      rows_.load_(source, 1, copies_ + slot * rows_.length_, 1, rows_.length_);
      return copies_ + slot * rows_.length_;
    }
    /// Calls `fill(float*)` for the row's new values. It may be given the memory of slot 0.
    template <class Fill>
    void write(void* matrix, const Fill& fill) const {
      char* target = static_cast<char*>(matrix) + offset();
      fill(rows_.narrow_ ? copies_ : reinterpret_cast<float*>(target));
      if (rows_.narrow_) rows_.store_(copies_, 1, target, 1, rows_.length_);
    }

    int64_t index;
    int64_t task;  ///< A task's rows come in order, on one thread. The tasks do not depend on the thread count.

   private:
    friend FloatRows;
    Row(const FloatRows& rows, float* copies, int64_t task)
        : index(task * rows.grain_), task(task), rows_(rows), copies_(copies) {}
    int64_t offset() const { return index * rows_.length_ * (rows_.narrow_ ? 2 : 4); }

    const FloatRows& rows_;
    float* copies_;
  };

  /// A task has at least `min_grain` rows.
  FloatRows(DType dtype, int64_t count, int64_t length, int64_t min_grain = 1)
      : count_(count),
        length_(length),
        grain_(std::max(min_grain, ceil_div(kTaskElements, length + kRowOverhead))),
        workers_(static_cast<int>(std::clamp<int64_t>(tasks(), 1, get_num_threads()))),
        narrow_(dtype != DType::Float32),
        load_(converter(dtype, DType::Float32)),
        store_(converter(DType::Float32, dtype)) {}

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }
  int64_t grain() const { return grain_; }
  int64_t tasks() const { return ceil_div(count_, grain_); }
  /// A multiple of 64.
  int64_t workspace_bytes() const { return workers_ * floats_per_worker() * int64_t{sizeof(float)}; }
  /// The part of the workspace after `workspace_bytes()`.
  float* further_workspace(const Launch& launch) const {
    return static_cast<float*>(launch.workspace) + workers_ * floats_per_worker();
  }

  /// Calls `body(const Row&)` for each row.
  template <class Body>
  void for_each(const Launch& launch, const Body& body) const {
    parallel_tasks(tasks(), workers_, [&](int64_t task, int worker) {
      Row row(*this, static_cast<float*>(launch.workspace) + worker * floats_per_worker(), task);
      for (const int64_t end = std::min(count_, row.index + grain_); row.index < end; ++row.index) body(row);
    });
  }

 private:
  static constexpr int64_t kTaskElements = 1 << 14;
  static constexpr int64_t kRowOverhead = 64;  ///< What starting a row costs, in elements.

  int64_t floats_per_worker() const { return narrow_ ? round_up(2 * length_, 16) : 0; }

  int64_t count_, length_, grain_;
  int workers_;
  bool narrow_;
  Converter load_, store_;
};

}  // namespace sorus::cpu
