#include "primitives/check_range.h"

#include <algorithm>

#include "backends/cpu/convert.h"
#include "backends/cpu/registry.h"
#include "backends/cpu/strided_loop.h"
#include "core/element.h"

namespace sorus::cpu {
namespace {

KernelPtr prepare_check_range(const Signature& signature) {
  constexpr int64_t kTile = 512;
  const prim::Checked checked = signature.attributes.as<prim::CheckRangeAttributes>().checked;
  const DType dtype = signature.inputs[0].dtype;
  const StridedLoop loop(signature.inputs[0].sizes, {signature.inputs[0].strides});
  const Converter load = converter(dtype, DType::Float64);

  return make_kernel({}, [=](const Launch& launch) {
    *launch.output<bool>(0) = true;
    if (loop.numel() == 0) return;
    const double low = launch.scalars[0].to_double(), high = launch.scalars[1].to_double();
    loop.for_each_run(0, loop.numel(), [&](const int64_t* offsets, int64_t count) {
      const auto at = [&](int64_t i) {
        return launch.input(0) + (offsets[0] + i * loop.stride(0)) * element_size(dtype);
      };
      double values[kTile];
      for (int64_t start = 0; start < count; start += kTile) {
        const int64_t taken = std::min(kTile, count - start);
        load(at(start), loop.stride(0), values, 1, taken);
        for (int64_t i = 0; i < taken; ++i) {
          if (values[i] >= low && values[i] <= high) continue;
          prim::fail_range(checked, load_element(at(start + i), dtype), launch.scalars[0], launch.scalars[1]);
        }
      }
    });
  });
}

const Registration kCheckRange(prim::check_range, prepare_check_range);

}  // namespace
}  // namespace sorus::cpu
