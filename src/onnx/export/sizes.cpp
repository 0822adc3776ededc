// The nodes that compute numbers from the sizes of the inputs.
#include <cmath>

#include "dispatch/dispatch.h"
#include "onnx/export/builder.h"
#include "onnx/export/fit.h"

namespace sorus::onnx::exporting {
namespace {

/// Beside the inputs' own. More would make the search slow, and let it fit by chance.
constexpr size_t kMostDerivedSizes = 8;

constexpr const char* kNoFormula =
    "one of its numbers depends on a dynamic size by no simple formula; give the dimension a min and a max, or leave "
    "it fixed";

}  // namespace

void Builder::offer_sizes(Wire x) {
  for (int64_t axis = 0; axis < x->dim(); ++axis) {
    if (x->sizes[axis].is_fixed()) continue;
    const auto same = std::ranges::find_if(sources_, [&](const Source& source) {
      return source.value->node->block == x->node->block && source.value->sizes[source.axis] == x->sizes[axis];
    });
    if (same != sources_.end()) {
      if (same->value->node->kind == Node::Kind::Input) continue;
      sources_.erase(same);
    }
    sources_.push_back({x, axis});
  }
}

/// Each size once: those of the inputs, and then the others from the latest back.
std::vector<Builder::Source> Builder::sources() const {
  std::vector<Source> found;
  const auto consider = [&](const Source& source) {
    const auto is_same = [&](const Source& other) {
      return other.value->sizes[other.axis] == source.value->sizes[source.axis];
    };
    if (source.value->node->block->is_open && std::ranges::none_of(found, is_same)) found.push_back(source);
  };
  for (const Source& source : sources_) {
    if (source.value->node->kind == Node::Kind::Input) consider(source);
  }
  std::for_each(sources_.rbegin(), sources_.rend(), consider);
  return found;
}

Wire Builder::read_size(const Source& source) {
  const Wire shape = op("Shape", {source.value}, {DType::Int64, {source.value->dim()}});
  return op("Gather", {shape, integers(Axes{source.axis})}, {DType::Int64, {1}});
}

Wire Builder::compute_size(const Int& value) {
  std::vector<Source> from = sources();
  Ints known;
  size_t derived = 0;
  for (const Source& source : from) {
    const Int& size = source.value->sizes[source.axis];
    if (size == value) return read_size(source);
    if (source.value->node->kind == Node::Kind::Input || ++derived <= kMostDerivedSizes) known.push_back(size);
  }
  const std::optional<IntegerFit> fit = fit_integer(value, known);
  if (!fit) return missing(kNoFormula, {DType::Int64, {1}});
  const auto apply = [&](const char* type, Wire x, int64_t operand, int64_t neutral) {
    return operand == neutral ? x : like(type, {x, integers(Axes{operand})});
  };
  Wire sum = nullptr;
  for (const auto& [factor, monomial] : fit->terms) {
    Wire term = nullptr;
    for (const size_t index : monomial)
      term = term ? like("Mul", {term, read_size(from[index])}) : read_size(from[index]);
    term = apply("Mul", term, factor, 1);
    sum = sum ? like("Add", {sum, term}) : term;
  }
  return apply("Div", apply("Add", sum, fit->constant, 0), fit->divisor, 1);
}

Wire Builder::compute_real(const std::vector<double>& samples) {
  std::vector<Source> from = sources();
  Ints known;
  size_t derived = 0;
  for (const Source& source : from) {
    if (source.value->node->kind != Node::Kind::Input && ++derived > kMostDerivedSizes) break;
    known.push_back(source.value->sizes[source.axis]);
  }
  const std::optional<RealFit> fit = fit_real(samples, known);
  if (!fit) return missing(kNoFormula, {DType::Float64, {}});
  Int monomial = 1;
  for (const size_t index : fit->monomial) monomial = monomial * known[index];
  const auto apply = [&](const char* type, Wire x, double operand, double neutral) {
    return operand == neutral ? x : like(type, {x, scalar(operand, DType::Float64)});
  };
  const Wire base = apply("Pow", integer(monomial, DType::Float64), fit->inverts ? -1 : 1, 1);
  const Wire line = apply("Add", apply("Mul", base, fit->factor, 1), fit->constant, 0);
  return apply("Mul", apply("Pow", line, fit->power, 1), fit->sign, 1);
}

Wire Builder::integers(const Ints& values) {
  if (std::ranges::all_of(values, &Int::is_fixed)) {
    const HostTensor host = allocate_on_host(DType::Int64, std::ssize(values));
    for (size_t index = 0; index < values.size(); ++index) static_cast<int64_t*>(host.data)[index] = values[index][0];
    return constant(host.tensor);
  }
  Wires parts;
  for (auto next = values.begin(); next != values.end();) {
    const auto dynamic = std::find_if_not(next, values.end(), [](const Int& value) { return value.is_fixed(); });
    parts.push_back(dynamic == next ? compute_size(*next) : integers(Ints(next, dynamic)));
    next = dynamic == next ? next + 1 : dynamic;
  }
  return concat(parts, 0);
}

Wire Builder::integer(const Int& value, DType dtype) {
  return value.is_fixed() ? scalar(value[0], dtype) : cast(reshape(compute_size(value), {}), dtype);
}

Wire Builder::number(const Number& value, DType dtype) {
  if (value.is_fixed()) return scalar(value.samples[0], dtype);
  std::vector<double> reals;
  std::vector<int64_t> wholes;
  for (const Scalar sample : value.samples) {
    const double real = reals.emplace_back(sample.to_double());
    if (!sample.is_floating_point() || (real == std::trunc(real) && std::abs(real) < 0x1p53))
      wholes.push_back(sample.to_int());
  }
  return wholes.size() == reals.size() ? integer(Int::of(wholes), dtype) : cast(compute_real(reals), dtype);
}

Wire Builder::iota(const Int& count, int64_t axis, int64_t rank) {
  Ints sizes(rank, 1);
  sizes[axis] = count;
  return reshape(op("Range", {integer(0), integer(count), integer(1)}, {DType::Int64, {count}}), sizes);
}

}  // namespace sorus::onnx::exporting
