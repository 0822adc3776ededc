#include "backends/cpu/widen.h"

#include <vector>

#include "backends/cpu/convert.h"
#include "backends/cpu/strided_loop.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kGrain = 32768;

/// Converts one operand between its own memory and its copy in the workspace.
struct Conversion {
  Conversion(size_t operand, int64_t offset, const Layout& from, const Layout& to)
      : operand(operand),
        offset(offset),
        loop(to.sizes, {to.strides, from.strides}),
        convert(converter(from.dtype, to.dtype)),
        source_width(element_size(from.dtype)),
        target_width(element_size(to.dtype)) {}

  void operator()(const void* source, void* target) const {
    parallel_for(loop.numel(), kGrain, [&](int64_t begin, int64_t end) {
      loop.for_each_run(begin, end, [&](const int64_t* offsets, int64_t count) {
        convert(static_cast<const char*>(source) + offsets[1] * source_width, loop.stride(1),
                static_cast<char*>(target) + offsets[0] * target_width, loop.stride(0), count);
      });
    });
  }

  size_t operand;
  int64_t offset;  ///< Of the copy, in bytes.
  StridedLoop loop;
  Converter convert;
  int64_t source_width, target_width;
};

}  // namespace

KernelPtr prepare_widened(const Signature& signature, FunctionRef<KernelPtr(const Signature&)> prepare) {
  Signature wide = signature;
  std::vector<Conversion> loads, stores;
  int64_t bytes = 0;
  for (const bool is_input : {true, false}) {
    std::vector<Layout>& layouts = is_input ? wide.inputs : wide.outputs;
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Layout narrow = layouts[i];
      if (!narrow.present || narrow.dtype == compute_dtype(narrow.dtype)) continue;
      layouts[i] = Layout::like(narrow, compute_dtype(narrow.dtype));
      if (is_input) {
        loads.emplace_back(i, bytes, narrow, layouts[i]);
      } else {
        stores.emplace_back(i, bytes, layouts[i], narrow);
      }
      bytes += round_up(narrow.numel() * element_size(layouts[i].dtype), 64);
    }
  }
  KernelPtr kernel = prepare(wide);
  if (loads.empty() && stores.empty()) return kernel;

  const KernelNeeds needs = {bytes + kernel->needs().workspace_bytes, kernel->needs().flops};
  return make_kernel(needs, [loads, stores, bytes, kernel = std::move(kernel)](const Launch& launch) {
    char* workspace = static_cast<char*>(launch.workspace);
    SmallVector<void*, 8> inputs(ListView<void*>(launch.inputs.data(), launch.inputs.size()));
    SmallVector<void*, 8> outputs(ListView<void*>(launch.outputs.data(), launch.outputs.size()));
    for (const Conversion& load : loads) {
      inputs[load.operand] = workspace + load.offset;
      load(launch.inputs[load.operand], inputs[load.operand]);
    }
    for (const Conversion& store : stores) outputs[store.operand] = workspace + store.offset;
    kernel->launch({inputs, outputs, launch.scalars, workspace + bytes});
    for (const Conversion& store : stores) store(outputs[store.operand], launch.outputs[store.operand]);
  });
}

}  // namespace sorus::cpu
