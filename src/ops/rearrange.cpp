// Ops that copy a tensor's elements in another order, or several times.
#include "ops/rearrange.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/exporter.h"
#include "ops/index_selection.h"
#include "ops/schema/row.h"
#include "ops/subview.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

Tensor roll_dim(const Tensor& input, int64_t shift, int64_t dim) {
  const int64_t size = input.size(dim);
  // Where the two parts meet follows no simple formula of a size that may be less than the shift.
  if (active_exporter() != nullptr) {
    const Tensor places = arange(size, {.dtype = DType::Int64, .device = input.device()});
    return index_select(input, dim, remainder(sub(places, shift), size));
  }
  const int64_t wrapped = (shift % size + size) % size;
  return cat({narrow(input, dim, size - wrapped, wrapped), narrow(input, dim, 0, size - wrapped)}, dim);
}

/// A contiguous copy of `view`, read with `sizes`.
Tensor copy_as(const Tensor& view, IntList sizes) {
  return reshape_temporary(clone(view, MemoryFormat::Contiguous), sizes);
}

Tensor repeat_evenly(const Tensor& input, int64_t count, int64_t dim) {
  SORUS_CHECK(count >= 0, "repeat_interleave: repeats must not be negative, but it is {}", count);
  Shape expanded = input.sizes(), sizes = input.sizes();
  expanded.insert(expanded.begin() + dim + 1, count);
  sizes[dim] = checked_mul("repeat_interleave", sizes[dim], count);
  return copy_as(expand(unsqueeze(input, dim + 1), expanded), sizes);
}

Tensor positions_for(const Tensor& repeats, std::optional<int64_t> output_size) {
  SORUS_CHECK(repeats.dim() == 1 && (repeats.dtype() == DType::Int64 || repeats.dtype() == DType::Int32),
              "repeat_interleave: repeats must be an int64 or int32 vector, but is {} of shape {}", repeats.dtype(),
              repeats.sizes());
  if (!output_size) {
    const int64_t least = repeats.numel() > 0 ? read_item("repeat_interleave", min(repeats)).to_int() : 0;
    SORUS_CHECK(least >= 0, "repeat_interleave: repeats must not be negative, but one is {}", least);
    output_size = read_item("repeat_interleave", sum(repeats)).to_int();
  }
  return repeat_positions(to(repeats, DType::Int64), *output_size);
}

/// Regroups the last three dimensions: splits them into `parts`, puts those in `order` and merges them into `merged`.
Tensor regroup(const Tensor& input, IntList parts, IntList order, IntList merged) {
  const IntList batch = input.sizes().drop_last(3);
  Shape split = batch, dims, sizes = batch;
  split.append(parts);
  sizes.append(merged);
  for (int64_t dim = 0; dim < batch.size(); ++dim) dims.push_back(dim);
  for (const int64_t dim : order) dims.push_back(dim + static_cast<int64_t>(batch.size()));
  return contiguous(copy_as(permute(view(input, split), dims), sizes), layout_of(input).suggest_memory_format());
}

void check_shuffle(const char* op, const Tensor& input, int64_t factor) {
  SORUS_CHECK(input.dim() >= 3, "{}: the input needs at least 3 dimensions, but its shape is {}", op, input.sizes());
  SORUS_CHECK(factor > 0, "{}: the factor must be positive, but it is {}", op, factor);
}

}  // namespace

Tensor repeat_positions(const Tensor& counts, int64_t total) {
  checked_numel("repeat_interleave", total);
  return run_as({.primitive = prim::repeat_positions, .inputs = counts}, Layout::contiguous(DType::Int64, total),
                counts.device());
}

