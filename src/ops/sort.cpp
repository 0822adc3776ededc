#include "sorus/ops/sort.h"

#include <limits>

#include "core/check.h"
#include "core/element.h"
#include "ops/autocast.h"
#include "ops/reducing.h"
#include "ops/schema/row.h"
#include "primitives/sort.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {

template <>
struct schema::EnumNames<QuantileInterpolation> {
  static constexpr std::array kNames = {"linear", "lower", "higher", "midpoint", "nearest"};
};

namespace {

using prim::Statistic;
using ValuesAndIndices = std::pair<Tensor, Tensor>;

ValuesAndIndices sort_first(const char* name, const Tensor& input, int64_t count, int64_t dim, bool descending,
                            bool stable) {
  const prim::SortAttributes attributes = {count, static_cast<int32_t>(dim), descending, stable};
  return run_selection(name, {.primitive = prim::sort, .attributes = attributes, .inputs = {input}}, dim, true);
}

ValuesAndIndices sort_all(const Tensor& input, int64_t dim, bool descending, std::optional<bool> stable) {
  dim = wrap_dim("sort", dim, input.dim());
  return sort_first("SortBackward", input, prim::SortAttributes::kAll, dim, descending, stable.value_or(false));
}

ValuesAndIndices order_statistic(const char* op, Statistic statistic, const Tensor& input, int64_t dim, bool keepdim,
                                 int64_t rank = 0) {
  dim = nonempty_dim(op, input, dim);
  const prim::OrderStatisticAttributes attributes = {static_cast<int32_t>(dim), statistic, rank};
  return run_selection("OrderStatisticBackward",
                       {.primitive = prim::order_statistic, .attributes = attributes, .inputs = {input}}, dim, keepdim);
}

Tensor median_of_all(const char* op, Statistic statistic, const Tensor& input) {
  if (input.numel() == 0) return to(mean(input, {}, false, DType::Float64), input.dtype());
  Tensor out = order_statistic(op, statistic, flatten(input.detach()), 0, false).first;
  ReducedDims(op, input, {}, false).record_shared("MedianBackward", input, out);
  return out;
}

/// The fractional positions of the quantiles `q` in each row of `sorted`. Where the result is NaN they name the last
/// element, because NaN sorts there.
Tensor quantile_ranks(const Tensor& sorted, const Tensor& q, bool skip_nans) {
  const int64_t last = sorted.size(-1) - 1;
  const Tensor shares = last > int64_t{1} << 24 ? to(q, DType::Float64) : q;  // float32 counts exactly only so far
  const Tensor nans = sum(isnan(sorted), -1, true);
  return skip_nans ? shares * clamp_min(last - nans, 0) : where(gt(nans, 0), last, shares * last);
}

Tensor any_quantile(const char* op, const Tensor& narrow, const Operand& q, const QuantileOptions& options,
                    bool skip_nans) {
  const Tensor input = autocast_wide(narrow);
  SORUS_CHECK(input.dtype() == DType::Float32 || input.dtype() == DType::Float64,
              "{}: expected a float32 or float64 input, but got {}", op, input.dtype());
  SORUS_CHECK(input.numel() > 0, "{}: the input of shape {} is empty", op, input.sizes());
  const Tensor shares = q.is_tensor() ? autocast_wide(q.tensor()) : new_full(input, {}, q.scalar());
  SORUS_CHECK(shares.dim() <= 1 && shares.dtype() == input.dtype(),
              "{}: q must be a number or a vector of {}, but is {} of shape {}", op, input.dtype(), shares.dtype(),
              shares.sizes());

  const int64_t dim = wrap_dim(op, options.dim.value_or(0), input.dim());
  const bool flat = !options.dim || input.dim() == 0;
  const Tensor sorted = sort(flat ? flatten(input) : movedim(input, dim, -1)).first;
  const Tensor ranks =
      quantile_ranks(sorted, atleast_1d(check_range(prim::Checked::Quantile, shares, 0, 1)), skip_nans);
  const auto at = [&](const Tensor& whole_ranks) { return gather(sorted, -1, to(whole_ranks, DType::Int64)); };
  Tensor values;
  switch (options.interpolation) {
    case QuantileInterpolation::Lower: values = at(ranks); break;
    case QuantileInterpolation::Higher: values = at(ceil(ranks)); break;
    case QuantileInterpolation::Nearest: values = at(round(ranks)); break;
    case QuantileInterpolation::Midpoint: values = lerp(at(ranks), at(ceil(ranks)), 0.5); break;
    case QuantileInterpolation::Linear:
      values = lerp(at(ranks), at(ceil(ranks)), to(frac(ranks), input.dtype()));
      break;
  }

  Shape sizes = shares.sizes();
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (!flat && d != dim) {
      sizes.push_back(input.size(d));
    } else if (options.keepdim) {
      sizes.push_back(1);
    }
  }
  return reshape(movedim(values, -1, 0), sizes);
}

}  // namespace

