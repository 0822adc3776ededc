// Nodes that rearrange elements.
#include "onnx/export/builder.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/view.h"

namespace sorus::onnx::exporting {
namespace {

/// The dimensions whose size is not one.
Axes long_axes(const Ints& sizes) {
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

Ints picked(const Ints& sizes, const Axes& axes) {
  Ints result;
  for (const int64_t axis : axes) result.push_back(sizes[axis]);
  return result;
}

/// A bound of a slice that lies from `low` to `high` at every size, as the user would have written it: counted from the
/// end or from the start, and clamped.
std::optional<int64_t> fixed_bound(const Int& low, const Int& high, const Int& size) {
  if (size <= high) return INT64_MAX;
  const auto fits = [&](const Int& bound) { return low <= bound && bound <= high; };
  if (fits(smaller(low.max(), size))) return low.max();
  // With a step, the neighbouring bound must not fit too: it would differ at other sizes.
  const int64_t from_end = (size - high).max();
  const bool is_certain = !fits(size - smaller(from_end + 1, size));
  return is_certain && fits(size - smaller(from_end, size)) ? std::optional(-from_end) : std::nullopt;
}

}  // namespace

Wire Builder::reshape(Wire x, const Ints& sizes) {
  if (x->sizes == sizes) return x;
  if (const Node* earlier = producer(x, "Reshape")) return reshape(earlier->inputs[0], sizes);
  const bool is_fixed = std::ranges::all_of(sizes, &Int::is_fixed);
  if (product(sizes) == 0 || (is_fixed && x->node->kind == Node::Kind::Constant && x->node->values.numel() == 1)) {
    if (!is_fixed) return expand(scalar(0, x->dtype), sizes);
    Shape shape;
    for (const Int& size : sizes) shape.push_back(size[0]);
    return constant(product(sizes) == 0 ? empty(shape, {.dtype = x->dtype, .device = kCpu})
                                        : sorus::reshape(x->node->values.detach(), shape));
  }
  // Zero copies the input's size, and -1 takes what is left, so that most shapes are constants.
  Ints shape = sizes;
  for (size_t axis = 0; axis < std::min(sizes.size(), x->sizes.size()); ++axis) {
    if (!sizes[axis].is_fixed() && sizes[axis] == x->sizes[axis]) shape[axis] = 0;
  }
  const auto last = std::find_if_not(shape.rbegin(), shape.rend(), [](const Int& size) { return size.is_fixed(); });
  if (last != shape.rend()) *last = -1;
  return op("Reshape", {x, integers(shape)}, {x->dtype, sizes});
}

Wire Builder::transpose(Wire x, const Axes& order) {
  const Ints sizes = picked(x->sizes, order);
  Axes moved;
  for (const int64_t axis : long_axes(sizes)) moved.push_back(order[axis]);
  if (std::ranges::is_sorted(moved)) return reshape(x, sizes);
  if (const Node* earlier = producer(x, "Transpose")) {
    Axes both;
    for (const int64_t axis : order) both.push_back(earlier->attributes[0].ints[axis]);
    return transpose(earlier->inputs[0], both);
  }
  return op("Transpose", {x}, {x->dtype, sizes}, {{"perm", order}});
}

Wire Builder::slice(Wire x, int64_t axis, const Range& range) {
  const Int& size = x->sizes[axis];
  if (range.count == size) return x;
  Ints sizes = x->sizes;
  sizes[axis] = range.count;
  // Slicing first moves fewer elements, and lets what follows merge with what came before.
  if (const Node* earlier = producer(x, "Transpose")) {
    const Axes& order = earlier->attributes[0].ints;
    return transpose(slice(earlier->inputs[0], order[axis], range), order);
  }
  if (const Node* earlier = producer(x, "Reshape"); earlier && size != 1) {
    const Wire source = earlier->inputs[0];
    const Axes own = long_axes(x->sizes), theirs = long_axes(source->sizes);
    if (picked(x->sizes, own) == picked(source->sizes, theirs)) {
      return reshape(slice(source, theirs[std::ranges::find(own, axis) - own.begin()], range), sizes);
    }
  }
  const Int last = range.start + (range.count - 1) * range.step;
  const std::optional<int64_t> start = fixed_bound(range.start, range.start, size);
  const std::optional<int64_t> end = fixed_bound(last + 1, last + range.step, size);
  Wires inputs = {x, integers(Ints{start ? Int(*start) : range.start}),
                  integers(Ints{end ? Int(*end) : last + range.step}), integers(Axes{axis})};
  if (range.step != 1) inputs.push_back(integers(Axes{range.step}));
  const Wire result = op("Slice", inputs, {x->dtype, sizes});
  offer_sizes(result);
  return result;
}

Wire Builder::expand(Wire x, const Ints& sizes) {
  const Ints full = broadcast(x->sizes, sizes);
  if (product(full) == product(x->sizes) && product(full) != 0) return reshape(x, full);
  if (full == x->sizes) return x;
  if (x->dtype == DType::BFloat16) return cast(expand(cast(x, DType::Float32), sizes), x->dtype);
  Ints shape = full;
  for (size_t axis = 0, added = full.size() - x->sizes.size(); axis < x->sizes.size(); ++axis) {
    if (x->sizes[axis] == full[added + axis]) shape[added + axis] = 1;
  }
  return op("Expand", {x, integers(shape)}, {x->dtype, full});
}

Wire Builder::concat(Wires parts, int64_t axis) {
  Output output = *parts.front();
  const Wire first = parts.front();
  std::erase_if(parts, [&](Wire part) { return part->sizes[axis] == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts.front();
  output.sizes[axis] = 0;
  for (const Wire part : parts) output.sizes[axis] = output.sizes[axis] + part->sizes[axis];
  const Wire result = op("Concat", parts, output, {{"axis", axis}});
  offer_sizes(result);
  return result;
}

}  // namespace sorus::onnx::exporting
