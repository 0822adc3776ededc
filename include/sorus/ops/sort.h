// Ops that order elements. NaN counts as larger than every number, and equal elements keep their order. A pair of
// results is values and indices.
#pragma once

#include <optional>
#include <utility>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

std::pair<Tensor, Tensor> sort(const Tensor& input, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& input, int64_t dim = -1, bool descending = false);
Tensor msort(const Tensor& input);
/// The results are always sorted.
std::pair<Tensor, Tensor> topk(const Tensor& input, int64_t k, int64_t dim = -1, bool largest = true);
/// `k` counts from 1.
std::pair<Tensor, Tensor> kthvalue(const Tensor& input, int64_t k, int64_t dim = -1, bool keepdim = false);

/// Of two middle elements, the lower.
Tensor median(const Tensor& input);
std::pair<Tensor, Tensor> median(const Tensor& input, int64_t dim, bool keepdim = false);
Tensor nanmedian(const Tensor& input);
std::pair<Tensor, Tensor> nanmedian(const Tensor& input, int64_t dim, bool keepdim = false);
/// The smallest of the most frequent values, and its last index.
std::pair<Tensor, Tensor> mode(const Tensor& input, int64_t dim = -1, bool keepdim = false);

enum class QuantileInterpolation : uint8_t { Linear, Lower, Higher, Midpoint, Nearest };

struct QuantileOptions {
  std::optional<int64_t> dim = {};
  bool keepdim = false;
  QuantileInterpolation interpolation = QuantileInterpolation::Linear;
};
Tensor quantile(const Tensor& input, const Operand& q, const QuantileOptions& options = {});
Tensor nanquantile(const Tensor& input, const Operand& q, const QuantileOptions& options = {});

struct SearchOptions {
  bool out_int32 = false;
  /// Gives the position after equal elements, not the one before them.
  bool right = false;
};
/// `sorter` holds the indices that sort `sequence`, if it is not sorted already.
Tensor searchsorted(const Tensor& sequence, const Operand& values, const SearchOptions& options = {},
                    const Tensor& sorter = {});
Tensor bucketize(const Operand& input, const Tensor& boundaries, const SearchOptions& options = {});
/// If `min` equals `max`, the range is that of the data.
Tensor histc(const Tensor& input, int64_t bins = 100, double min = 0, double max = 0);

}  // namespace sorus
#pragma GCC visibility pop
