#include "ops/resample.h"
#include "ops/schema/row.h"
#include "ops/spatial.h"
#include "sorus/ops/convolution.h"
#include "sorus/ops/copy.h"

namespace sorus {
namespace {

/// The steps that take an image's height to (kernel rows, windows down), and its width likewise.
std::array<prim::ResampleAttributes, 2> unfolding(const Spatial& spatial, prim::Pair size, IntList kernel_size,
                                                  IntList dilation, IntList padding, IntList stride) {
  std::array<prim::ResampleAttributes, 2> steps;
  for (const int axis : {0, 1}) {
    prim::Windows windows = {.kernel = spatial.pair("kernel_size", kernel_size, 1, 1)[axis],
                             .stride = spatial.pair("stride", stride, 1, 1)[axis],
                             .padding = spatial.pair("padding", padding, 0, 0)[axis],
                             .dilation = spatial.pair("dilation", dilation, 1, 1)[axis]};
    const int64_t padded = checked_add(spatial.op(), size[axis], 2 * windows.padding);
    const int64_t span = (windows.kernel - 1) * windows.dilation + 1;
    SORUS_CHECK(span <= padded, "{}: a window spans {} elements, but the image has only {}, padding included",
                spatial.op(), span, padded);
    windows.count = (padded - span) / windows.stride + 1;
    checked_mul(spatial.op(), windows.count, windows.kernel);
    steps[axis] = {prim::Resampling::Unfold, axis + 2, size[axis], windows};
  }
  return steps;
}

void check_dtype(const char* op, const Tensor& input) {
  SORUS_CHECK_AS(NotImplementedError, input.is_floating_point() || input.dtype() == DType::Bool,
                 "{}: not implemented for {}", op, input.dtype());
}

}  // namespace

Tensor im2col(const Tensor& input, IntList kernel_size, IntList dilation, IntList padding, IntList stride) {
  const Spatial spatial("unfold", 2, input);
  spatial.check_filled(input);
  check_dtype("unfold", input);
  const Tensor images = spatial.to_images(input);
  const auto steps = unfolding(spatial, {images.size(2), images.size(3)}, kernel_size, dilation, padding, stride);
  const prim::Windows &rows = steps[0].windows, &columns = steps[1].windows;
  const int64_t batch = images.size(0), channels = images.size(1);
  const Tensor spread = view(resample(images, steps, MemoryFormat::Contiguous),
                             {batch, channels * rows.kernel, rows.count, columns.kernel, columns.count});
  return spatial.from_images(view(contiguous(transpose(spread, 2, 3)),
                                  {batch, channels * rows.kernel * columns.kernel, rows.count * columns.count}));
}

Tensor col2im(const Tensor& input, IntList output_size, IntList kernel_size, IntList dilation, IntList padding,
              IntList stride) {
  SORUS_CHECK((input.dim() == 2 || input.dim() == 3) && input.size(-2) > 0 && input.size(-1) > 0,
              "fold: expected a 3-d input, or a 2-d one without a batch, of which only the batch may be empty, but got "
              "shape {}",
              input.sizes());
  check_dtype("fold", input);
  const Spatial spatial("fold", 2, unsqueeze(input, -1));
  auto steps =
      unfolding(spatial, spatial.pair("output_size", output_size, 0, 0), kernel_size, dilation, padding, stride);
  steps[0].transposed = steps[1].transposed = true;
  const prim::Windows &rows = steps[0].windows, &columns = steps[1].windows;
  const int64_t taps = rows.kernel * columns.kernel, windows = checked_mul("fold", rows.count, columns.count);
  SORUS_CHECK(input.size(-2) % taps == 0 && input.size(-1) == windows,
              "fold: expected a multiple of {} rows and {} columns, one for each window, but got shape {}", taps,
              windows, input.sizes());
  const int64_t batch = input.dim() == 3 ? input.size(0) : 1, channels = input.size(-2) / taps;
  const Tensor split = reshape(input, {batch, channels * rows.kernel, columns.kernel, rows.count, columns.count});
  const Tensor spread =
      reshape(transpose(split, 2, 3), {batch, channels, steps[0].resampled_size(), steps[1].resampled_size()});
  return spatial.from_images(resample(spread, steps, MemoryFormat::Contiguous));
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.unfold(input, kernel_size, dilation=1, padding=0, stride=1)", kFunction, im2col},
    {"nn.functional.fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1)", kFunction, col2im},
};

}  // namespace
}  // namespace sorus
