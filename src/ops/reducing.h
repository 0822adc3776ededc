// What the ops that reduce, scan and select along dimensions share.
#pragma once

#include <optional>
#include <utility>

#include "dispatch/dispatch.h"
#include "primitives/check_range.h"
#include "primitives/reduce.h"

namespace sorus {

/// The dimensions that an op reduces. It holds no tensor, so a gradient function may capture it.
class ReducedDims {
 public:
  /// No `dims` means all.
  ReducedDims(const char* op, const Tensor& input, IntList dims, bool keepdim);

  /// The number of elements behind each result.
  int64_t count() const { return count_; }
  Shape list() const;

  struct FoldOptions {
    std::optional<double> divisor = {};
    bool root = false;
    Tensor centers = {};
  };
  /// Runs the primitive, off the tape.
  Tensor fold(prim::Fold fold, const Tensor& input, DType dtype, const FoldOptions& options) const;
  Tensor fold(prim::Fold kind, const Tensor& input, DType dtype) const { return fold(kind, input, dtype, {}); }
  /// A view of a result, or of its gradient, that broadcasts against the input.
  Tensor restore(const Tensor& result) const;

  /// Puts `out` on the tape as the mean of `input`, if that needs a gradient.
  void record_mean(const Tensor& input, const Tensor& out) const;
  /// The same for a result that is one of the elements, all of whose equals share the gradient.
  void record_shared(const char* name, const Tensor& input, const Tensor& out) const;

 private:
  uint64_t mask_ = 0;
  int64_t rank_;
  int64_t count_ = 1;
  bool keepdim_;
};

inline IntList dim_list(const std::optional<int64_t>& dim) { return dim ? IntList(*dim) : IntList(); }

/// The size of a wrapped dimension, which is 1 for a 0-d tensor.
inline int64_t length_along(const Tensor& input, int64_t dim) { return input.dim() == 0 ? 1 : input.sizes()[dim]; }

/// Wraps `dim`, and throws `IndexError` if it is empty.
int64_t nonempty_dim(const char* op, const Tensor& input, int64_t dim);

/// The dtype of a sum or a product: `requested`, else int64 for integers and bools.
DType accumulated_dtype(const Tensor& input, std::optional<DType> requested);
/// `input` converted to `dtype`, unless a kernel that computes in `dtype` would do just that as it reads.
Tensor accumulated_input(const Tensor& input, DType dtype);

/// Runs a primitive that picks values and indices along `dim` from its input 0, and gives the values their gradient.
/// Without `keepdim`, that dimension has size 1 and is dropped.
std::pair<Tensor, Tensor> run_selection(const char* name, const Call& call, int64_t dim, bool keepdim);

/// Throws, when the work runs, unless all of `values` are from `low` to `high`. Returns `used`, or else `values`, as a
/// tensor that depends on the check, so that on a stream nothing is computed from values that failed it.
[[nodiscard]] Tensor check_range(prim::Checked checked, const Tensor& values, Scalar low, Scalar high,
                                 const Tensor& used = {});

/// `clamp_min`, but with the gradient of the identity: how PyTorch keeps a divisor from zero.
Tensor raised_for_stability(const Tensor& divisor, double eps);

/// The products of all elements before each one along `dim`.
Tensor exclusive_cumprod(const Tensor& input, int64_t dim);

}  // namespace sorus