Tensor flip(const Tensor& input, IntList dims) {
  Selection selection("flip", BadIndex::Error);
  for (const int64_t dim : wrap_dims("flip", dims, input.dim())) {
    const bool may_grow = active_exporter() != nullptr && input.dim() > 0 && input.numel() > 0;
    if (may_grow || (input.numel() > 1 && input.size(dim) > 1)) selection.mark_indexed(dim);
  }
  SmallVector<Tensor, 4> indices;
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    const int64_t size = input.size(dim);
    selection.add_dim(size, selection.is_indexed(dim) ? Selection::kByIndex : dim);
    if (!selection.is_indexed(dim)) continue;
    indices.push_back(with_trailing_dims(arange(size - 1, -1, -1, {.device = input.device()}), input.dim() - 1 - dim));
  }
  if (indices.empty()) return clone(input);
  Tensor out =
      gather_selection(input.detach(), selection, indices, Layout::like(layout_of(input), input.dtype()).strides);
  if (needs_grad(input)) {
    record("FlipBackward", input, out, {},
           [dims = Shape(dims)](Backward& back) { back.set(0, flip(back.grad(), dims)); });
  }
  return out;
}

Tensor fliplr(const Tensor& input) {
  SORUS_CHECK(input.dim() >= 2, "fliplr: the input needs at least 2 dimensions, but its shape is {}", input.sizes());
  return flip(input, 1);
}

Tensor flipud(const Tensor& input) {
  SORUS_CHECK(input.dim() >= 1, "flipud: a 0-d tensor has no dimension to flip");
  return flip(input, 0);
}

Tensor roll(const Tensor& input, IntList shifts, IntList dims) {
  if (dims.empty() && shifts.size() == 1) return reshape_temporary(roll(flatten(input), shifts, 0), input.sizes());
  SORUS_CHECK(!shifts.empty() && shifts.size() == dims.size(),
              "roll: shifts {} need one dimension each, but dims is {}", shifts, dims);
  if (input.numel() == 0) return clone(input);
  Tensor out = input;
  for (size_t i = 0; i < dims.size(); ++i) out = roll_dim(out, shifts[i], wrap_dim("roll", dims[i], input.dim()));
  return out;
}

Tensor rot90(const Tensor& input, int64_t k, IntList dims) {
  const int64_t rank = input.dim();
  const auto in_range = [&](int64_t dim) { return dim >= -rank && dim < rank; };
  SORUS_CHECK(dims.size() == 2 && in_range(dims[0]) && in_range(dims[1]) && (dims[0] - dims[1]) % rank != 0,
              "rot90: dims {} must be two different dimensions of shape {}", dims, input.sizes());
  const int64_t turns = k & 3;
  if (turns == 0) return clone(input, MemoryFormat::Contiguous);
  if (turns == 2) return flip(input, dims);
  return transpose(flip(input, turns == 1 ? dims[1] : dims[0]), dims[0], dims[1]);
}

Tensor repeat(const Tensor& input, IntList repeats) {
  const int64_t added = static_cast<int64_t>(repeats.size()) - input.dim();
  SORUS_CHECK(added >= 0, "repeat: repeats {} has fewer dimensions than the input's shape {}", repeats, input.sizes());
  checked_numel("repeat", repeats);
  Shape single, expanded, sizes;
  for (int64_t dim = 0; dim < repeats.size(); ++dim) {
    const int64_t size = dim < added ? 1 : input.size(dim - added);
    sizes.push_back(checked_mul("repeat", size, repeats[dim]));
    if (repeats[dim] != 1) {
      single.push_back(1);
      expanded.push_back(repeats[dim]);
    }
    if (size != 1) {
      single.push_back(size);
      expanded.push_back(size);
    }
  }
  return copy_as(expand(view(input, single), expanded), sizes);
}

