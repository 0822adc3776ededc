// A list such as `kernel_size` has one value for each spatial dimension, or a single value for all of them. An empty
// `stride` means the kernel's size. The batch dimension of an input may be left out. An index counts row by row within
// the input's plane or volume.
#pragma once

#include <optional>
#include <utility>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

Tensor max_pool1d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  IntList dilation = 1, bool ceil_mode = false);
Tensor max_pool2d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  IntList dilation = 1, bool ceil_mode = false);
Tensor max_pool3d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  IntList dilation = 1, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool1d_with_indices(const Tensor& input, IntList kernel_size, IntList stride = {},
                                                  IntList padding = 0, IntList dilation = 1, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& input, IntList kernel_size, IntList stride = {},
                                                  IntList padding = 0, IntList dilation = 1, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& input, IntList kernel_size, IntList stride = {},
                                                  IntList padding = 0, IntList dilation = 1, bool ceil_mode = false);

Tensor avg_pool1d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true);
Tensor avg_pool2d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor_override = {});
Tensor avg_pool3d(const Tensor& input, IntList kernel_size, IntList stride = {}, IntList padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor_override = {});

Tensor lp_pool1d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false);
Tensor lp_pool2d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false);
Tensor lp_pool3d(const Tensor& input, double norm_type, IntList kernel_size, IntList stride = {},
                 bool ceil_mode = false);

Tensor adaptive_avg_pool1d(const Tensor& input, IntList output_size);
Tensor adaptive_avg_pool2d(const Tensor& input, IntList output_size);
Tensor adaptive_avg_pool3d(const Tensor& input, IntList output_size);
/// The values and their indices.
std::pair<Tensor, Tensor> adaptive_max_pool1d(const Tensor& input, IntList output_size);
std::pair<Tensor, Tensor> adaptive_max_pool2d(const Tensor& input, IntList output_size);
std::pair<Tensor, Tensor> adaptive_max_pool3d(const Tensor& input, IntList output_size);

/// Zeros, with the maxima back at their indices. An empty `output_size` means the least size that pools to the input's.
Tensor max_unpool1d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride = {},
                    IntList padding = 0, IntList output_size = {});
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride = {},
                    IntList padding = 0, IntList output_size = {});
Tensor max_unpool3d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride = {},
                    IntList padding = 0, IntList output_size = {});

}  // namespace sorus
#pragma GCC visibility pop
