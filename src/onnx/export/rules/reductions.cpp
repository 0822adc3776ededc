// Folds, running folds and orderings.
#include <cmath>

#include "core/element.h"
#include "onnx/export/formula.h"
#include "onnx/export/step.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/sort.h"

namespace sorus::onnx::exporting {
namespace {

using prim::Fold;

/// The first input in the dtype that Sorus computes it in, with at least one dimension.
Wire widened(const Step& step, DType dtype) {
  const Wire x = step.input(0, compute_dtype(dtype));
  return x->dim() == 0 ? step.builder.reshape(x, {1}) : x;
}

void translate_reduce(const Step& step) {
  Builder& builder = step.builder;
  const auto attributes = step.attributes<prim::ReduceAttributes>();
  const bool has_centers = step.inputs[1].present();
  Wire x = widened(step, has_centers ? DType::Float64 : attributes.dtype);
  const DType dtype = x->dtype;
  Axes axes;
  Ints kept = x->sizes;
  for (int64_t axis = 0; axis < x->dim(); ++axis) {
    if ((attributes.dims >> axis & 1U) == 0) continue;
    axes.push_back(axis);
    kept[axis] = 1;
  }
  if (has_centers) x = builder.map("Sub", {x, builder.reshape(step.input(1), kept)});
  if (attributes.fold == Fold::SquareSum) x = builder.map("Mul", {x, x});
  const Int count = product(x->sizes) / product(kept);
  const bool is_sum = attributes.fold == Fold::Sum || attributes.fold == Fold::SquareSum;
  const bool is_mean =
      is_sum && count != 0 && is_floating_point(dtype) && !step.scalars.empty() && step.scalars[0].is(count);
  constexpr const char* kOperators[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceSum"};
  Wire result =
      count == 0 ? builder.expand(builder.scalar(is_sum ? 0 : 1, dtype), kept)
                 : reduced(builder, is_mean ? "ReduceMean" : kOperators[static_cast<size_t>(attributes.fold)], x, axes);
  if (!is_mean && !step.scalars.empty()) result = builder.map("Div", {result, builder.number(step.scalars[0], dtype)});
  step.output(0, attributes.root ? builder.like("Sqrt", {result}) : result);
}

/// ONNX has only the running sum, so the others fold a square in which each row hides what comes after it.
Wire fold_prefixes(Builder& builder, Wire x, int64_t axis, const char* type, Scalar neutral) {
  const int64_t rank = x->dim() + 1;
  Ints sizes = x->sizes;
  sizes.insert(sizes.begin() + axis, 1);
  const Wire is_seen = builder.map(
      "LessOrEqual", {builder.iota(x->sizes[axis], axis + 1, rank), builder.iota(x->sizes[axis], axis, rank)},
      DType::Bool);
  return reduced(builder, type,
                 builder.map("Where", {is_seen, builder.reshape(x, sizes), builder.scalar(neutral, x->dtype)}),
                 {axis + 1});
}

void translate_scan(const Step& step) {
  using prim::Scan;
  Builder& builder = step.builder;
  const auto attributes = step.attributes<prim::ScanAttributes>();
  if (step.inputs[1].present()) unsupported("ONNX has no form for its gradient");
  const Wire x = widened(step, attributes.dtype);
  const bool is_real = is_floating_point(x->dtype);
  const Scalar lowest = is_real ? Scalar(-INFINITY) : Scalar(INT64_MIN),
               highest = is_real ? Scalar(INFINITY) : Scalar(INT64_MAX);
  const int64_t axis = attributes.dim;
  switch (attributes.scan) {
    case Scan::Sum:
      step.output(0, builder.like("CumSum", {x, builder.integer(axis)}, {{"reverse", attributes.reverse}}));
      break;
    case Scan::Prod: step.output(0, fold_prefixes(builder, x, axis, "ReduceProd", 1)); break;
    case Scan::LogSumExp: step.output(0, fold_prefixes(builder, x, axis, "ReduceLogSumExp", lowest)); break;
    case Scan::Max:
    case Scan::Min: {
      const bool is_max = attributes.scan == Scan::Max;
      const Wire extremes = builder.reshape(
          fold_prefixes(builder, x, axis, is_max ? "ReduceMax" : "ReduceMin", is_max ? lowest : highest), x->sizes);
      const Wire is_extreme = builder.map("Equal", {x, extremes}, DType::Bool);
      const Wire places =
          builder.map("Where", {is_extreme, builder.iota(x->sizes[axis], axis, x->dim()), builder.integer(0)});
      step.output(0, extremes);
      step.output(1, fold_prefixes(builder, places, axis, "ReduceMax", 0));
    }
  }
}

/// The values and their indices. Of equal values, the first comes first.
const std::vector<Output>& first_in_order(Builder& builder, Wire x, int64_t axis, const Int& count, bool descending) {
  Ints sizes = x->sizes;
  sizes[axis] = count;
  return builder
      .add({.text = "TopK",
            .inputs = {x, builder.integers(Ints{count})},
            .outputs = {{x->dtype, sizes}, {DType::Int64, sizes}},
            .attributes = {{"axis", axis}, {"largest", descending}}})
      .outputs;
}

void translate_sort(const Step& step) {
  const auto attributes = step.attributes<prim::SortAttributes>([](auto& fields) { fields.count = 0; });
  const Ints& sizes = step.outputs[0].sizes;
  const std::vector<Output>& sorted =
      first_in_order(step.builder, widened(step, step.inputs[0].dtype), attributes.dim,
                     sizes.empty() ? 1 : sizes[attributes.dim], attributes.descending != 0);
  for (size_t index = 0; index < 2; ++index) step.output(index, &sorted[index]);
}

void translate_order_statistic(const Step& step) {
  using prim::OrderStatisticAttributes;
  Builder& builder = step.builder;
  const auto attributes = step.attributes<OrderStatisticAttributes>([](auto& fields) { fields.rank = 0; });
  if (attributes.statistic > prim::Statistic::Median) unsupported("ONNX has no form for it");
  const Wire x = widened(step, step.inputs[0].dtype);
  const Int& length = x->sizes[attributes.dim];
  const Wire rank =
      attributes.statistic == prim::Statistic::Rank
          ? builder.integer(step.attribute<OrderStatisticAttributes>([](const auto& fields) { return fields.rank; }))
          : build_formula(builder, "(a - 1) / 2", {builder.integer(length)}, DType::Int64);
  const std::vector<Output>& sorted = first_in_order(builder, x, attributes.dim, length, false);
  for (size_t index = 0; index < 2; ++index) {
    Output picked = sorted[index];
    picked.sizes.erase(picked.sizes.begin() + attributes.dim);
    step.output(index, builder.op("Gather", {&sorted[index], rank}, picked, {{"axis", attributes.dim}}));
  }
}

void translate_extreme(const Step& step) {
  const auto [axis, largest] = step.attributes<prim::ExtremeAttributes>();
  const Wire x = widened(step, step.inputs[0].dtype);
  const Wire values = reduced(step.builder, largest ? "ReduceMax" : "ReduceMin", x, {axis});
  step.output(0, values);
  step.output(1, step.builder.op(largest ? "ArgMax" : "ArgMin", {x}, {DType::Int64, values->sizes}, {{"axis", axis}}));
}

/// It counts the boundaries that each element has passed.
void translate_search(const Step& step) {
  Builder& builder = step.builder;
  const Wire boundaries = step.input(0), elements = step.input(1);
  if (boundaries->sizes.back() == 0) return step.write(step.outputs[0], builder.integer(0));
  Ints rows = boundaries->sizes, column = elements->sizes;
  if (rows.size() > 1) rows.insert(rows.end() - 1, 1);
  column.emplace_back(1);
  const Wire has_passed =
      build_formula(builder, step.attributes<prim::SearchAttributes>().right ? "!(b < a)" : "!(b <= a)",
                    {builder.reshape(boundaries, rows), builder.reshape(elements, column)}, elements->dtype);
  step.output(0, reduced(builder, "ReduceSum", builder.cast(has_passed, DType::Int64), {has_passed->dim() - 1}));
}

const Rule kRules[] = {
    {prim::reduce, translate_reduce},   {prim::scan, translate_scan},
    {prim::sort, translate_sort},       {prim::order_statistic, translate_order_statistic},
    {prim::extreme, translate_extreme}, {prim::search_sorted, translate_search},
};

}  // namespace
}  // namespace sorus::onnx::exporting
