#include "graph/channels_last.h"

namespace sorus::graph {

Layout channels_last(const Layout& images) {
  Layout result = images;
  result.strides[1] = 1;
  int64_t stride = images.sizes[1];
  for (int64_t dim = images.dim() - 1; dim > 1; --dim)
    result.strides[dim] = std::exchange(stride, stride * images.sizes[dim]);
  result.strides[0] = stride;
  return result;
}

bool order_matters(const Layout& layout) {
  return layout.present && layout.dim() >= 3 && layout.sizes[1] > 1 &&
         layout.numel() > layout.sizes[0] * layout.sizes[1];
}

std::optional<Operand> find_in_twin(const Operand& view, const Operand& twin) {
  if (view.layout.dtype != twin.layout.dtype || view.layout.numel() == 0) return std::nullopt;
  // An offset has three digits: the image, the channel and the pixel. The view must never carry from one to the next.
  const int64_t channels = twin.layout.sizes[1], image = twin.layout.strides[0], pixels = image / channels;
  int64_t last_channel = 0, last_pixel = 0;
  const auto convert = [&](int64_t step, int64_t count) {
    const int64_t channel = step % image / pixels, pixel = step % pixels;
    last_channel += channel * count;
    last_pixel += pixel * count;
    return step / image * image + pixel * channels + channel;
  };
  const int64_t width = element_size(view.layout.dtype);
  Operand found = {twin.buffer, convert(view.offset / width, 1) * width, view.layout};
  for (int64_t dim = 0; dim < view.layout.dim(); ++dim) {
    found.layout.strides[dim] = convert(view.layout.strides[dim], view.layout.sizes[dim] - 1);
  }
  if (last_channel >= channels || last_pixel >= pixels) return std::nullopt;
  return found;
}

}  // namespace sorus::graph