ValuesAndIndices sort(const Tensor& input, int64_t dim, bool descending) {
  return sort_all(input, dim, descending, true);
}

Tensor argsort(const Tensor& input, int64_t dim, bool descending) {
  return sort(input.detach(), dim, descending).second;
}

Tensor msort(const Tensor& input) { return sort(input, 0).first; }

ValuesAndIndices topk(const Tensor& input, int64_t k, int64_t dim, bool largest) {
  dim = wrap_dim("topk", dim, input.dim());
  SORUS_CHECK(k >= 0 && k <= length_along(input, dim),
              "topk: k is {}, which is out of range for dimension {} of shape {}", k, dim, input.sizes());
  return sort_first("TopkBackward", input, k, dim, largest, true);
}

ValuesAndIndices kthvalue(const Tensor& input, int64_t k, int64_t dim, bool keepdim) {
  SORUS_CHECK(k >= 1 && k <= length_along(input, nonempty_dim("kthvalue", input, dim)),
              "kthvalue: k is {}, which is out of range for dimension {} of shape {}", k, dim, input.sizes());
  return order_statistic("kthvalue", Statistic::Rank, input, dim, keepdim, k - 1);
}

Tensor median(const Tensor& input) { return median_of_all("median", Statistic::Median, input); }

ValuesAndIndices median(const Tensor& input, int64_t dim, bool keepdim) {
  return order_statistic("median", Statistic::Median, input, dim, keepdim);
}

Tensor nanmedian(const Tensor& input) { return median_of_all("nanmedian", Statistic::NanMedian, input); }

ValuesAndIndices nanmedian(const Tensor& input, int64_t dim, bool keepdim) {
  return order_statistic("nanmedian", Statistic::NanMedian, input, dim, keepdim);
}

ValuesAndIndices mode(const Tensor& input, int64_t dim, bool keepdim) {
  return order_statistic("mode", Statistic::Mode, input, dim, keepdim);
}

Tensor quantile(const Tensor& input, const Operand& q, const QuantileOptions& options) {
  return any_quantile("quantile", input, q, options, false);
}

Tensor nanquantile(const Tensor& input, const Operand& q, const QuantileOptions& options) {
  return any_quantile("nanquantile", input, q, options, true);
}

Tensor searchsorted(const Tensor& sequence, const Operand& values, const SearchOptions& options, const Tensor& sorter) {
  SORUS_CHECK(sequence.dim() > 0, "searchsorted: the sequence must have one or more dimensions");
  const DType dtype = result_type(sequence, values);
  const auto comparable = [&](const Tensor& tensor) {
    return contiguous(to(is_floating_point(dtype) ? to(tensor.detach(), dtype) : tensor, compute_dtype(dtype)));
  };
  Tensor sorted = comparable(sequence);
  if (sorter.defined()) {
    SORUS_CHECK(sorter.dtype() == DType::Int64 && sorter.sizes() == sequence.sizes(),
                "searchsorted: the sorter must be int64 of shape {}, but is {} of shape {}", sequence.sizes(),
                sorter.dtype(), sorter.sizes());
    sorted = contiguous(gather(sorted, -1, check_range(prim::Checked::Sorter, sorter, 0, sequence.size(-1) - 1)));
  }
  const Tensor wanted = values.is_tensor() ? values.tensor() : new_full(sorted, {}, values.scalar());
  return run_one({.primitive = prim::search_sorted,
                  .attributes = prim::SearchAttributes{options.right, options.out_int32 ? DType::Int32 : DType::Int64},
                  .inputs = {sorted, comparable(wanted)}});
}

