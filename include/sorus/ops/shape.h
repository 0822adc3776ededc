// Ops that join, pad and rearrange tensors. Unlike views, they copy.
#pragma once

#include <optional>
#include <vector>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

Tensor cat(TensorList tensors, int64_t dim = 0);
Tensor stack(TensorList tensors, int64_t dim = 0);
Tensor hstack(TensorList tensors);
Tensor vstack(TensorList tensors);
Tensor dstack(TensorList tensors);
Tensor column_stack(TensorList tensors);
Tensor block_diag(TensorList tensors);

enum class PadMode : uint8_t { Constant, Reflect, Replicate, Circular };

/// `widths` holds pairs (before, after), starting with the last dimension. A negative width crops.
Tensor pad(const Tensor& input, IntList widths, PadMode mode = PadMode::Constant, Scalar value = 0);
Tensor constant_pad_nd(const Tensor& input, IntList widths, Scalar value = 0);

Tensor flip(const Tensor& input, IntList dims);
Tensor fliplr(const Tensor& input);
Tensor flipud(const Tensor& input);
Tensor roll(const Tensor& input, IntList shifts, IntList dims = {});
Tensor rot90(const Tensor& input, int64_t k = 1, IntList dims = {0, 1});

Tensor repeat(const Tensor& input, IntList repeats);
Tensor tile(const Tensor& input, IntList repeats);
/// With a tensor of repeats, it reads their sum unless `output_size` gives it.
Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<int64_t> dim = {},
                         std::optional<int64_t> output_size = {});

Tensor tril(const Tensor& input, int64_t diagonal = 0);
Tensor triu(const Tensor& input, int64_t diagonal = 0);
Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset = 0, const TensorOptions& options = {});
Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset = 0, const TensorOptions& options = {});
Tensor diag(const Tensor& input, int64_t diagonal = 0);
Tensor diag_embed(const Tensor& input, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);
Tensor diagflat(const Tensor& input, int64_t offset = 0);
const Tensor& fill_diagonal_(const Tensor& target, Scalar value, bool wrap = false);

enum class GridIndexing : uint8_t { Ij, Xy };

std::vector<Tensor> meshgrid(TensorList tensors, GridIndexing indexing = GridIndexing::Ij);
Tensor cartesian_prod(TensorList tensors);

/// A copy of `input` with `source` in the place of the view of the same name.
Tensor slice_scatter(const Tensor& input, const Tensor& source, int64_t dim = 0, std::optional<int64_t> start = {},
                     std::optional<int64_t> end = {}, int64_t step = 1);
Tensor select_scatter(const Tensor& input, const Tensor& source, int64_t dim, int64_t index);
Tensor diagonal_scatter(const Tensor& input, const Tensor& source, int64_t offset = 0, int64_t dim1 = 0,
                        int64_t dim2 = 1);

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor);
Tensor channel_shuffle(const Tensor& input, int64_t groups);

}  // namespace sorus
#pragma GCC visibility pop
