#include "primitives/copy.h"

#include "backends/cpu/block_loop.h"
#include "backends/cpu/registry.h"
#include "core/element.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kBlockElements = 16384;
constexpr int64_t kTaskElements = 32768;

KernelPtr prepare_copy(const Signature& signature) {
  const Layout& target = signature.outputs[0];
  const bool fills = !signature.inputs[0].present;
  const Layout source = fills ? Layout{.dtype = target.dtype} : signature.inputs[0];
  const BlockLoop blocks(target.sizes, {target.strides, broadcast_strides(source, target.sizes)}, kBlockElements,
                         kBlockElements);
  const BlockCopy copy(source.dtype, target.dtype);
  return make_kernel({}, [blocks, copy, fills, from = source.dtype, to = target.dtype](const Launch& launch) {
    alignas(8) char value[8];
    if (fills) store_element(value, to, launch.scalars[0]);
    const char* input = fills ? value : launch.input(0);
    blocks.for_each(kTaskElements, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
      copy(input + offsets[1] * element_size(from), blocks.strides(1), launch.output(0) + offsets[0] * element_size(to),
           blocks.strides(0), rows, columns);
    });
  });
}

const Registration kCopy(prim::copy, prepare_copy);

}  // namespace
}  // namespace sorus::cpu
