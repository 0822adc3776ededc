#include "onnx/export/size_one.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>
#include <tuple>

#include "onnx/export/fit.h"
#include "primitives/attention.h"

namespace sorus::onnx::exporting {
namespace {

/// Short cuts leave calls out at a size of one, so calls are paired by their order among those of one kind.
using Kind = std::tuple<const Primitive*, std::string_view, const char*, size_t>;

Kind kind_of(const Recorded& call) {
  return {call.primitive, call.origin.op ? call.origin.op : "", call.origin.line, call.scalars.size()};
}

std::map<Kind, std::vector<size_t>> calls_by_kind(const Recording& recording) {
  std::map<Kind, std::vector<size_t>> calls;
  for (size_t index = 0; index < recording.calls.size(); ++index) {
    calls[kind_of(recording.calls[index])].push_back(index);
  }
  return calls;
}

/// Its scalars, and the flag that decoders set by their length.
std::vector<double> numbers_of(const Recorded& call) {
  std::vector<double> numbers;
  numbers.reserve(call.scalars.size() + 1);
  for (const Scalar scalar : call.scalars) numbers.push_back(scalar.to_double());
  if (call.primitive == &prim::attention) numbers.push_back(call.attributes.as<prim::AttentionAttributes>().is_causal);
  return numbers;
}

/// `values` are those of the first samples.
bool has_formula(const std::vector<double>& values, const std::vector<std::vector<int64_t>>& sizes) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return true;
  Ints known;
  for (const std::vector<int64_t>& size : sizes) {
    known.push_back(Int::of({size.begin(), size.begin() + std::ssize(values)}));
  }
  const auto is_whole = [](double value) { return value == std::trunc(value) && std::abs(value) < 0x1p53; };
  return std::ranges::all_of(values, is_whole) ? fit_integer(Int::of({values.begin(), values.end()}), known).has_value()
                                               : fit_real(values, known).has_value();
}

}  // namespace

std::optional<std::string> find_stray_number(const std::vector<const Recording*>& samples, const Recording& one,
                                             const std::vector<std::vector<int64_t>>& sizes) {
  std::map<Kind, std::vector<size_t>> usual = calls_by_kind(*samples[0]), own = calls_by_kind(one);
  std::map<Kind, size_t> seen;
  for (const Recorded& call : one.calls) {
    const Kind kind = kind_of(call);
    if (usual[kind].size() != own[kind].size()) continue;
    const size_t twin = usual[kind][seen[kind]++];
    const std::vector<double> numbers = numbers_of(call);
    for (size_t index = 0; index < numbers.size(); ++index) {
      std::vector<double> values;
      values.reserve(samples.size() + 1);
      for (const Recording* sample : samples) values.push_back(numbers_of(sample->calls[twin])[index]);
      if (!std::isfinite(numbers[index]) || !has_formula(values, sizes)) continue;
      values.push_back(numbers[index]);
      if (!has_formula(values, sizes)) return describe(call.origin);
    }
  }
  return {};
}

}  // namespace sorus::onnx::exporting
