// Reductions and scans. An empty list of dimensions means all of them. A `dtype` is that of the result, and the input
// is converted to it first. NaN propagates, except in the `nan*` ops.
#pragma once

#include <optional>
#include <utility>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// Integers and bools add up as int64.
Tensor sum(const Tensor& input, IntList dims = {}, bool keepdim = false, std::optional<DType> dtype = {});
/// Undoes broadcasting from `sizes`. Returns `input` itself if it has those sizes.
Tensor sum_to_size(const Tensor& input, IntList sizes);
Tensor nansum(const Tensor& input, IntList dims = {}, bool keepdim = false, std::optional<DType> dtype = {});
Tensor mean(const Tensor& input, IntList dims = {}, bool keepdim = false, std::optional<DType> dtype = {});
Tensor nanmean(const Tensor& input, IntList dims = {}, bool keepdim = false, std::optional<DType> dtype = {});
Tensor prod(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
Tensor logsumexp(const Tensor& input, IntList dims, bool keepdim = false);
Tensor trace(const Tensor& input);

/// Ties share the gradient equally.
Tensor amax(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor amin(const Tensor& input, IntList dims = {}, bool keepdim = false);
std::pair<Tensor, Tensor> aminmax(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor max(const Tensor& input);
Tensor min(const Tensor& input);
/// Values and indices. The first of a tie wins, and takes the whole gradient.
std::pair<Tensor, Tensor> max(const Tensor& input, int64_t dim, bool keepdim = false);
std::pair<Tensor, Tensor> min(const Tensor& input, int64_t dim, bool keepdim = false);
/// Without `dim`, the index is into the flattened input.
Tensor argmax(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false);

Tensor all(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor any(const Tensor& input, IntList dims = {}, bool keepdim = false);
Tensor count_nonzero(const Tensor& input, IntList dims = {});
/// These two read their result on the host.
bool equal(const Tensor& a, const Tensor& b);
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);

struct VarianceOptions {
  /// The divisor is the number of elements less this.
  double correction = 1;
  bool keepdim = false;
};
Tensor var(const Tensor& input, IntList dims = {}, const VarianceOptions& options = {});
Tensor std(const Tensor& input, IntList dims = {}, const VarianceOptions& options = {});
std::pair<Tensor, Tensor> var_mean(const Tensor& input, IntList dims = {}, const VarianceOptions& options = {});
std::pair<Tensor, Tensor> std_mean(const Tensor& input, IntList dims = {}, const VarianceOptions& options = {});
/// Rows are variables and columns are observations.
Tensor cov(const Tensor& input, int64_t correction = 1, const Tensor& fweights = {}, const Tensor& aweights = {});
Tensor corrcoef(const Tensor& input);

/// The `p`-norm of the elements along `dims`, taken as one vector. `p` may be zero, negative or infinite.
Tensor vector_norm(const Tensor& input, double p = 2, IntList dims = {}, bool keepdim = false,
                   std::optional<DType> dtype = {});
Tensor dist(const Tensor& a, const Tensor& b, double p = 2);

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
/// Values and indices. The last of a tie wins.
std::pair<Tensor, Tensor> cummax(const Tensor& input, int64_t dim);
std::pair<Tensor, Tensor> cummin(const Tensor& input, int64_t dim);
Tensor logcumsumexp(const Tensor& input, int64_t dim);
Tensor diff(const Tensor& input, int64_t n = 1, int64_t dim = -1, const Tensor& prepend = {},
            const Tensor& append = {});
/// `spacing` is the sample points, or the constant distance between them.
Tensor trapezoid(const Tensor& y, const Operand& spacing = 1, int64_t dim = -1);
Tensor cumulative_trapezoid(const Tensor& y, const Operand& spacing = 1, int64_t dim = -1);

}  // namespace sorus
#pragma GCC visibility pop
