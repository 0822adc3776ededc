#include "onnx/export/views.h"

namespace sorus::onnx::exporting {
namespace {

/// The dimensions that move through memory, from the outermost in.
Axes moving_dims(const Ints& sizes, const Ints& strides) {
  Axes dims;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] != 1) dims.push_back(dim);
  }
  std::ranges::sort(dims, {}, [&](int64_t dim) { return std::pair(-strides[dim][0], dim); });
  return dims;
}

/// The permutation that puts the dimensions in the order of memory. Those of size 1 stay where they are.
Axes memory_order(const Ints& sizes, const Ints& strides) {
  const Axes moving = moving_dims(sizes, strides);
  Axes order(sizes.size());
  for (int64_t dim = 0, next = 0; dim < std::ssize(sizes); ++dim) order[dim] = sizes[dim] == 1 ? dim : moving[next++];
  return order;
}

Ints contiguous_strides(const Ints& sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * sizes[dim];
  return strides;
}

Wire in_memory_order(Builder& builder, const Contents& contents) {
  return builder.transpose(contents.value, memory_order(contents.value->sizes, contents.strides));
}

/// A shape for the buffer in which a view is a slice of each dimension.
struct Tiling {
  Ints sizes;
  std::vector<Range> ranges;
};

/// Takes the view's dimensions from the outermost in. Each cuts the block of memory that is left into smaller blocks,
/// one of which holds all the dimensions inside it. Cuts follow those of the contents where they can, to save
/// reshaping.
std::optional<Tiling> find_tiling(const Contents& contents, const View& view) {
  Ints cuts;
  for (const int64_t dim : moving_dims(contents.value->sizes, contents.strides)) cuts.push_back(contents.strides[dim]);
  if (cuts.empty()) cuts.emplace_back(1);
  Ints sizes, strides;
  for (const int64_t dim : moving_dims(view.sizes, view.strides)) {
    const Int &size = view.sizes[dim], &stride = view.strides[dim];
    if (!sizes.empty() && strides.back() == size * stride && std::ranges::count(cuts, strides.back()) == 0) {
      sizes.back() = sizes.back() * size;
      strides.back() = stride;
    } else {
      sizes.push_back(size);
      strides.push_back(stride);
    }
  }
  Ints spans(sizes.size() + 1, 1);
  for (size_t dim = sizes.size(); dim-- > 0;) spans[dim] = spans[dim + 1] + (sizes[dim] - 1) * strides[dim];

  Tiling tiling;
  Int block = product(contents.value->sizes), offset = view.offset;
  const auto holds = [&](const Int& cut, const Int& span) { return block % cut == 0 && offset % cut + span <= cut; };
  const auto descend = [&](const Int& cut, const Int& count, int64_t step) {
    tiling.sizes.push_back(block / cut);
    tiling.ranges.push_back({offset / cut, count, step});
    block = cut;
    offset = offset % cut;
  };
  for (size_t dim = 0;; ++dim) {
    for (const Int& cut : cuts) {
      if (cut != block && holds(cut, spans[dim])) descend(cut, 1, 1);
    }
    if (dim == sizes.size()) return tiling;
    Ints choices = cuts;
    choices.push_back(strides[dim]);
    const auto chosen = std::ranges::find_if(choices, [&](const Int& cut) {
      return strides[dim] % cut == 0 && (strides[dim] / cut).is_fixed() && holds(cut, spans[dim + 1]);
    });
    if (chosen == choices.end()) return {};
    descend(*chosen, sizes[dim], (strides[dim] / *chosen)[0]);
  }
}

/// The position in the buffer of each element.
Wire positions(Builder& builder, const View& view) {
  Wire sum = builder.integer(view.offset);
  for (const int64_t dim : moving_dims(view.sizes, view.strides)) {
    const Wire steps = builder.iota(view.sizes[dim], dim, view.dim());
    sum = builder.map("Add", {sum, builder.map("Mul", {steps, builder.integer(view.strides[dim])})});
  }
  return builder.reshape(sum, view.sizes);
}

bool has_same_places(const Contents& contents, const View& view) {
  const View whole = {.sizes = contents.value->sizes, .strides = contents.strides};
  const auto moving = [](const View& of) {
    Axes dims = moving_dims(of.sizes, of.strides);
    std::ranges::sort(dims);
    const View kept = of.with_dims(dims);
    return std::pair(kept.sizes, kept.strides);
  };
  return moving(whole) == moving(view);
}

