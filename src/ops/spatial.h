// What the ops on images share. Their kernels take batches of 2-d images, whatever the op was given.
#pragma once

#include "core/check.h"
#include "core/tensor_impl.h"
#include "primitives/window.h"
#include "sorus/ops/view.h"

namespace sorus {

/// How the images of one call, with one or two spatial dimensions and perhaps no batch, map to four dimensions. Volumes
/// map to five, and their ops then fold the depth into another dimension.
class Spatial {
 public:
  Spatial(const char* op, int64_t dims, const Tensor& input) : op_(op), dims_(dims), batched_(input.dim() == dims + 2) {
    SORUS_CHECK(batched_ || input.dim() == dims + 1,
                "{}: expected a {}-d input, or a {}-d one without a batch, but got shape {}", op, dims + 2, dims + 1,
                input.sizes());
  }

  const char* op() const { return op_; }
  int64_t dims() const { return dims_; }

  /// An argument for both axes, of which none may be below `least`. The height of 1-d data takes `neutral`.
  prim::Pair pair(const char* name, IntList values, int64_t least, int64_t neutral) const {
    SORUS_CHECK(values.size() == 1 || values.size() == dims_, "{}: {} must be one integer or {}, but got {}", op_, name,
                dims_, values);
    for (const int64_t value : values) {
      SORUS_CHECK(value >= least && value <= INT32_MAX, "{}: {} must be from {} to {}, but got {}", op_, name, least,
                  INT32_MAX, values);
    }
    return {dims_ == 1 ? neutral : values.front(), values.back()};
  }

  /// Throws unless only the batch is empty, if anything is.
  void check_filled(const Tensor& input) const {
    for (const int64_t size : input.sizes().last(dims_ + 1)) {
      SORUS_CHECK(size > 0, "{}: only the batch may be empty, but got an input of shape {}", op_, input.sizes());
    }
  }

  Tensor with_height(const Tensor& tensor) const { return dims_ == 1 ? unsqueeze(tensor, -2) : tensor; }
  Tensor to_images(const Tensor& input) const { return with_height(batched_ ? input : unsqueeze(input, 0)); }
  Tensor from_images(const Tensor& images) const {
    const Tensor batch = dims_ == 1 ? squeeze(images, 2) : images;
    return batched_ ? batch : squeeze(batch, 0);
  }

 private:
  const char* op_;
  int64_t dims_;
  bool batched_;
};

using Triple = std::array<int64_t, 3>;

/// An argument for depth, height and width, of which none may be below `least`.
inline Triple triple(const Spatial& spatial, const char* name, IntList values, int64_t least) {
  const prim::Pair ends = spatial.pair(name, values, least, 0);
  return {ends[0], values[values.size() / 2], ends[1]};
}

inline MemoryFormat suggested_format(const Tensor& tensor) { return layout_of(tensor).suggest_memory_format(); }
inline bool is_channels_last(const Tensor& tensor) { return suggested_format(tensor) == MemoryFormat::ChannelsLast; }

}  // namespace sorus
