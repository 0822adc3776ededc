#include <algorithm>

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/exporter.h"
#include "ops/autocast.h"
#include "ops/index_selection.h"
#include "ops/schema/row.h"
#include "ops/subview.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/shape.h"

namespace sorus {
namespace {

/// What happens to one dimension.
struct Margins {
  int64_t dim, size, before, after;

  int64_t padded() const { return size + before + after; }
  int64_t cropped_before() const { return std::max<int64_t>(-before, 0); }
  int64_t added_before() const { return std::max<int64_t>(before, 0); }
  int64_t kept() const { return size - cropped_before() + std::min<int64_t>(after, 0); }
};

/// In the order of the dimensions.
SmallVector<Margins, 4> margins_of(const Tensor& input, IntList widths) {
  SORUS_CHECK(widths.size() % 2 == 0 && widths.size() / 2 <= input.dim(),
              "pad: the widths {} must be pairs, at most one for each dimension of shape {}", widths, input.sizes());
  SmallVector<Margins, 4> all;
  for (auto pair = static_cast<int64_t>(widths.size() / 2); pair-- > 0;) {
    const int64_t dim = input.dim() - 1 - pair;
    const Margins margins{dim, input.size(dim), widths[2 * pair], widths[2 * pair + 1]};
    SORUS_CHECK(margins.before != INT64_MIN &&
                    checked_add("pad", checked_add("pad", margins.size, margins.before), margins.after) >= 0,
                "pad: the widths {} crop more than there is of shape {}", widths, input.sizes());
    all.push_back(margins);
  }
  return all;
}

/// For each position of the padded dimension, the one that it is read from.
Tensor source_positions(const Margins& margins, PadMode mode, Device device) {
  const auto positions_from = [&](int64_t first) {
    return arange(first, first + margins.padded(), {.device = device});
  };
  const int64_t widest = std::max(margins.before, margins.after), last = margins.size - 1;
  if (mode == PadMode::Circular) {
    SORUS_CHECK(widest <= margins.size && (margins.kept() > 0 || margins.padded() == 0),
                "pad: circular widths ({}, {}) wrap more than once around dimension {} with size {}", margins.before,
                margins.after, margins.dim, margins.size);
    return remainder(positions_from(-margins.added_before()), margins.kept()) + margins.cropped_before();
  }
  SORUS_CHECK(margins.size > 0 && margins.padded() > 0,
              "pad: widths ({}, {}) on dimension {} with size {} leave nothing to pad with", margins.before,
              margins.after, margins.dim, margins.size);
  if (mode == PadMode::Replicate) return clamp(positions_from(-margins.before), 0, last);
  SORUS_CHECK(widest < margins.size, "pad: reflected widths ({}, {}) must be less than the size {} of dimension {}",
              margins.before, margins.after, margins.size, margins.dim);
  return last - abs(last - abs(positions_from(-margins.before)));
}

}  // namespace

Tensor constant_pad_nd(const Tensor& input, IntList widths, Scalar value) {
  const auto all = margins_of(input, widths);
  Shape sizes = input.sizes();
  Subview from = Subview::of(input);
  bool grows = active_exporter() != nullptr;  // It may at other sizes.
  for (const Margins& margins : all) {
    SORUS_CHECK(margins.kept() >= 0, "pad: the widths {} crop more than there is of shape {}", widths, input.sizes());
    sizes[margins.dim] = margins.padded();
    from.slice(margins.dim, margins.cropped_before(), margins.cropped_before() + margins.kept(), 1);
    grows = grows || margins.padded() > margins.kept();
  }
  const Tensor kept = alias(input, {input.dtype(), from.sizes, from.strides}, from.offset);
  Tensor out =
      grows ? new_full(input, sizes, value, {.memory_format = layout_of(input).suggest_memory_format()}) : clone(kept);
  if (grows) {
    Subview into = Subview::of(out);
    for (const Margins& m : all) into.slice(m.dim, m.added_before(), m.added_before() + m.kept(), 1);
    copy_(alias(out, {out.dtype(), into.sizes, into.strides}, into.offset), kept);
  }
  if (needs_grad(input)) {
    Shape inverse;
    for (const int64_t width : widths) inverse.push_back(-width);
    record("ConstantPadBackward", input, out, {},
           [inverse](Backward& back) { back.set(0, constant_pad_nd(back.grad(), inverse)); });
  }
  return out;
}

Tensor pad(const Tensor& input, IntList widths, PadMode mode, Scalar value) {
  if (mode == PadMode::Constant) return constant_pad_nd(input, widths, value);
  SORUS_CHECK(value.to_double() == 0, "pad: only the constant mode takes a value, but it is {}", value);
  const auto all = margins_of(input, widths);
  const int64_t unpadded = input.dim() - static_cast<int64_t>(all.size());
  SORUS_CHECK_AS(NotImplementedError, !all.empty() && all.size() <= 3 && (unpadded == 1 || unpadded == 2),
                 "pad: this mode pads one to three dimensions, after one or two others; the widths are {} and the "
                 "shape is {}",
                 widths, input.sizes());
  Selection selection("pad", BadIndex::Error);
  for (int64_t dim = 0; dim < unpadded; ++dim) selection.add_dim(input.size(dim), dim);
  SmallVector<Tensor, 3> indices;
  for (const Margins& margins : all) {
    selection.mark_indexed(margins.dim);
    selection.add_dim(margins.padded());
    indices.push_back(
        with_trailing_dims(source_positions(margins, mode, input.device()), input.dim() - 1 - margins.dim));
  }
  const MemoryFormat format =
      mode == PadMode::Circular ? MemoryFormat::Contiguous : layout_of(input).suggest_memory_format();
  const bool widens = mode == PadMode::Replicate || (mode == PadMode::Reflect && all.size() < 3);  // As in PyTorch.
  return gather_selection(widens ? autocast_wide(input) : input, selection, indices,
                          contiguous_strides(selection.sizes, format));
}

namespace {

Tensor pad_by_name(const Tensor& input, IntList widths, std::string_view mode, std::optional<Scalar> value) {
  constexpr std::string_view kNames[] = {"constant", "reflect", "replicate", "circular"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), mode);
  SORUS_CHECK_AS(NotImplementedError, found != std::end(kNames),
                 "pad: the mode must be 'constant', 'reflect', 'replicate' or 'circular', but it is '{}'", mode);
  return pad(input, widths, static_cast<PadMode>(found - kNames), value.value_or(0));
}

const schema::Rows kRows = {
    {"nn.functional.pad(input, pad, mode='constant', value=None)", kFunction, pad_by_name},
    {"constant_pad_nd(input, pad, value=0)", kFunction, constant_pad_nd},
};

}  // namespace
}  // namespace sorus
