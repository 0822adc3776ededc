#pragma once

#include "core/layout.h"

namespace sorus {

/// Whether two elements of `layout` may share an address. False is certain; true is not, for interleaved strides.
inline bool may_overlap_itself(const Layout& layout) {
  for (int64_t dim = 0; dim < layout.dim(); ++dim) {
    if (layout.sizes[dim] <= 1) continue;
    // A step along this dimension must clear all that the dimensions inside it reach.
    int64_t reach = 0;
    for (int64_t inner = 0; inner < layout.dim(); ++inner) {
      if (inner == dim || layout.strides[inner] > layout.strides[dim]) continue;
      reach += (layout.sizes[inner] - 1) * layout.strides[inner];
    }
    if (layout.strides[dim] <= reach) return true;
  }
  return false;
}

}  // namespace sorus
