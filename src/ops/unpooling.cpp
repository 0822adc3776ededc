// The partial inverse of max pooling.
#include "ops/schema/row.h"
#include "ops/spatial.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pooling.h"

namespace sorus {
namespace {

Tensor max_unpool(const char* op, int64_t dims, const Tensor& input, const Tensor& indices, IntList kernel_size,
                  IntList stride, IntList padding, IntList output_size) {
  const Spatial spatial(op, dims, input);
  spatial.check_filled(input);
  SORUS_CHECK(indices.dtype() == DType::Int64 && indices.sizes() == input.sizes(),
              "{}: expected int64 indices of shape {}, but got {} of shape {}", op, input.sizes(), indices.dtype(),
              indices.sizes());
  const int64_t given = std::ssize(output_size), first = input.dim() - dims;
  SORUS_CHECK_AS(ValueError, given == 0 || given == dims || given == dims + 2 || given == input.dim(),
                 "{}: output_size must have {} or {} values, but is {}", op, dims, dims + 2, output_size);
  Shape sizes = input.sizes();
  for (int64_t axis = 0; axis < dims; ++axis) {
    const auto along = [&](const char* name, IntList values, int64_t least) {
      spatial.pair(name, values, least, 0);
      return values[values.size() == 1 ? 0 : axis];
    };
    const int64_t step = along("stride", stride.empty() ? kernel_size : stride, 1);
    const int64_t usual = checked_add(op, checked_mul(op, input.size(first + axis) - 1, step),
                                      along("kernel_size", kernel_size, 1) - 2 * along("padding", padding, 0));
    const int64_t size = given == 0 ? usual : output_size.last(dims)[axis];
    SORUS_CHECK_AS(ValueError, size >= 0 && size > usual - step && size - step < usual,
                   "{}: an output size of {} does not pool to {}; it must be within {} of {}", op, size,
                   input.size(first + axis), step - 1, usual);
    sizes[first + axis] = size;
  }
  const Tensor zeros = flatten(new_zeros(input, sizes), first);
  const Tensor result = view(scatter(zeros, first, flatten(indices, first), flatten(input, first)), sizes);
  return dims == 2 ? contiguous(result, suggested_format(input)) : result;
}

}  // namespace

Tensor max_unpool1d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride, IntList padding,
                    IntList output_size) {
  return max_unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size);
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride, IntList padding,
                    IntList output_size) {
  return max_unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size);
}

Tensor max_unpool3d(const Tensor& input, const Tensor& indices, IntList kernel_size, IntList stride, IntList padding,
                    IntList output_size) {
  return max_unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size);
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.max_unpool1d(input, indices, kernel_size, stride=None, padding=0, output_size=None)", kFunction,
     max_unpool1d},
    {"nn.functional.max_unpool2d(input, indices, kernel_size, stride=None, padding=0, output_size=None)", kFunction,
     max_unpool2d},
    {"nn.functional.max_unpool3d(input, indices, kernel_size, stride=None, padding=0, output_size=None)", kFunction,
     max_unpool3d},
};

}  // namespace
}  // namespace sorus
