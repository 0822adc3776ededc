// What pooling does alike in any number of dimensions.
#pragma once

#include "core/function_ref.h"
#include "ops/schema/tensor_or_tuple.h"
#include "primitives/resample.h"

namespace sorus {

/// `windows` with their count along an axis of `size` elements. `input` is for the error message.
prim::Windows fit_windows(const char* op, prim::Windows windows, int64_t size, bool ceil_mode, const Tensor& input);

inline prim::Resampling mean_kind(bool count_include_pad) {
  return count_include_pad ? prim::Resampling::PaddedMean : prim::Resampling::Mean;
}

/// Averages over the last dimensions of `input`, which have one of `windows` each.
Tensor window_means(const char* op, const Tensor& input, ListView<prim::Windows> windows, prim::Resampling kind,
                    std::optional<int64_t> divisor, MemoryFormat format);

/// The `p`-norm of each window, from the functions that give each window's maximum and its sum.
Tensor window_norms(const char* op, const Tensor& input, double p, FunctionRef<Tensor(const Tensor&)> maxima,
                    FunctionRef<Tensor(const Tensor&)> sums);

// For schema rows.

inline schema::TensorOrTuple chosen(const std::pair<Tensor, Tensor>& result, bool return_indices) {
  return {return_indices ? schema::box(result) : schema::Value(result.first)};
}

template <auto values, auto with_indices>
schema::TensorOrTuple max_pool_row(const Tensor& input, IntList kernel_size, IntList stride, IntList padding,
                                   IntList dilation, bool ceil_mode, bool return_indices) {
  if (return_indices) return chosen(with_indices(input, kernel_size, stride, padding, dilation, ceil_mode), true);
  return {values(input, kernel_size, stride, padding, dilation, ceil_mode)};
}

template <auto op>
schema::TensorOrTuple adaptive_max_pool_row(const Tensor& input, IntList output_size, bool return_indices) {
  return chosen(op(input, output_size), return_indices);
}

}  // namespace sorus
