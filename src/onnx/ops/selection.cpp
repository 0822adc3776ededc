// Operators that pick elements by their values. But for TopK, the shapes of their results depend on those values.
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/sort.h"

namespace sorus::onnx {
namespace {

/// The results are sorted even where `sorted` leaves their order open.
void top_k(Context& c) {
  const Tensor& x = c.tensor(0);
  const ElementType type = c.input(0).type();
  const int64_t axis = axis_of(c.int_attribute("axis", -1), x.dim());
  const int64_t k = c.has_input(1) ? int_input(c, 1) : c.int_attribute("k");
  const auto [values, indices] = topk(ordered(x, type), k, axis, flag(c, "largest", true));
  c.output(ordered(values, type));
  c.output(indices);
}

void compress(Context& c) {
  const Tensor& condition = c.tensor(1);
  expect_rank("the condition", condition, 1);
  const Tensor x = c.has_attribute("axis") ? c.tensor(0) : ravel(c.tensor(0));
  c.output(index_select(x, axis_of(c.int_attribute("axis", 0), x.dim()), ravel(nonzero(condition))));
}

void unique_op(Context& c) {
  const ElementType type = c.input(0).type();
  const bool by_slices = c.has_attribute("axis");
  const Tensor x = by_slices ? c.tensor(0) : ravel(c.tensor(0));
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim()), size = x.size(axis);
  UniqueResult found = unique(ordered(x.detach(), type), by_slices ? std::optional(axis) : std::nullopt);
  Tensor first =
      scatter_reduce(full_like(found.counts, size), 0, found.inverse, positions(size, x), ScatterReduction::Amin);
  if (!flag(c, "sorted", true)) {
    const Tensor order = argsort(first);
    first = index_select(first, 0, order);
    found.counts = index_select(found.counts, 0, order);
    found.inverse = index_select(argsort(order), 0, found.inverse);
  }
  c.output(index_select(x, axis, first));
  c.output(first);
  c.output(found.inverse);
  c.output(found.counts);
}

const Registration kRows({
    {"TopK", 1, {1}, "axis k", top_k, {.flags = kMovesData}},
    {"TopK", 10, {2}, "axis largest sorted", top_k, {.flags = kMovesData, .settings = inputs({1})}},
    {"NonZero", 9, {1}, "", [](Context& c) { c.output(t(nonzero(c.tensor(0)))); }, {.flags = kAnyType}},
    {"Compress", 9, {2}, "axis", compress, {.flags = kMovesData}},
    {"Unique", 11, {1}, "axis sorted", unique_op, {.flags = kMovesData}},
});

}  // namespace
}  // namespace sorus::onnx
