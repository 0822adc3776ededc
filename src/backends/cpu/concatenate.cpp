#include "primitives/concatenate.h"

#include "backends/cpu/block_loop.h"
#include "backends/cpu/registry.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kBlockElements = 16384;
constexpr int64_t kTaskElements = 32768;

struct Part {
  BlockLoop blocks;
  size_t input;
  int64_t output_offset;
};

KernelPtr prepare_concatenate(const Signature& signature) {
  const int64_t dim = signature.attributes.as<prim::ConcatenateAttributes>().dim;
  const Layout& output = signature.outputs[0];
  std::vector<Part> parts;
  int64_t position = 0, largest = 0;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Layout& input = signature.inputs[i];
    if (input.numel() == 0) continue;
    parts.push_back({BlockLoop(input.sizes, {output.strides, input.strides}, kBlockElements, kBlockElements), i,
                     position * output.strides[dim]});
    position += input.sizes[dim];
    largest = std::max(largest, input.numel());
  }
  // Threads share out small parts, and work together on each large one.
  const auto count = static_cast<int64_t>(parts.size());
  const int64_t parts_per_task = largest > 2 * kTaskElements ? count : ceil_div(kTaskElements * count, output.numel());
  const int64_t width = element_size(output.dtype);
  const BlockCopy copy(output.dtype, output.dtype);
  return make_kernel({}, [parts = std::move(parts), count, parts_per_task, width, copy](const Launch& launch) {
    parallel_for(count, parts_per_task, [&](int64_t begin, int64_t end) {
      for (const Part& part : ListView<Part>(parts).first(end).drop_first(begin)) {
        part.blocks.for_each(kTaskElements, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
          copy(launch.input(part.input) + offsets[1] * width, part.blocks.strides(1),
               launch.output(0) + (part.output_offset + offsets[0]) * width, part.blocks.strides(0), rows, columns);
        });
      }
    });
  });
}

const Registration kConcatenate(prim::concatenate, prepare_concatenate);

}  // namespace
}  // namespace sorus::cpu
