#include "onnx/export/comparison.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string_view>

#include "primitives/copy.h"
#include "primitives/pointwise.h"

namespace sorus::onnx::exporting {
namespace {

using Calls = std::vector<const Recorded*>;

/// The op and the line.
using Site = std::pair<std::string_view, const char*>;

Site site_of(const Recorded& call) {
  return {call.origin.op ? call.origin.op : call.primitive->name, call.origin.line};
}

bool is_same_op(const Recorded& a, const Recorded& b) { return site_of(a) == site_of(b); }

/// The copies at the sites in `working` count as work.
Calls calls_of(const Recording& recording, Likeness likeness, const std::set<Site>& working = {}) {
  Calls calls;
  for (const Recorded& call : recording.calls) {
    if (likeness != Likeness::Calls && call.primitive == &prim::copy && !working.contains(site_of(call))) continue;
    if (likeness == Likeness::Ops && !calls.empty() && is_same_op(*calls.back(), call)) continue;
    calls.push_back(&call);
  }
  return calls;
}

bool are_alike(const Buffer& a, const Buffer& b) {
  if (a.kind != b.kind || a.layout.dim() != b.layout.dim()) return false;
  if (a.kind == Buffer::Kind::State) return shares_storage(a.tensors[0], b.tensors[0]);
  if (a.kind == Buffer::Kind::Computed) return true;
  return a.layout == b.layout &&
         (a.layout.numel() <= kMostVaryingElements || have_same_values(a.tensors[0], b.tensors[0]));
}

class Comparison {
 public:
  Comparison(const Recording& a, const Recording& b, Likeness likeness) : a_(a), b_(b), likeness_(likeness) {}

  bool holds_for(const std::vector<Place>& first, const std::vector<Place>& second) const {
    return std::ranges::equal(first, second, [&](const Place& a, const Place& b) {
      if (a.layout.present != b.layout.present) return false;
      if (!a.layout.present) return true;
      if (a.layout.dtype != b.layout.dtype || a.layout.dim() != b.layout.dim()) return false;
      return likeness_ != Likeness::Calls ||
             (a.buffer == b.buffer && are_alike(a_.buffers[a.buffer], b_.buffers[b.buffer]));
    });
  }

  bool holds_for(const Recorded& a, const Recorded& b) const {
    if (!is_same_op(a, b)) return false;
    if (likeness_ == Likeness::Ops) return true;
    if (a.primitive != b.primitive || a.scalars.size() != b.scalars.size()) return false;
    if (a.primitive == &prim::pointwise && a.attributes.words() != b.attributes.words()) return false;
    return holds_for(a.inputs, b.inputs) && holds_for(a.outputs, b.outputs);
  }

 private:
  const Recording& a_;
  const Recording& b_;
  Likeness likeness_;
};

}  // namespace

std::optional<std::string> find_difference(const Recording& a, const Recording& b, Likeness likeness) {
  const Comparison comparison(a, b, likeness);
  // At a size of one, an op such as `flip` may be a mere copy.
  std::set<Site> working;
  if (likeness == Likeness::Ops) {
    for (const Recorded* call : calls_of(a, Likeness::Work)) working.insert(site_of(*call));
    for (const Recorded* call : calls_of(b, Likeness::Work)) working.erase(site_of(*call));
  }
  const Calls first = calls_of(a, likeness), second = calls_of(b, likeness, working);
  const auto [x, y] = std::ranges::mismatch(
      first, second, [&](const Recorded* one, const Recorded* other) { return comparison.holds_for(*one, *other); });
  if (y != second.end()) return describe((*y)->origin);
  if (x != first.end()) return describe((*x)->origin);
  if (!comparison.holds_for(a.results, b.results)) return " in its results";
  return {};
}

std::vector<int64_t> all_sizes(const Recording& recording, Likeness likeness) {
  std::vector<int64_t> sizes;
  const auto add = [&](const std::vector<Place>& places) {
    for (const Place& place : places) sizes.insert(sizes.end(), place.layout.sizes.begin(), place.layout.sizes.end());
  };
  for (const Recorded* call : calls_of(recording, likeness)) {
    add(call->inputs);
    add(call->outputs);
  }
  add(recording.results);
  return sizes;
}

bool have_same_values(const Tensor& a, const Tensor& b) {
  const int64_t bytes = a.numel() * element_size(a.dtype());
  return layout_of(a) == layout_of(b) && (bytes == 0 || std::memcmp(impl(a).address(), impl(b).address(), bytes) == 0);
}

}  // namespace sorus::onnx::exporting