Tensor tile(const Tensor& input, IntList repeats) {
  Shape padded = repeats;
  while (padded.size() < input.dim()) padded.insert(padded.begin(), 1);
  return repeat(input, padded);
}

Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<int64_t> dim,
                         std::optional<int64_t> output_size) {
  const Tensor source = dim ? atleast_1d(input) : flatten(input);
  const int64_t along = wrap_dim("repeat_interleave", dim.value_or(0), source.dim()), size = source.size(along);
  if (!repeats.is_tensor()) {
    SORUS_CHECK_AS(TypeError, repeats.scalar().is_integer(), "repeat_interleave: repeats must be an integer, but is {}",
                   repeats.scalar());
    Tensor out = repeat_evenly(source, repeats.scalar().to_int(), along);
    SORUS_CHECK(!output_size || output_size == out.size(along),
                "repeat_interleave: the repeats add up to {}, not to output_size {}", out.size(along), *output_size);
    return out;
  }
  const Tensor& counts = repeats.tensor();
  SORUS_CHECK(counts.dim() <= 1 && (counts.numel() == 1 || counts.numel() == size),
              "repeat_interleave: repeats of shape {} must have one element or {}", counts.sizes(), size);
  return index_select(source, along, positions_for(expand(counts, size), output_size));
}

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor) {
  check_shuffle("pixel_shuffle", input, upscale_factor);
  const int64_t factor = upscale_factor, area = checked_mul("pixel_shuffle", factor, factor);
  const int64_t channels = input.size(-3), height = input.size(-2), width = input.size(-1);
  SORUS_CHECK(channels % area == 0, "pixel_shuffle: {} channels do not divide by {}, the square of the factor",
              channels, area);
  return regroup(
      input, {channels / area, factor, factor, height, width}, {0, 3, 1, 4, 2},
      {channels / area, checked_mul("pixel_shuffle", height, factor), checked_mul("pixel_shuffle", width, factor)});
}

Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor) {
  check_shuffle("pixel_unshuffle", input, downscale_factor);
  const int64_t factor = downscale_factor, channels = input.size(-3), height = input.size(-2), width = input.size(-1);
  SORUS_CHECK(height % factor == 0 && width % factor == 0,
              "pixel_unshuffle: height {} and width {} must both divide by the factor {}", height, width, factor);
  return regroup(input, {channels, height / factor, factor, width / factor, factor}, {0, 2, 4, 1, 3},
                 {checked_numel("pixel_unshuffle", {channels, factor, factor}), height / factor, width / factor});
}

Tensor channel_shuffle(const Tensor& input, int64_t groups) {
  check_shuffle("channel_shuffle", input, groups);
  const int64_t channels = input.size(1);
  SORUS_CHECK(channels % groups == 0, "channel_shuffle: {} channels do not divide into {} groups", channels, groups);
  return contiguous(copy_as(transpose(unflatten(input, 1, {groups, channels / groups}), 1, 2), input.sizes()),
                    layout_of(input).suggest_memory_format());
}

namespace {

constexpr uint32_t kBoth = kFunction | kMethod;

const schema::Rows kRows = {
    {"flip(input, *dims)", kBoth, flip},
    {"fliplr(input)", kBoth, fliplr},
    {"flipud(input)", kBoth, flipud},
    {"roll(input, shifts, dims=None)", kBoth, roll},
    {"rot90(input, k=1, dims=(0, 1))", kBoth, rot90},
    {"repeat(input, *repeats)", kMethod, repeat},
    {"tile(input, *dims)", kBoth, tile},
    {"repeat_interleave(input, repeats, dim=None, *, output_size=None)", kBoth, repeat_interleave},
    {"repeat_interleave(repeats, *, output_size=None)", kFunction,
     +[](const Tensor& repeats, std::optional<int64_t> size) {
       return to(positions_for(repeats, size), repeats.dtype());
     }},
    {"pixel_shuffle|nn.functional.pixel_shuffle(input, upscale_factor)", kFunction, pixel_shuffle},
    {"pixel_unshuffle|nn.functional.pixel_unshuffle(input, downscale_factor)", kFunction, pixel_unshuffle},
    {"channel_shuffle|nn.functional.channel_shuffle(input, groups)", kFunction, channel_shuffle},
};

}  // namespace
}  // namespace sorus
