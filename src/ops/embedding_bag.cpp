#include "sorus/ops/embedding_bag.h"

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/exporter.h"
#include "dispatch/quantized.h"
#include "ops/embedding.h"
#include "ops/require.h"
#include "ops/schema/row.h"
#include "ops/sparse/entries.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus {

template <>
struct schema::EnumNames<BagMode> {
  static constexpr std::array kNames = {"sum", "mean", "max"};
};

namespace {

struct Bags {
  /// Of each bag, and then the end of the last.
  Tensor starts;
  int64_t count;
};

Bags find_bags(const Tensor& input, const Tensor& offsets, bool include_last_offset) {
  if (input.dim() == 2) {
    SORUS_CHECK_AS(ValueError, !offsets.defined(), "embedding_bag: the rows of a 2-d input are its bags; drop offsets");
    return {arange(input.size(0) + 1, {.device = input.device()}) * input.size(1), input.size(0)};
  }
  SORUS_CHECK_AS(ValueError, input.dim() == 1 && offsets.defined() && offsets.dim() == 1,
                 "embedding_bag: expected a 2-d input, or a 1-d one with 1-d offsets, but its shape is {}",
                 input.sizes());
  SORUS_CHECK(!offsets.is_floating_point() && offsets.size(0) >= int64_t{include_last_offset},
              "embedding_bag: cannot use {} of shape {} as offsets", offsets.dtype(), offsets.sizes());
  const Tensor starts = to(offsets, DType::Int64), first = slice(starts, 0, 0, 1);
  require<Error>(eq(first, 0), first, "embedding_bag: expected the first offset to be 0");
  const Tensor bounds = constant_pad_nd(starts, {0, 1}, input.numel());
  require<Error>(le(starts, slice(bounds, 0, 1)), starts,
                 "embedding_bag: expected offsets in order, and within the input");
  return {include_last_offset ? starts : bounds, starts.size(0) - include_last_offset};
}

/// Which bag each entry is in. One that is in none has the number of bags.
Tensor bag_of_entries(const Tensor& starts, int64_t entries) {
  const Tensor ends = slice(starts, 0, 1);
  const Tensor ending = index_add(new_zeros(ends, {entries + 1}), 0, clamp(ends, 0, entries), ones_like(ends));
  return cumsum(slice(ending, 0, 0, entries), 0);
}

/// The sum of each bag, without a copy of its rows.
Tensor fused_sums(const Tensor& indices, const Tensor& weight, const Tensor& starts, const Tensor& factors,
                  const EmbeddingLookupOptions& lookup) {
  Tensor sums = sparsity::sum_picked_rows(starts, to(indices, DType::Int64), factors, weight);
  if (!needs_grad({weight, factors})) return sums;
  record("EmbeddingBagBackward", {weight, factors}, sums,
         {indices, starts, factors, factors.defined() && factors.requires_grad() ? weight : Tensor()},
         [lookup](Backward& back) {
           const Tensor picks = back.saved(0), scales = back.saved(2);
           const Tensor grads =
               embedding(bag_of_entries(back.saved(1), picks.numel()), constant_pad_nd(back.grad(), {0, 0, 0, 1}));
           if (back.needs(1)) back.set(1, sum(grads * embedding(picks, back.saved(3), lookup), {1}));
           if (!back.needs(0)) return;
           const Tensor terms = scales.defined() ? grads * unsqueeze(scales, 1) : grads;
           back.set(0, embedding_gradient(picks, terms, back.sizes(0), lookup));
         });
  return sums;
}

bool can_fuse(const Tensor& input, const Tensor& weight, const EmbeddingBagOptions& options) {
  const bool has_dtypes = (weight.dtype() == DType::Float32 || weight.dtype() == DType::Float64) &&
                          (input.dtype() == DType::Int64 || input.dtype() == DType::Int32);
  return has_dtypes && options.mode != BagMode::Max && !options.lookup.padding_idx && !options.lookup.max_norm &&
         weight.is_contiguous() && !quantized_matrix(weight) && active_exporter() == nullptr;
}

/// Of equal values, the first takes the gradient.
Tensor maxima(const Tensor& rows, const Bags& bags, const Tensor& of_entry) {
  const int64_t entries = rows.size(0);
  const Shape sizes = {bags.count + 1, rows.size(1)};
  const Tensor bag = expand_as(unsqueeze(of_entry, 1), rows), values = rows.detach();
  const Tensor largest = scatter_reduce(new_zeros(values, sizes), 0, bag, values, ScatterReduction::Amax, false);
  const Tensor wins = logical_or(eq(values, gather(largest, 0, bag)), isnan(values));
  const Tensor places = where(wins, unsqueeze(arange(entries, bag.options()), 1), entries);
  const Tensor first = scatter_reduce(new_full(bag, sizes, entries), 0, bag, places, ScatterReduction::Amin);
  return gather(constant_pad_nd(rows, {0, 0, 0, 1}), 0, slice(first, 0, 0, bags.count));
}

}  // namespace

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets,
                     const EmbeddingBagOptions& options) {
  SORUS_CHECK_AS(ValueError, weight.dim() == 2, "embedding_bag: the weight must be a matrix, but its shape is {}",
                 weight.sizes());
  SORUS_CHECK(weight.is_floating_point(), "embedding_bag: the weight must be floating-point, not {}", weight.dtype());
  SORUS_CHECK_AS(ValueError, options.mode != BagMode::Max || !options.lookup.scale_grad_by_freq,
                 "embedding_bag: mode 'max' cannot scale gradients by frequency");
  SORUS_CHECK_AS(ValueError, options.mode != BagMode::Max || !options.lookup.sparse,
                 "embedding_bag: mode 'max' has no sparse gradient");
  const Bags bags = find_bags(input, offsets, options.include_last_offset);
  const Tensor indices = flatten(input);
  Tensor scales;
  if (const Tensor& factors = options.per_sample_weights; factors.defined()) {
    SORUS_CHECK_AS(ValueError, factors.sizes() == input.sizes(),
                   "embedding_bag: per_sample_weights must have the input's shape {}, but have {}", input.sizes(),
                   factors.sizes());
    SORUS_CHECK_AS(NotImplementedError, options.mode == BagMode::Sum,
                   "embedding_bag: per_sample_weights need mode 'sum'");
    SORUS_CHECK(factors.dtype() == weight.dtype(), "embedding_bag: per_sample_weights are {}, but the weight is {}",
                factors.dtype(), weight.dtype());
    scales = flatten(factors);
  }
  if (can_fuse(input, weight, options)) {
    const Tensor sums = fused_sums(indices, weight, bags.starts, scales, options.lookup);
    return options.mode == BagMode::Sum ? sums : sums / unsqueeze(clamp_min(diff(bags.starts), 1), 1);
  }

  Tensor rows = to(embedding(indices, weight, options.lookup), compute_dtype(weight.dtype()));
  if (scales.defined()) rows = rows * unsqueeze(scales, 1);
  Tensor of_entry = input.dim() == 2 ? floor_divide(arange(input.numel(), {.device = input.device()}),
                                                    std::max<int64_t>(input.size(1), 1))
                                     : bag_of_entries(bags.starts, input.numel());
  if (const auto padding = options.lookup.padding_idx)
    of_entry = masked_fill(of_entry, eq(indices, *padding + (*padding < 0 ? weight.size(0) : 0)), bags.count);
  if (options.mode == BagMode::Max) return to(maxima(rows, bags, of_entry), weight.dtype());
  const auto totals = [&](const Tensor& terms) {
    const Tensor sums = index_add(new_zeros(terms, {bags.count + 1, terms.size(1)}), 0, of_entry, terms);
    return slice(sums, 0, 0, bags.count);
  };
  if (options.mode == BagMode::Sum) return to(totals(rows), weight.options(), true);
  return to(totals(rows) / clamp_min(totals(new_ones(of_entry, {rows.size(0), 1})), 1), weight.dtype());
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.embedding_bag(input, weight, offsets=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
     "mode='mean', sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=None)",
     kFunction,
     +[](const Tensor& input, const Tensor& weight, const Tensor& offsets, std::optional<double> max_norm,
         double norm_type, bool by_frequency, BagMode mode, bool sparse, const Tensor& factors,
         bool include_last_offset, std::optional<int64_t> padding_idx) {
       // PyTorch still takes the first two in their older order.
       const bool swapped = input.is_floating_point() && weight.dtype() == DType::Int64;
       return embedding_bag(
           swapped ? weight : input, swapped ? input : weight, offsets,
           {mode, {padding_idx, max_norm, norm_type, by_frequency, sparse}, factors, include_last_offset});
     }},
};

}  // namespace
}  // namespace sorus
