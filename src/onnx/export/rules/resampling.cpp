// Average pooling, interpolation and unfolding. Each is one call for each dimension, which a runtime takes as one node.
#include <bit>
#include <cmath>

#include "core/element.h"
#include "dispatch/dispatch.h"
#include "onnx/export/formula.h"
#include "onnx/export/rules/windows.h"
#include "primitives/resample.h"

namespace sorus::onnx::exporting {
namespace {

using prim::ResampleAttributes;
using prim::Resampling;

/// One call.
struct Pass : Axis {
  explicit Pass(const Step& step) {
    const auto fields =
        step.attributes<ResampleAttributes>([](auto& all) { all.size = all.windows.count = all.format = 0; });
    windows = fields.windows;
    size = step.attribute<ResampleAttributes>([](const auto& all) { return all.size; });
    count = step.attribute<ResampleAttributes>([](const auto& all) { return all.windows.count; });
    kind = fields.kind;
    dim = fields.dim;
    factor = std::bit_cast<double>(fields.scale_factor);
    is_aligned = fields.align_corners != 0;
    is_transposed = fields.transposed != 0;
  }

  bool is_nearest() const { return kind == Resampling::Nearest || kind == Resampling::NearestExact; }

  /// The scale with which `Resize` finds the same size and the same positions; zero if only the size will do.
  float scale() const {
    const double wanted = factor > 0 ? factor : static_cast<double>(count[0]) / static_cast<double>(size[0]);
    // Then its product with any size that a tensor may have is exact in float32.
    const double sixteenths = wanted * 16;
    const bool is_exact = sixteenths == std::trunc(sixteenths) && sixteenths <= 1024;
    const Int scaled = size * static_cast<int64_t>(sixteenths);
    return is_exact && ((factor > 0 && !is_aligned) || scaled == count * 16) ? static_cast<float>(wanted) : 0;
  }

  /// Whether ONNX has an operator for it.
  bool has_operator(DType dtype) {
    if (is_transposed || dim < 2 || compute_dtype(dtype) != DType::Float32) return false;
    if (kind == Resampling::Mean || kind == Resampling::PaddedMean) return make_regular(*this);
    if (is_nearest()) return scale() >= 1 && scale() == std::trunc(scale());
    return (kind == Resampling::Linear || kind == Resampling::Cubic) && (factor == 0 || is_aligned || scale() > 0);
  }

