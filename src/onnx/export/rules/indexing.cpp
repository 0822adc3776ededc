// Gather and scatter. primitives/indexing.h says how their loop, their table and their indices go together.
#include "primitives/indexing.h"

#include "onnx/export/formula.h"
#include "onnx/export/step.h"

namespace sorus::onnx::exporting {
namespace {

Axes joined(Axes first, const Axes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The dimensions of the loop, sorted by what moves along them.
class Loop {
 public:
  Loop(const Step& step, const View& table) : step_(step), table_(table), count_(std::ssize(step.inputs) - 1) {
    sizes.assign(table.sizes.begin() + count_, table.sizes.end());
    for (int64_t index = 0; index < count_; ++index) sizes = broadcast(sizes, step.inputs[1 + index].sizes);
    for (int64_t index = 0; index < count_; ++index) indices_.push_back(aligned(step.inputs[1 + index]).compact());
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      const bool has_index = std::ranges::any_of(indices_, [&](const View& index) { return index.sizes[dim] != 1; });
      const bool has_table = table.sizes[count_ + dim] != 1;
      (has_table && !has_index ? whole : addressed).push_back(dim);
      if (has_table && has_index) paired.push_back(dim);
    }
  }

  int64_t count() const { return count_; }

  /// With as many dimensions as the loop.
  View aligned(View view) const {
    while (view.sizes.size() < sizes.size()) {
      view.sizes.insert(view.sizes.begin(), 1);
      view.strides.insert(view.strides.begin(), 0);
    }
    return view;
  }

  Ints sizes_of(const Axes& dims) const { return View{.sizes = sizes, .strides = sizes}.with_dims(dims).sizes; }

  /// With the dimensions of the loop `before`, then the indexed ones, then those `after`.
  View table(const Axes& before, const Axes& after) const {
    Axes dims;
    for (const int64_t dim : before) dims.push_back(count_ + dim);
    for (int64_t index = 0; index < count_; ++index) dims.push_back(index);
    for (const int64_t dim : after) dims.push_back(count_ + dim);
    return table_.with_dims(dims);
  }

  Wire index(int64_t index, const Axes& dims) const {
    return step_.builder.cast(step_.read(indices_[index].with_dims(dims)), DType::Int64);
  }

  /// For each position along the addressed dimensions, its row in `table({}, paired + whole)`.
  Wire rows() const {
    Builder& builder = step_.builder;
    const bool wraps = step_.attributes<prim::IndexAttributes>().wraps_negative;
    Wire row = nullptr;
    const auto append = [&](Wire digit, const Int& base) {
      row = row ? build_formula(builder, "a * b + c", {row, builder.integer(base), digit}, DType::Int64) : digit;
    };
    for (int64_t which = 0; which < count_; ++which) {
      const Wires operands = {index(which, addressed), builder.integer(table_.sizes[which])};
      append(wraps ? build_formula(builder, "select(a < 0, a + b, a)", operands, DType::Int64) : operands[0],
             table_.sizes[which]);
    }
    for (const int64_t dim : paired) {
      append(builder.iota(sizes[dim], std::ranges::find(addressed, dim) - addressed.begin(), std::ssize(addressed)),
             sizes[dim]);
    }
    return builder.expand(row, sizes_of(addressed));
  }

  /// The table as `rows` counts them: a matrix.
  Wire matrix() const {
    const Wire values = step_.read(table({}, joined(paired, whole)));
    const Int width = product(sizes_of(whole));
    return step_.builder.reshape(values, {product(values->sizes) / width, width});
  }

  Ints sizes;
  /// Only the table moves along the whole ones. Of the others, the paired ones move both the table and an index.
  Axes whole, addressed, paired;

 private:
  const Step& step_;
  View table_;
  int64_t count_;
  std::vector<View> indices_;
};

/// `values` has the loop's dimensions in this order.
void write_gathered(const Step& step, const Loop& loop, Wire values, const Axes& order) {
  Axes inverse(order.size());
  for (int64_t dim = 0; dim < std::ssize(order); ++dim) inverse[order[dim]] = dim;
  step.output(0, step.builder.transpose(step.builder.reshape(values, loop.sizes_of(order)), inverse));
}

void translate_gather(const Step& step) {
  Builder& builder = step.builder;
  const Loop loop(step, step.inputs[0]);
  const DType dtype = step.inputs[0].dtype;
  if (loop.count() == 1 && loop.paired.empty()) {
    const auto split = std::ranges::lower_bound(loop.whole, loop.addressed.empty() ? 0 : loop.addressed.back());
    const Axes before(loop.whole.begin(), split), after(split, loop.whole.end());
    const Axes order = joined(joined(before, loop.addressed), after);
    const Wire index = builder.expand(loop.index(0, loop.addressed), loop.sizes_of(loop.addressed));
    return write_gathered(step, loop,
                          builder.op("Gather", {step.read(loop.table(before, after)), index},
                                     {dtype, loop.sizes_of(order)}, {{"axis", std::ssize(before)}}),
                          order);
  }
  const Axes order = joined(loop.addressed, loop.whole);
  Ints sizes = loop.sizes_of(loop.addressed);
  sizes.push_back(product(loop.sizes_of(loop.whole)));
  write_gathered(step, loop, builder.op("Gather", {loop.matrix(), loop.rows()}, {dtype, sizes}), order);
}

/// `ScatterElements` takes its updates in order, as Sorus does. Runtimes split `ScatterND` among threads.
void translate_scatter(const Step& step) {
  using prim::Combine;
  Builder& builder = step.builder;
  const Combine combine = step.attributes<prim::IndexAttributes>().combine;
  const int64_t since = combine >= Combine::Max ? 18 : combine == Combine::Assign ? 0 : 16;
  if (builder.opset() < since) unsupported("it needs an opset_version of " + std::to_string(since) + " or more");
  const View& target = step.outputs[0];
  const Loop loop(step, target);
  if (product(loop.sizes) == 0) return;
  const Axes order = joined(loop.addressed, loop.whole);
  const Ints sizes = {product(loop.sizes_of(loop.addressed)), product(loop.sizes_of(loop.whole))};
  const Wire values = step.inputs[0].present() ? step.read(loop.aligned(step.inputs[0]).with_dims(order))
                                               : builder.number(step.scalars[0], target.dtype);
  const Wires inputs = {loop.matrix(), builder.expand(builder.reshape(loop.rows(), {sizes[0], 1}), sizes),
                        builder.reshape(builder.expand(values, loop.sizes_of(order)), sizes)};
  constexpr const char* kReductions[] = {nullptr, "add", "mul", "max", "min"};
  std::vector<Attribute> attributes;
  if (combine != Combine::Assign) attributes.emplace_back("reduction", kReductions[static_cast<size_t>(combine)]);
  const View table = loop.table({}, joined(loop.paired, loop.whole));
  step.write(table, builder.reshape(builder.like("ScatterElements", inputs, attributes), table.sizes));
}

const Rule kRules[] = {{prim::gather, translate_gather}, {prim::scatter, translate_scatter}};

}  // namespace
}  // namespace sorus::onnx::exporting
