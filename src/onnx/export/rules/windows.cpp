// Convolution and pooling.
#include "onnx/export/rules/windows.h"

#include "dispatch/exporter.h"
#include "primitives/convolution.h"
#include "primitives/max_pool.h"

namespace sorus::onnx::exporting {
namespace {

struct Convolution {
  bool is_transposed;
  IntList strides, padding, dilations;
  int64_t groups;
};

/// It has as many spatial dimensions as strides. Any before those have size 1.
void convolve(const Step& step, const Convolution& convolution) {
  Builder& builder = step.builder;
  const DType dtype = product_dtype(step.inputs[0].dtype);
  if (!is_floating_point(dtype)) unsupported("ONNX has it only for floating-point tensors");
  const auto narrowed = [&](Ints sizes) {
    sizes.erase(sizes.begin() + 2, sizes.end() - std::ssize(convolution.strides));
    return sizes;
  };
  const Wire x = builder.reshape(step.input(0, dtype), narrowed(step.inputs[0].sizes));
  const Wire weight = builder.reshape(step.input(1, dtype), narrowed(step.inputs[1].sizes));
  const Ints sizes = narrowed(step.outputs[0].sizes);
  Axes kernel, pads(convolution.padding.begin(), convolution.padding.end()), extra;
  for (size_t axis = 0; axis < convolution.strides.size(); ++axis) {
    const int64_t stride = convolution.strides[axis], padding = convolution.padding[axis];
    const Int &in = x->sizes[2 + axis], &out = sizes[2 + axis];
    const Int window = (weight->sizes[2 + axis] - 1) * convolution.dilations[axis] + 1;
    // What lies beyond symmetric padding.
    Int rest = convolution.is_transposed ? out - ((in - 1) * stride + window - 2 * padding)
                                         : (out - 1) * stride + window - in - 2 * padding;
    if (!convolution.is_transposed && out == (in + 2 * padding - window) / stride + 1) rest = 0;
    if (!window.is_fixed() || !rest.is_fixed()) unsupported("its kernel or its padding depends on a dynamic size");
    kernel.push_back(weight->sizes[2 + axis][0]);
    // Runtimes refuse an output padding of a whole stride, so less is cropped instead.
    extra.push_back(std::max(std::clamp<int64_t>(rest[0], 0, stride - 1), rest[0] - padding));
    pads.push_back(padding + (convolution.is_transposed ? extra.back() - rest[0] : rest[0]));
  }
  std::vector<Attribute> options = {{"kernel_shape", kernel},
                                    {"strides", Axes(convolution.strides.begin(), convolution.strides.end())},
                                    {"dilations", Axes(convolution.dilations.begin(), convolution.dilations.end())},
                                    {"pads", pads},
                                    {"group", convolution.groups}};
  if (convolution.is_transposed) options.emplace_back("output_padding", extra);
  const Wire result = builder.op(convolution.is_transposed ? "ConvTranspose" : "Conv",
                                 {x, weight, step.input(2, dtype)}, {dtype, sizes}, options);
  builder.offer_sizes(result);
  step.output(0, result);
}

void translate_convolution(const Step& step) {
  const auto attributes = step.attributes<prim::ConvolutionAttributes>([](auto& fields) {
    fields.size = {};
    fields.channels_last = 0;
  });
  // A 1-d op reaches the primitive with a height of one, as a view of its weight.
  const Node* const view = producer(step.input(1), "Reshape");
  const bool is_flat = view != nullptr && view->inputs[0]->dim() == 3 && step.inputs[0].sizes[2] == 1 &&
                       step.inputs[1].sizes[2] == 1 && step.outputs[0].sizes[2] == 1 && attributes.padding[0] == 0;
  const size_t dims = is_flat ? 1 : 2;
  convolve(step, {step.first().primitive == &prim::convolution_transpose, IntList(attributes.stride).last(dims),
                  IntList(attributes.padding).last(dims), IntList(attributes.dilation).last(dims), attributes.groups});
}

void translate_volume_convolution(const Step& step) {
  const auto attributes = step.attributes<prim::VolumeConvolutionAttributes>();
  convolve(step,
           {attributes.transposed != 0, attributes.stride, attributes.padding, attributes.dilation, attributes.groups});
}

void translate_max_pool(const Step& step) {
  Builder& builder = step.builder;
  const auto attributes = step.attributes<prim::MaxPoolAttributes>(
      [](auto& fields) { fields.rows.count = fields.columns.count = fields.channels_last = 0; });
  const DType dtype = step.inputs[0].dtype;
  const Wire x = step.input(0, is_floating_point(dtype) ? product_dtype(dtype) : DType::Float64);
  const Ints& sizes = step.outputs[0].sizes;
  const Int plane = x->sizes[2] * x->sizes[3];
  if (attributes.rows.adaptive() && sizes[2] * sizes[3] == 1) {
    const Wire rows = builder.reshape(x, {sizes[0], sizes[1], plane});
    step.output(0, reduced(builder, "ReduceMax", x, {2, 3}));
    return step.output(1, builder.op("ArgMax", {rows}, {DType::Int64, {sizes[0], sizes[1], 1}}, {{"axis", 2}}));
  }
  std::vector<Axis> axes = {{attributes.rows, x->sizes[2], sizes[2]}, {attributes.columns, x->sizes[3], sizes[3]}};
  if (!make_regular(axes[0]) || !make_regular(axes[1]))
    unsupported("its windows are uneven, or depend on a dynamic size");
  step.output(0, pool(builder, "MaxPool", x, axes, {}).outputs.data());
  // ONNX counts through all the planes.
  const Wire places = &pool(builder, "MaxPool", x, axes, {}, true).outputs[1];
  step.output(1, builder.map("Mod", {places, builder.integer(plane)}));
}

const Rule kRules[] = {
    {prim::convolution, translate_convolution},
    {prim::convolution_transpose, translate_convolution},
    {prim::volume_convolution, translate_volume_convolution},
    {prim::max_pool, translate_max_pool},
};

}  // namespace

const Node& pool(Builder& builder, const char* type, Wire x, const std::vector<Axis>& axes,
                 std::vector<Attribute> attributes, bool with_indices) {
  const auto rounds_down = [](const Axis& axis) {
    const prim::Windows& windows = axis.windows;
    return axis.count ==
           (axis.size + 2 * windows.padding - (windows.kernel - 1) * windows.dilation - 1) / windows.stride + 1;
  };
  const bool rounds_up = !std::ranges::all_of(axes, rounds_down);
  Axes kernel, strides, dilations, pads;
  Ints sizes = {x->sizes[0], x->sizes[1]};
  bool has_extra = false;
  for (const auto& [windows, size, count] : axes) {
    kernel.push_back(windows.kernel);
    strides.push_back(windows.stride);
    dilations.push_back(windows.dilation);
    pads.push_back(windows.padding);
    sizes.push_back(count);
    const Int room = size + 2 * windows.padding - (windows.kernel - 1) * windows.dilation - 1;
    const Int most = (room + windows.stride - 1) / windows.stride + 1;
    if (rounds_up && count != smaller(most, (size + windows.padding - 1) / windows.stride + 1)) {
      unsupported("its dimensions are rounded in different ways");
    }
    has_extra = has_extra || (rounds_up && count != most);
  }
  // Before opset 22, runtimes disagree on a last window that starts in the padding.
  if (has_extra && builder.opset() < 22)
    unsupported("with this ceil_mode and padding, it needs an opset_version of 22 or more");
  pads.resize(2 * axes.size());
  std::copy_n(pads.begin(), axes.size(), pads.begin() + std::ssize(axes));
  attributes.insert(attributes.end(),
                    {{"kernel_shape", kernel}, {"strides", strides}, {"pads", pads}, {"ceil_mode", rounds_up}});
  if (std::ranges::max(dilations) > 1) attributes.emplace_back("dilations", dilations);
  Node node = {.text = type, .inputs = {x}, .outputs = {{x->dtype, sizes}}, .attributes = std::move(attributes)};
  if (with_indices) node.outputs.push_back({DType::Int64, sizes});
  const Node& added = builder.add(std::move(node));
  if (!with_indices) builder.offer_sizes(added.outputs.data());
  return added;
}

bool make_regular(Axis& axis) {
  if (!axis.windows.adaptive()) return true;
  const Int width = axis.size / axis.count;
  if (!width.is_fixed() || width * axis.count != axis.size) return false;
  axis.windows = {.count = 0, .kernel = width[0], .stride = width[0]};
  return true;
}

}  // namespace sorus::onnx::exporting
