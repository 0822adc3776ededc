#include "onnx/export/step.h"

#include "core/check.h"
#include "primitives/quantized.h"

namespace sorus::onnx::exporting {
namespace {

std::unordered_map<const Primitive*, void (*)(const Step&)>& rules() {
  static std::unordered_map<const Primitive*, void (*)(const Step&)> all;
  return all;
}

std::vector<View> views_of(const std::vector<const Recorded*>& samples, std::vector<Place> Recorded::* operands) {
  std::vector<View> views;
  for (size_t index = 0; index < (samples[0]->*operands).size(); ++index) {
    views.push_back(
        view_of(samples.size(), [&](size_t sample) -> const Place& { return (samples[sample]->*operands)[index]; }));
  }
  return views;
}

}  // namespace

void unsupported(const std::string& reason) { throw NotImplementedError(reason); }

Step::Step(Memory& memory, std::vector<const Recorded*> samples)
    : builder(memory.builder()),
      inputs(views_of(samples, &Recorded::inputs)),
      outputs(views_of(samples, &Recorded::outputs)),
      scalars(samples[0]->scalars.size()),
      memory_(memory),
      samples_(std::move(samples)) {
  for (const Recorded* sample : samples_) {
    for (size_t index = 0; index < scalars.size(); ++index) scalars[index].samples.push_back(sample->scalars[index]);
  }
}

Wire Step::input(size_t index, DType dtype) const {
  const Wire value = input(index);
  return value ? builder.cast(value, dtype) : nullptr;
}

void Step::output(size_t index, Wire values) const {
  if (index < outputs.size() && outputs[index].present())
    write(outputs[index], builder.reshape(values, outputs[index].sizes));
}

void Step::leave_out(size_t index, const std::string& reason) const {
  if (index < outputs.size() && outputs[index].present()) memory_.spoil(outputs[index].buffer, reason);
}

double Step::fixed_scalar(size_t index) const {
  if (!scalars[index].is_fixed()) unsupported("one of its options depends on a dynamic size");
  return scalars[index].samples[0].to_double();
}

Attributes Step::fixed(FunctionRef<Attributes(const Attributes&)> reduce) const {
  const Attributes common = reduce(first().attributes);
  for (const Recorded* sample : samples_) {
    if (reduce(sample->attributes).words() != common.words())
      unsupported("one of its options depends on a dynamic size");
  }
  return common;
}

Rule::Rule(const Primitive& primitive, void (*translate)(const Step& step)) { rules()[&primitive] = translate; }

void translate(const Step& step) {
  const auto has_elements = [](const View& view) { return view.present() && product(view.sizes) != 0; };
  if (std::ranges::none_of(step.outputs, has_elements)) return;
  try {
    const auto rule = rules().find(step.first().primitive);
    if (step.first().primitive == &prim::quantized_matmul || step.first().primitive == &prim::dequantize) {
      unsupported("a weight is quantized; export the model first, and quantize the loaded file");
    }
    if (rule == rules().end()) unsupported(format_message("ONNX has no form for {}", {step.first().primitive->name}));
    rule->second(step);
  } catch (const NotImplementedError& error) {
    for (size_t index = 0; index < step.outputs.size(); ++index) step.leave_out(index, error.what());
  }
}

DType product_dtype(DType dtype) {
  if (dtype == DType::BFloat16) return DType::Float32;
  return is_floating_point(dtype) ? dtype : DType::Int64;
}

Wire reduced(Builder& builder, const std::string& type, Wire x, const Axes& axes) {
  if (axes.empty()) return x;
  Output output = *x;
  for (const int64_t axis : axes) output.sizes[axis] = 1;
  if (builder.opset() >= 18 || type == "ReduceSum") return builder.op(type, {x, builder.integers(axes)}, output);
  return builder.op(type, {x}, output, {{"axes", axes}});
}

}  // namespace sorus::onnx::exporting
