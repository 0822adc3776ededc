// New tensors. What `options` leaves out comes from the input for the `*_like` and `new_*` forms, and otherwise from
// the values given, `get_default_dtype()` and `get_default_device()`.
#pragma once

#include <concepts>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <vector>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

Tensor empty(IntList sizes, const TensorOptions& options = {});
Tensor zeros(IntList sizes, const TensorOptions& options = {});
Tensor ones(IntList sizes, const TensorOptions& options = {});
Tensor full(IntList sizes, Scalar value, const TensorOptions& options = {});
Tensor empty_strided(IntList sizes, IntList strides, const TensorOptions& options = {});
/// A 0-d tensor, of the default dtype whatever the kind of `value`.
Tensor scalar_tensor(Scalar value, const TensorOptions& options = {});

/// These take the input's sizes and the order of its strides.
Tensor empty_like(const Tensor& input, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& input, const TensorOptions& options = {});
Tensor ones_like(const Tensor& input, const TensorOptions& options = {});
Tensor full_like(const Tensor& input, Scalar value, const TensorOptions& options = {});

/// These take only the input's dtype and device.
Tensor new_empty(const Tensor& input, IntList sizes, const TensorOptions& options = {});
Tensor new_zeros(const Tensor& input, IntList sizes, const TensorOptions& options = {});
Tensor new_ones(const Tensor& input, IntList sizes, const TensorOptions& options = {});
Tensor new_full(const Tensor& input, IntList sizes, Scalar value, const TensorOptions& options = {});
Tensor new_empty_strided(const Tensor& input, IntList sizes, IntList strides, const TensorOptions& options = {});

// The templates below are templates only for GCC 12's sake: it ignores designators when it chooses an overload, and
// would take `{.requires_grad = true}` for a number or for sizes.

/// int64 unless one of the numbers is floating-point.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options);
template <std::convertible_to<Scalar> End>
Tensor arange(Scalar start, End end, const TensorOptions& options = {}) {
  return arange(start, end, 1, options);
}
template <std::convertible_to<Scalar> Step>
Tensor arange(Scalar start, Scalar end, Step step) {
  return arange(start, end, step, TensorOptions());
}
Tensor linspace(const Operand& start, const Operand& end, int64_t steps, const TensorOptions& options = {});
Tensor logspace(const Operand& start, const Operand& end, int64_t steps, double base = 10,
                const TensorOptions& options = {});
Tensor eye(int64_t size, const TensorOptions& options = {});
Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options);
template <std::integral Columns>
Tensor eye(int64_t rows, Columns columns) {
  return eye(rows, columns, TensorOptions());
}

/// A periodic window is the symmetric one of `length + 1` without its last element.
Tensor bartlett_window(int64_t length, bool periodic = true, const TensorOptions& options = {});
Tensor blackman_window(int64_t length, bool periodic = true, const TensorOptions& options = {});
Tensor hann_window(int64_t length, bool periodic = true, const TensorOptions& options = {});
Tensor hamming_window(int64_t length, bool periodic = true, double alpha = 0.54, double beta = 0.46,
                      const TensorOptions& options = {});

namespace detail {

/// Borrows the elements of a vector, an array or a span.
struct HostArray {
  template <class Values>
    requires requires(const Values& values) { std::data(values) + std::size(values); }
  HostArray(const Values& values)
      : data(std::data(values)),
        size(static_cast<int64_t>(std::size(values))),
        dtype(dtype_of<std::remove_cvref_t<decltype(*std::data(values))>>()) {}

  const void* data;
  int64_t size;
  DType dtype;
};

Tensor copy_from_host(std::initializer_list<Scalar> values, IntList sizes, const TensorOptions& options);
Tensor copy_from_host(HostArray values, IntList sizes, const TensorOptions& options);
void copy_to_host(const Tensor& input, DType dtype, void* values);

}  // namespace detail

/// A tensor of literals in row-major order: `tensor({1, 2, 3, 4}, {2, 2})`. As in Python, integers make int64 and
/// floating-point numbers the default dtype. Without `sizes` it has one dimension.
Tensor tensor(std::initializer_list<Scalar> values, const TensorOptions& options = {});
template <class = void>
Tensor tensor(std::initializer_list<Scalar> values, IntList sizes, const TensorOptions& options = {}) {
  return detail::copy_from_host(values, sizes, options);
}

/// A copy of a vector, an array or a span, with the dtype of its elements. `from_blob` shares memory instead.
Tensor tensor(detail::HostArray values, const TensorOptions& options = {});
template <class = void>
Tensor tensor(detail::HostArray values, IntList sizes, const TensorOptions& options = {}) {
  return detail::copy_from_host(values, sizes, options);
}

/// The elements in row-major order, converted to `T`.
template <class T>
std::vector<T> to_vector(const Tensor& input) {
  // `std::vector<bool>` holds no array of bools.
  std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(static_cast<size_t>(input.numel()));
  detail::copy_to_host(input, dtype_of<T>(), values.data());
  if constexpr (std::is_same_v<T, bool>) {
    return std::vector<bool>(values.begin(), values.end());
  } else {
    return values;
  }
}

}  // namespace sorus
#pragma GCC visibility pop
