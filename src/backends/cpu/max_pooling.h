#pragma once

#include <vector>

#include "backends/cpu/max_pool_simd.h"
#include "core/function_ref.h"
#include "primitives/max_pool.h"

namespace sorus::cpu {

/// A channels-last image is one plane of pixels that each hold all channels; otherwise a pixel holds one.
struct PoolPlanes {
  PoolPlanes(const Layout& layout, bool channels_last)
      : depth(channels_last ? layout.sizes[1] : 1),
        count(layout.sizes[0] * layout.sizes[1] / depth),
        height(layout.sizes[2]),
        width(layout.sizes[3]) {}

  int64_t size() const { return height * width * depth; }

  /// How many of `parts` equal parts of a plane make a task.
  int64_t grain(int64_t parts) const { return ceil_div(kElementsOfTask * parts, size()); }

  static constexpr int64_t kElementsOfTask = 16384;
  int64_t depth, count, height, width;
};

/// The walk of a max pooling over float32, float64 or int64 images.
class MaxPooling {
 public:
  struct Operands {
    const void* source;
    void* values;
    int64_t* indices = nullptr;
    /// For a float32 source whose windows are all filled.
    Normalizing normalizing = {};
  };

  /// `lowest` is the result of an empty window.
  MaxPooling(const Layout& input, const prim::MaxPoolAttributes& attributes, double lowest);

  /// `finish` gets each run of the result while it is in the cache.
  void run(const Operands& operands, FunctionRef<void(int64_t first, int64_t count)> finish) const;

 private:
  /// Whether the vector loop stays inside the input, as it does except at its very ends.
  bool can_vectorise(int64_t plane, int64_t first, int64_t count) const;
  /// `count` rows of the result from `index`, counted through all planes. Those up to `end` may be written over.
  MaxPoolRows describe(const Operands& operands, int64_t index, int64_t count, int64_t end) const;
  template <class T>
  void plain_row(const Operands& operands, int64_t plane, int64_t row) const;

  const MaxPoolLoops& loops_ = max_pool_loops();
  prim::MaxPoolAttributes attributes_;
  PoolPlanes planes_;
  int64_t channels_;
  double lowest_;
  std::vector<prim::Window> rows_, columns_;
  std::vector<int32_t> first_columns_;
  void (MaxPooling::*plain_)(const Operands&, int64_t, int64_t) const;
  /// Whether `MaxPoolLoops` suit the dtype and the windows.
  bool has_loops_;
  void (*vectorised_)(const MaxPoolRows&) = nullptr;
  int64_t before_ = 0, after_ = 0;  ///< How far the vector loop reads around the start of a row.
};

}  // namespace sorus::cpu