/// `values` with the margins of a buffer that holds one number, if it does.
Wire padded(Builder& builder, Wire base, const Tiling& tiling, Wire values) {
  const Node* const fill = producer(base, "Expand");
  const bool has_kernel = values->dtype >= DType::Int32 && values->dtype != DType::BFloat16;
  if (fill == nullptr || product(fill->inputs[0]->sizes) != 1 || !has_kernel) return nullptr;
  Ints before, after;
  for (size_t axis = 0; axis < tiling.sizes.size(); ++axis) {
    if (tiling.ranges[axis].step != 1) return nullptr;
    before.push_back(tiling.ranges[axis].start);
    after.push_back(tiling.sizes[axis] - tiling.ranges[axis].start - tiling.ranges[axis].count);
  }
  before.insert(before.end(), after.begin(), after.end());
  const Wire result = builder.op("Pad", {values, builder.integers(before), builder.reshape(fill->inputs[0], {})},
                                 {values->dtype, tiling.sizes});
  builder.offer_sizes(result);
  return result;
}

/// `base` with `values` in place of its slice along the axes from `axis` on.
Wire spliced(Builder& builder, Wire base, const Tiling& tiling, int64_t axis, Wire values) {
  if (axis == base->dim()) return values;
  const Range& range = tiling.ranges[axis];
  values = spliced(builder, builder.slice(base, axis, range), tiling, axis + 1, values);
  if (range.step != 1) {
    View places = {.sizes = Ints(base->dim(), 1), .strides = Ints(base->dim(), range.step), .offset = range.start};
    places.sizes[axis] = range.count;
    return builder.like("ScatterElements", {base, builder.expand(positions(builder, places), values->sizes), values},
                        {{"axis", axis}});
  }
  const Int end = range.start + range.count;
  Wires parts = {values};
  if (range.start != 0) parts.insert(parts.begin(), builder.slice(base, axis, {0, range.start}));
  if (end != base->sizes[axis]) parts.push_back(builder.slice(base, axis, {end, base->sizes[axis] - end}));
  return builder.concat(parts, axis);
}

}  // namespace

View View::with_dims(const Axes& dims) const {
  View view = {buffer, dtype, {}, {}, offset};
  for (const int64_t dim : dims) {
    view.sizes.push_back(sizes[dim]);
    view.strides.push_back(strides[dim]);
  }
  return view;
}

View View::compact() const {
  View view = *this;
  for (int64_t index = 0; index < dim(); ++index) {
    if (strides[index] == 0 && sizes[index] != 0) view.sizes[index] = 1;
  }
  return view;
}

Wire read_view(Builder& builder, const Contents& contents, const View& view) {
  if (product(view.sizes) == 0) return builder.reshape(builder.scalar(0, view.dtype), view.sizes);
  if (const View compact = view.compact(); compact.sizes != view.sizes) {
    return builder.expand(read_view(builder, contents, compact), view.sizes);
  }
  if (has_same_places(contents, view)) return builder.reshape(contents.value, view.sizes);
  Wire value = in_memory_order(builder, contents);
  const std::optional<Tiling> tiling = find_tiling(contents, view);
  if (!tiling) {
    const Wire flat = builder.reshape(value, {product(value->sizes)});
    return builder.op("Gather", {flat, positions(builder, view)}, {view.dtype, view.sizes});
  }
  value = builder.reshape(value, tiling->sizes);
  for (int64_t axis = 0; axis < value->dim(); ++axis) value = builder.slice(value, axis, tiling->ranges[axis]);
  const Axes order = memory_order(view.sizes, view.strides);
  Axes inverse(order.size());
  for (int64_t dim = 0; dim < view.dim(); ++dim) inverse[order[dim]] = dim;
  return builder.transpose(builder.reshape(value, view.with_dims(order).sizes), inverse);
}

Contents write_view(Builder& builder, const Contents& contents, const View& view, Wire values) {
  if (product(view.sizes) == 0) return contents;
  // `copy` lets its source have leading dimensions of size 1 beyond its target's.
  if (values->dim() > view.dim()) {
    values = builder.reshape(values, Ints(values->sizes.end() - view.dim(), values->sizes.end()));
  }
  values = builder.expand(builder.cast(values, view.dtype), view.sizes);
  const Int total = product(contents.value->sizes);
  const std::optional<Tiling> tiling = find_tiling(contents, view);
  if (tiling && product(view.sizes) == total) return {values, view.strides};

  if (!tiling) {
    const Ints count = {product(view.sizes)};
    const Wire base = in_memory_order(builder, contents);
    const Wire flat = builder.like("ScatterElements",
                                   {builder.reshape(base, {total}), builder.reshape(positions(builder, view), count),
                                    builder.reshape(values, count)});
    return {builder.reshape(flat, base->sizes), contiguous_strides(base->sizes)};
  }
  Ints counts;
  for (const Range& range : tiling->ranges) counts.push_back(range.count);
  values = builder.reshape(in_memory_order(builder, {values, view.strides}), counts);
  Wire result = padded(builder, contents.value, *tiling, values);
  if (result == nullptr) {
    result = spliced(builder, builder.reshape(in_memory_order(builder, contents), tiling->sizes), *tiling, 0, values);
  }
  return {result, contiguous_strides(tiling->sizes)};
}

}  // namespace sorus::onnx::exporting