Tensor bucketize(const Operand& input, const Tensor& boundaries, const SearchOptions& options) {
  SORUS_CHECK(boundaries.dim() == 1, "bucketize: the boundaries must be a vector, but have shape {}",
              boundaries.sizes());
  return searchsorted(boundaries, input, options);
}

Tensor histc(const Tensor& input, int64_t bins, double min, double max) {
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point(), "histc: not implemented for {}", input.dtype());
  SORUS_CHECK(bins > 0, "histc: bins must be positive, but got {}", bins);
  SORUS_CHECK(min <= max, "histc: min {} must not be above max {}", min, max);
  const Tensor x = to(flatten(input.detach()), compute_dtype(input.dtype()));
  const bool from_data = min == max && x.numel() > 0;
  Tensor low = from_data ? amin(x) : new_full(x, {}, min), high = from_data ? amax(x) : new_full(x, {}, max);
  constexpr double kLargest = std::numeric_limits<double>::max();
  for (Tensor* end : {&low, &high}) *end = check_range(prim::Checked::HistogramRange, *end, -kLargest, kLargest);
  const Tensor widening = to(eq(low, high), x.dtype());
  low = low - widening;
  high = high + widening;

  const Tensor inside = to(logical_and(ge(x, low), le(x, high)), DType::Int64);
  const Tensor positions = clamp(to((x - low) * bins / (high - low), DType::Int64), 0, bins - 1);
  return to(scatter_add_(new_zeros(inside, bins), 0, positions, inside), input.dtype());
}

namespace {

template <auto op>
Tensor quantile_row(const Tensor& input, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                    QuantileInterpolation interpolation) {
  return op(input, q, {dim, keepdim, interpolation});
}

Tensor searchsorted_row(const Tensor& sequence, const Operand& values, bool out_int32, bool right,
                        std::optional<std::string_view> side, const Tensor& sorter) {
  SORUS_CHECK(!side || side == "right" || (side == "left" && !right),
              "searchsorted: side must be 'right', or 'left' without right=True, but got '{}'", *side);
  return searchsorted(sequence, values, {out_int32, right || side == "right"}, sorter);
}

constexpr uint32_t kForms = kFunction | kMethod | kOut;
using OfAll = Tensor (*)(const Tensor&);
using AlongDim = ValuesAndIndices (*)(const Tensor&, int64_t, bool);

const schema::Rows kRows = {
    {"sort(input, dim=-1, descending=False, stable?=False) -> (values, indices)", kForms, sort_all},
    {"argsort(input, dim=-1, descending=False, stable=False)", kForms,
     +[](const Tensor& input, int64_t dim, bool descending, bool stable) {
       return sort_all(input.detach(), dim, descending, stable).second;
     }},
    {"msort(input)", kForms, msort},
    // `sorted=False` permits any order, so the sorted one serves.
    {"topk(input, k, dim=-1, largest=True, sorted=True) -> (values, indices)", kForms,
     +[](const Tensor& input, int64_t k, int64_t dim, bool largest, bool) { return topk(input, k, dim, largest); }},
    {"kthvalue(input, k, dim=-1, keepdim=False) -> (values, indices)", kForms, kthvalue},
    {"median(input)", kFunction | kMethod, OfAll{median}},
    {"median(input, dim, keepdim=False) -> (values, indices)", kForms, AlongDim{median}},
    {"nanmedian(input)", kFunction | kMethod, OfAll{nanmedian}},
    {"nanmedian(input, dim, keepdim=False) -> (values, indices)", kForms, AlongDim{nanmedian}},
    {"mode(input, dim=-1, keepdim=False) -> (values, indices)", kForms, mode},
    {"quantile(input, q, dim=None, keepdim=False, *, interpolation='linear')", kForms, quantile_row<quantile>},
    {"nanquantile(input, q, dim=None, keepdim=False, *, interpolation='linear')", kForms, quantile_row<nanquantile>},
    {"searchsorted(sorted_sequence, input, *, out_int32=False, right=False, side=None, sorter=None)", kFunction | kOut,
     searchsorted_row},
    {"bucketize(input, boundaries, *, out_int32=False, right=False)", kFunction | kOut,
     +[](const Operand& input, const Tensor& boundaries, bool out_int32, bool right) {
       return bucketize(input, boundaries, {out_int32, right});
     }},
    {"histc(input, bins=100, min=0, max=0)", kForms, histc},
};

}  // namespace
}  // namespace sorus
