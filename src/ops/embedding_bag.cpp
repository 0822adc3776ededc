#include "sorus/ops/embedding_bag.h"

#include "core/check.h"
#include "core/element.h"
#include "ops/require.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/sort.h"
#include "sorus/ops/view.h"

namespace sorus {

template <>
struct schema::EnumNames<BagMode> {
  static constexpr std::array kNames = {"sum", "mean", "max"};
};

namespace {

/// Which bag each entry is in. One that is in none has the number `count`.
struct Bags {
  Tensor of_entry;
  int64_t count;
};

Bags find_bags(const Tensor& input, const Tensor& offsets, bool include_last_offset) {
  const Tensor places = arange(input.numel(), {.device = input.device()});
  if (input.dim() == 2) {
    SORUS_CHECK_AS(ValueError, !offsets.defined(), "embedding_bag: the rows of a 2-d input are its bags; drop offsets");
    return {floor_divide(places, std::max<int64_t>(input.size(1), 1)), input.size(0)};
  }
  SORUS_CHECK_AS(ValueError, input.dim() == 1 && offsets.defined() && offsets.dim() == 1,
                 "embedding_bag: expected a 2-d input, or a 1-d one with 1-d offsets, but its shape is {}",
                 input.sizes());
  SORUS_CHECK(!offsets.is_floating_point() && offsets.size(0) >= int64_t{include_last_offset},
              "embedding_bag: cannot use {} of shape {} as offsets", offsets.dtype(), offsets.sizes());
  const Tensor starts = to(offsets, DType::Int64), first = slice(starts, 0, 0, 1);
  require<Error>(eq(first, 0), first, "embedding_bag: expected the first offset to be 0");
  const Tensor next = slice(constant_pad_nd(starts, {0, 1}, input.numel()), 0, 1);
  require<Error>(le(starts, next), starts, "embedding_bag: expected offsets in order, and within the input");
  return {clamp_min(searchsorted(starts, places, {.right = true}) - 1, 0), starts.size(0) - include_last_offset};
}

/// Of equal values, the first takes the gradient.
Tensor maxima(const Tensor& rows, const Bags& bags) {
  const int64_t entries = rows.size(0);
  const Shape sizes = {bags.count + 1, rows.size(1)};
  const Tensor bag = expand_as(unsqueeze(bags.of_entry, 1), rows), values = rows.detach();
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
  Bags bags = find_bags(input, offsets, options.include_last_offset);
  const Tensor indices = flatten(input);
  Tensor rows = to(embedding(indices, weight, options.lookup), compute_dtype(weight.dtype()));
  if (const auto padding = options.lookup.padding_idx) {
    bags.of_entry = masked_fill(bags.of_entry, eq(indices, *padding + (*padding < 0 ? weight.size(0) : 0)), bags.count);
  }
  if (const Tensor& factors = options.per_sample_weights; factors.defined()) {
    SORUS_CHECK_AS(ValueError, factors.sizes() == input.sizes(),
                   "embedding_bag: per_sample_weights must have the input's shape {}, but have {}", input.sizes(),
                   factors.sizes());
    SORUS_CHECK_AS(NotImplementedError, options.mode == BagMode::Sum,
                   "embedding_bag: per_sample_weights need mode 'sum'");
    SORUS_CHECK(factors.dtype() == weight.dtype(), "embedding_bag: per_sample_weights are {}, but the weight is {}",
                factors.dtype(), weight.dtype());
    rows = rows * unsqueeze(flatten(factors), 1);
  }
  if (options.mode == BagMode::Max) return to(maxima(rows, bags), weight.dtype());
  const auto totals = [&](const Tensor& terms) {
    const Tensor sums = index_add(new_zeros(terms, {bags.count + 1, terms.size(1)}), 0, bags.of_entry, terms);
    return slice(sums, 0, 0, bags.count);
  };
  if (options.mode == BagMode::Sum) return to(totals(rows), weight.options(), true);
  return to(totals(rows) / clamp_min(totals(new_ones(bags.of_entry, {rows.size(0), 1})), 1), weight.dtype());
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.embedding_bag(input, weight, offsets=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
     "mode='mean', sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=None)",
     kFunction,
     +[](const Tensor& input, const Tensor& weight, const Tensor& offsets, std::optional<double> max_norm,
         double norm_type, bool by_frequency, BagMode mode, bool sparse, const Tensor& factors,
         bool include_last_offset, std::optional<int64_t> padding_idx) {
       SORUS_CHECK_AS(NotImplementedError, !sparse, "embedding_bag: sparse gradients are not supported");
       // PyTorch still takes the first two in their older order.
       const bool swapped = input.is_floating_point() && weight.dtype() == DType::Int64;
       return embedding_bag(swapped ? weight : input, swapped ? input : weight, offsets,
                            {mode, {padding_idx, max_norm, norm_type, by_frequency}, factors, include_last_offset});
     }},
};

}  // namespace
}  // namespace sorus
