#include "backends/cpu/conv/correlation.h"

#include "primitives/convolution.h"
#include "sorus/runtime.h"

namespace sorus::cpu::conv {
namespace {

constexpr double kFlopsWorthThreads = 2e5;

ImageStrides strides_of(const Layout& image) {
  return {image.strides[0], image.strides[1], image.strides[2], image.strides[3]};
}

Axis make_axis(Correlation::Kind kind, const prim::ConvolutionAttributes& attributes, size_t axis, int64_t source_size,
               int64_t target_size, int64_t kernel_size) {
  const int64_t stride = attributes.stride[axis];
  const auto reach = [&](int64_t index) { return index * attributes.dilation[axis] - attributes.padding[axis]; };
  Axis result = {source_size, target_size, 1, 1, kernel_size};
  if (kind == Correlation::Kind::Transpose) {
    result.target_step = stride;
    result.phases.resize(std::min(stride, target_size));
    for (int64_t index = kernel_size - 1; index >= 0; --index) {
      const int64_t phase = (reach(index) % stride + stride) % stride;
      if (phase < target_size) result.phases[phase].push_back({index, (phase - reach(index)) / stride});
    }
  } else {
    result.source_step = stride;
    result.phases.resize(1);
    for (int64_t index = 0; index < kernel_size; ++index) result.phases[0].push_back({index, reach(index)});
  }
  if (kind != Correlation::Kind::Weight) {
    for (std::vector<Tap>& taps : result.phases) {
      std::erase_if(taps, [&](const Tap& tap) { return result.inside(tap.offset, result.positions()).size() == 0; });
    }
  }
  return result;
}

bool is_pointwise(const Axis& axis) {
  return axis.kernel_size == 1 && axis.source_step == 1 && axis.target_step == 1 &&
         axis.source_size == axis.target_size && axis.phases[0].size() == 1 && axis.phases[0][0].offset == 0;
}

}  // namespace

Correlation::Correlation(const Signature& signature, Kind kind) {
  const auto attributes = signature.attributes.as<prim::ConvolutionAttributes>();
  const Layout& from = signature.inputs[0];
  const Layout& to = kind == Kind::Weight ? signature.inputs[1] : signature.outputs[0];
  const Layout& kernel = kind == Kind::Weight ? signature.outputs[0] : signature.inputs[1];
  batch = from.sizes[0];
  groups = attributes.groups;
  inputs = from.sizes[1] / groups;
  outputs = to.sizes[1] / groups;
  rows = make_axis(kind, attributes, 0, from.sizes[2], to.sizes[2], kernel.sizes[2]);
  columns = make_axis(kind, attributes, 1, from.sizes[3], to.sizes[3], kernel.sizes[3]);
  source = strides_of(from);
  target = strides_of(to);
  weight = {kernel.sizes[0] / groups * kernel.strides[0], kernel.strides[0], kernel.strides[1], kernel.strides[2],
            kernel.strides[3]};
  if (kind == Kind::Transpose) std::swap(weight.output, weight.input);

  // To a 1x1 kernel an image is one long row.
  const int64_t width = columns.source_size;
  if (is_pointwise(rows) && is_pointwise(columns) && source.row == width * source.column &&
      target.row == width * target.column) {
    columns.source_size = columns.target_size = rows.source_size * width;
    rows.source_size = rows.target_size = 1;
  }
}

double Correlation::flops() const {
  return 2.0 * static_cast<double>(batch * positions()) * static_cast<double>(groups * outputs * inputs * taps());
}

int Correlation::workers() const { return flops() < kFlopsWorthThreads ? 1 : get_num_threads(); }

}  // namespace sorus::cpu::conv