  Resampling kind;
  int64_t dim;
  double factor;
  bool is_aligned;
  bool is_transposed;
};

Wire resized(Builder& builder, Wire x, const std::vector<Pass>& passes) {
  const Pass& first = passes.front();
  const HostTensor scales = allocate_on_host(DType::Float32, x->dim());
  std::fill_n(static_cast<float*>(scales.data), x->dim(), 1.0F);
  Ints sizes = x->sizes;
  for (const Pass& pass : passes) {
    static_cast<float*>(scales.data)[pass.dim] = pass.scale();
    sizes[pass.dim] = pass.count;
  }
  const bool has_scales = first.scale() > 0;
  std::vector<Attribute> attributes = {{"mode", first.is_nearest()                 ? "nearest"
                                                : first.kind == Resampling::Linear ? "linear"
                                                                                   : "cubic"},
                                       {"coordinate_transformation_mode", first.is_nearest() ? "asymmetric"
                                                                          : first.is_aligned ? "align_corners"
                                                                                             : "half_pixel"}};
  if (first.is_nearest()) attributes.emplace_back("nearest_mode", "floor");
  return builder.op("Resize",
                    {x, nullptr, has_scales ? builder.constant(scales.tensor) : nullptr,
                     has_scales ? nullptr : builder.integers(sizes)},
                    {x->dtype, sizes}, attributes);
}

Wire averaged(Builder& builder, Wire x, const std::vector<Pass>& passes) {
  std::vector<Axis> axes;
  for (int64_t dim = 2; dim < x->dim(); ++dim)
    axes.push_back({{.count = 0, .kernel = 1, .stride = 1}, x->sizes[dim], x->sizes[dim]});
  for (const Pass& pass : passes) axes[pass.dim - 2] = static_cast<const Axis&>(pass);
  return pool(builder, "AveragePool", x, axes, {{"count_include_pad", passes[0].kind == Resampling::PaddedMean}})
      .outputs.data();
}

Wire gathered(Builder& builder, Wire x, int64_t dim, Wire places) {
  Ints sizes = x->sizes;
  sizes.insert(sizes.erase(sizes.begin() + dim), places->sizes.begin(), places->sizes.end());
  return builder.op("Gather", {x, places}, {x->dtype, sizes}, {{"axis", dim}});
}

/// The sum along `dim` of the elements at `places`, [rows, width], times their `weights`.
Wire blended(Builder& builder, Wire x, int64_t dim, Wire places, Wire weights) {
  Ints sizes = weights->sizes;
  sizes.resize(x->dim() - dim + 1, 1);
  weights = builder.reshape(builder.cast(weights, x->dtype), sizes);
  const Wire terms =
      build_formula(builder, "select(b == 0, 0, a) * b", {gathered(builder, x, dim, places), weights}, x->dtype);
  return reduced(builder, "ReduceSum", terms, {dim + 1});
}

/// Any resampling of a fixed size, with the very weights that Sorus uses.
Wire by_matrix(const Step& step, Wire x, int64_t dim) {
  const prim::SparseMatrix matrix =
      prim::resample_matrix(step.first().attributes.as<ResampleAttributes>(), step.inputs[0].dtype);
  int64_t width = 1;
  for (int64_t row = 0; row < matrix.rows(); ++row)
    width = std::max(width, matrix.starts[row + 1] - matrix.starts[row]);
  const HostTensor places = allocate_on_host(DType::Int64, {matrix.rows(), width});
  const HostTensor weights = allocate_on_host(x->dtype, {matrix.rows(), width});
  for (int64_t index = 0; index < matrix.rows() * width; ++index) {
    const int64_t at = matrix.starts[index / width] + index % width;
    const auto entry = at < matrix.starts[index / width + 1] ? matrix.entries[at] : prim::SparseMatrix::Entry{0, 0};
    static_cast<int64_t*>(places.data)[index] = entry.column;
    store_element(static_cast<char*>(weights.data) + index * element_size(x->dtype), x->dtype, entry.weight);
  }
  return blended(step.builder, x, dim, step.builder.constant(places.tensor), step.builder.constant(weights.tensor));
}

/// Rounds as Sorus does, since that decides which neighbour is nearest.
Wire nearest(const Step& step, Wire x, const Pass& pass) {
  Builder& builder = step.builder;
  const DType real = x->dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const Wire size = builder.integer(pass.size, real);
  const Wire spacing = pass.factor > 0 ? builder.scalar(1 / pass.factor, real)
                                       : builder.map("Div", {size, builder.integer(pass.count, real)});
  Wire rows = builder.iota(pass.count);
  if (pass.factor > 0 && !pass.size.is_fixed()) {
    const Wire scaled =
        builder.map("Mul", {builder.integer(pass.size, DType::Float64), builder.scalar(pass.factor, DType::Float64)});
    rows = builder.op("Range", {builder.integer(0), builder.cast(scaled, DType::Int64), builder.integer(1)}, *rows);
    builder.offer_sizes(rows);
  }
  const Wire places = build_formula(
      builder, pass.kind == Resampling::Nearest ? "minimum(a * b, c - 1)" : "minimum((a + 0.5) * b, c - 1)",
      {builder.cast(rows, real), spacing, size}, real);
  return gathered(builder, x, pass.dim, builder.cast(places, DType::Int64));
}

/// Each window's first element, then each window's second, and so on.
Wire unfolded(Builder& builder, Wire x, const Pass& pass) {
  const prim::Windows& windows = pass.windows;
  Axes pads(2 * x->dim());
  pads[pass.dim] = pads[x->dim() + pass.dim] = windows.padding;
  Output padded = *x;
  padded.sizes[pass.dim] = pass.size + 2 * windows.padding;
  const int64_t span = (windows.kernel - 1) * windows.dilation + 1;
  if (pass.count != (padded.sizes[pass.dim] - span) / windows.stride + 1) unsupported("its padding is uneven");
  if (windows.padding > 0) x = builder.op("Pad", {x, builder.integers(pads)}, padded);
  // Slices leave the count to the runtime, whatever formula it follows.
  Wires parts;
  for (int64_t index = 0; index < windows.kernel; ++index) {
    const int64_t start = index * windows.dilation, end = start + 1 - span;
    padded.sizes[pass.dim] = pass.count;
    parts.push_back(builder.op("Slice",
                               {x, builder.integers(Axes{start}), builder.integers(Axes{end == 0 ? INT64_MAX : end}),
                                builder.integers(Axes{pass.dim}), builder.integers(Axes{windows.stride})},
                               padded));
  }
  builder.offer_sizes(parts.front());
  return builder.concat(parts, pass.dim);
}

/// Adaptive windows of a dynamic size.
Wire adaptive_means(Builder& builder, Wire x, const Pass& pass) {
  const Wires bounds = {builder.iota(pass.count, 0, 2), builder.integer(pass.size), builder.integer(pass.count)};
  const Wire first = build_formula(builder, "a * b / c", bounds, DType::Int64);
  const Wire width =
      builder.map("Sub", {build_formula(builder, "((a + 1) * b + c - 1) / c", bounds, DType::Int64), first});
  const Wire places = builder.iota(pass.size, 1, 2);
  const Wire is_inside = build_formula(builder, "a >= b && a < b + c", {places, first, width}, DType::Int64);
  return blended(builder, x, pass.dim, places,
                 builder.map("Div", {builder.cast(is_inside, x->dtype), builder.cast(width, x->dtype)}));
}

/// Whether `later` is the next dimension of the op that `earlier` is a part of, and one node can do both.
bool continues(const Step& earlier, const Step& later, const std::vector<Pass>& passes) {
  if (earlier.first().primitive != &prim::resample || earlier.outputs[0].buffer != later.inputs[0].buffer ||
      earlier.outputs[0].sizes != later.inputs[0].sizes || earlier.outputs[0].strides != later.inputs[0].strides ||
      earlier.first().origin.line != later.first().origin.line) {
    return false;
  }
  Pass pass(earlier);
  const Pass& last = passes.front();
  const bool is_mean = pass.kind == Resampling::Mean || pass.kind == Resampling::PaddedMean;
  const bool is_new = std::ranges::count(passes, pass.dim, &Pass::dim) == 0;
  return is_new && pass.has_operator(earlier.inputs[0].dtype) && pass.kind == last.kind &&
         pass.is_aligned == last.is_aligned && (is_mean || (pass.scale() > 0) == (last.scale() > 0));
}

void translate_resample(const Step& step) {
  Builder& builder = step.builder;
  const DType dtype = compute_dtype(step.inputs[0].dtype);
  Pass pass(step);
  if (pass.has_operator(dtype)) {
    std::vector<Pass> passes = {pass};
    const Step* first = &step;
    while (first->previous != nullptr && continues(*first->previous, *first, passes)) {
      first = first->previous;
      passes.emplace_back(*first).has_operator(dtype);
    }
    const Wire x = first->input(0, dtype);
    const bool is_mean = pass.kind == Resampling::Mean || pass.kind == Resampling::PaddedMean;
    const Wire result = is_mean ? averaged(builder, x, passes) : resized(builder, x, passes);
    builder.offer_sizes(result);
    return step.output(0, result);
  }
  const Wire x = step.input(0, dtype);
  if (pass.is_nearest() && !pass.is_transposed) return step.output(0, nearest(step, x, pass));
  if (pass.kind == Resampling::Unfold && !pass.is_transposed) return step.output(0, unfolded(builder, x, pass));
  if (pass.size.is_fixed() && pass.count.is_fixed()) return step.output(0, by_matrix(step, x, pass.dim));
  if (pass.kind != Resampling::Mean || !pass.windows.adaptive() || pass.is_transposed) {
    unsupported("with these options, the dimensions that it resamples must be fixed");
  }
  step.output(0, adaptive_means(builder, x, pass));
}

const Rule kResample(prim::resample, translate_resample);

}  // namespace
}  // namespace sorus::onnx::exporting
