#include "onnx/export/variants.h"

#include "core/check.h"
#include "onnx/export/emit.h"
#include "onnx/export/translation.h"
#include "runtime/host.h"

namespace sorus::onnx::exporting {
namespace {

/// Sorted by address.
std::vector<const Symbol*> ones_of(const std::vector<Symbol>& symbols, const Point& point) {
  std::vector<const Symbol*> ones;
  for (size_t index = 0; index < symbols.size(); ++index) {
    if (point[index] == 1) ones.push_back(&symbols[index]);
  }
  return ones;
}

Wire read_size(Builder& builder, const Symbol& symbol) {
  const auto [argument, axis] = symbol.axes[0];
  const Wire input = builder.main().inputs[argument];
  const Wire shape = builder.op("Shape", {input}, {DType::Int64, {input->dim()}});
  return builder.op("Gather", {shape, builder.integer(axis)}, {DType::Int64, {}});
}

}  // namespace

Translated Variants::translate(ListView<Layout> arguments, const std::vector<Symbol>& symbols) {
  const auto [recordings, outliers] = record_samples(function_, arguments, symbols, guide_);
  SORUS_CHECK_AS(ValueError, !recordings[0].results.empty(), "{}: the model returns no tensor", kOp);
  Builder& builder = builders_.emplace_back(opset_);
  translate_all(builder, recordings, weights_);
  const Block& usual = builder.main();
  check_complete(usual);

  Translated result = {&usual, &usual};
  std::vector<std::vector<const Symbol*>> covered;
  for (const Outlier& outlier : outliers) {
    const std::vector<const Symbol*> ones = ones_of(symbols, outlier.point);
    if (std::ranges::any_of(covered, [&](const auto& fewer) { return std::ranges::includes(ones, fewer); })) continue;
    covered.push_back(ones);
    result.whole = &choice(ones, translate_outlier(usual, arguments, symbols, outlier), *result.whole);
  }
  return result;
}

const Block& Variants::translate_outlier(const Block& usual, ListView<Layout> arguments,
                                         const std::vector<Symbol>& symbols, const Outlier& outlier) {
  std::vector<Symbol> others;
  for (size_t index = 0; index < symbols.size(); ++index) {
    if (outlier.point[index] != 1) others.emplace_back(symbols[index]).example = outlier.point[index];
  }
  std::string reason = "it returns other dtypes or another number of tensors";
  try {
    const Block& block = *translate(layouts_at(arguments, symbols, outlier.point), others).whole;
    if (std::ranges::equal(block.outputs, usual.outputs, {}, &Output::dtype, &Output::dtype)) return block;
  } catch (const NotImplementedError& error) {
    reason = error.what();
  } catch (const ValueError& error) {
    reason = error.what();
  }
  warn(format_message("{}. The file fails at that size, which cannot be exported ({}); give the dimension a min of 2",
                      {outlier.difference, reason}));
  return failure(usual, *ones_of(symbols, outlier.point)[0]);
}

Builder& Variants::builder_like(const Block& usual) {
  Builder& builder = builders_.emplace_back(opset_);
  for (const Wire input : usual.inputs) builder.input(*input);
  return builder;
}

/// ONNX has no assertion, but every runtime refuses to reshape two elements to one.
const Block& Variants::failure(const Block& usual, const Symbol& symbol) {
  Builder& builder = builder_like(usual);
  const Wire one = builder.reshape(read_size(builder, symbol), {1});
  const Node& node = builder.add({.text = "Reshape",
                                  .inputs = {builder.integers(Axes{0, 0}), one},
                                  .outputs = {{DType::Int64, {1}}},
                                  .label = symbol.name + "_must_be_at_least_2"});
  const Wire never = builder.like("Identity", {node.outputs.data()});
  Wires outputs;
  for (const Wire output : usual.outputs) {
    outputs.push_back(builder.cast(builder.reshape(never, Ints(output->dim(), 1)), output->dtype));
  }
  return *builder.close_block(std::move(outputs));
}

const Block& Variants::choice(const std::vector<const Symbol*>& ones, const Block& at_one, const Block& otherwise) {
  Builder& builder = builder_like(otherwise);
  Wire are_one = nullptr;
  for (const Symbol* symbol : ones) {
    const Wire is_one = builder.map("Equal", {read_size(builder, *symbol), builder.integer(1)}, DType::Bool);
    are_one = are_one ? builder.map("And", {are_one, is_one}) : is_one;
  }
  Node node = {.text = "If", .inputs = {are_one}, .subgraphs = {{"then_branch", &at_one}, {"else_branch", &otherwise}}};
  for (const Wire output : otherwise.outputs) node.outputs.push_back(*output);
  Wires outputs;
  for (const Output& output : builder.add(std::move(node)).outputs) outputs.push_back(&output);
  return *builder.close_block(std::move(outputs));
}

}  // namespace sorus::onnx::exporting
