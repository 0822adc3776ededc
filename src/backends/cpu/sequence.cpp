#include "primitives/sequence.h"

#include <array>
#include <cmath>

#include "backends/cpu/convert.h"
#include "backends/cpu/registry.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kTile = 512;
constexpr int64_t kGrain = 32 * kTile;

/// Writes `value_at(index)`, a double or an int64, to each element.
template <class F>
void generate(const Layout& layout, char* output, const F& value_at) {
  using T = decltype(value_at(0));
  const Converter convert = converter(dtype_of<T>(), layout.dtype);
  const int64_t stride = layout.strides[0];
  parallel_for(layout.sizes[0], kGrain, [&](int64_t begin, int64_t end) {
    T tile[kTile];
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t count = std::min(kTile, end - first);
      for (int64_t i = 0; i < count; ++i) tile[i] = value_at(first + i);
      convert(tile, 1, output + first * stride * element_size(layout.dtype), stride, count);
    }
  });
}

void fill_steps(const Layout& layout, char* output, Scalar start, Scalar step) {
  if (is_floating_point(layout.dtype)) {
    generate(layout, output, [from = start.to_double(), by = step.to_double()](int64_t i) {
      return from + by * static_cast<double>(i);
    });
  } else {  // unsigned, because the product alone may overflow
    generate(layout, output,
             [from = static_cast<uint64_t>(start.to_int()), by = static_cast<uint64_t>(step.to_int())](int64_t i) {
               return static_cast<int64_t>(from + by * static_cast<uint64_t>(i));
             });
  }
}

KernelPtr prepare_sequence(const Signature& signature) {
  const prim::Spacing spacing = signature.attributes.as<prim::SequenceAttributes>().spacing;
  const std::array dtypes = {signature.inputs[0].dtype, signature.inputs[1].dtype};
  return make_kernel({}, [spacing, dtypes, layout = signature.outputs[0]](const Launch& launch) {
    const auto number = [&](size_t i) {
      return launch.input(i) ? load_element(launch.input(i), dtypes[i]) : launch.scalars[i];
    };
    if (spacing == prim::Spacing::Step) {
      fill_steps(layout, launch.output(0), number(0), number(1));
      return;
    }
    const int64_t last = layout.sizes[0] - 1;
    const auto bound = [&](size_t i) {
      return is_floating_point(layout.dtype) || last == 0 ? number(i).to_double() : std::trunc(number(i).to_double());
    };
    const double start = bound(0);
    const double end = bound(1);
    const double step = last ? (end - start) / static_cast<double>(last) : 0;
    const double base = launch.scalars[2].to_double();
    generate(layout, launch.output(0), [=](int64_t i) {
      // Counting from the nearer end makes both ends exact.
      const bool from_start = last == 0 || 2 * i < last;
      const double x = from_start ? start + step * static_cast<double>(i) : end - step * static_cast<double>(last - i);
      return spacing == prim::Spacing::Linear ? x : std::pow(base, x);
    });
  });
}

const Registration kSequence(prim::sequence, prepare_sequence);

}  // namespace
}  // namespace sorus::cpu
