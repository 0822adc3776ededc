#include "dispatch/overlap.h"

namespace sorus {
namespace {

bool same_elements(const Layout& input, const Layout& output) {
  if (element_size(input.dtype) != element_size(output.dtype) || !is_broadcastable_to(input.sizes, output.sizes)) {
    return false;
  }
  const Shape strides = broadcast_strides(input, output.sizes);
  for (int64_t dim = 0; dim < output.dim(); ++dim) {
    if (output.sizes[dim] > 1 && strides[dim] != output.strides[dim]) return false;
  }
  return true;
}

}  // namespace

Overlap overlap(const TensorImpl& input, const TensorImpl& output) {
  // Two storages can hold the same bytes only if both are known outside Sorus.
  const bool one_storage = input.storage == output.storage;
  if (!one_storage && !(input.storage->is_shared() && output.storage->is_shared())) return Overlap::None;
  const auto begin = [&](const TensorImpl& tensor) {
    const int64_t origin = one_storage ? 0 : reinterpret_cast<intptr_t>(tensor.storage->data());
    return origin + tensor.offset * element_size(tensor.layout.dtype);
  };
  const auto end = [&](const TensorImpl& tensor) {
    return begin(tensor) + tensor.layout.span() * element_size(tensor.layout.dtype);
  };
  if (std::max(begin(input), begin(output)) >= std::min(end(input), end(output))) return Overlap::None;
  if (begin(input) == begin(output) && same_elements(input.layout, output.layout)) return Overlap::Same;
  return one_storage && input.layout.is_dense() && output.layout.is_dense() ? Overlap::Partial : Overlap::Possible;
}

}  // namespace sorus
