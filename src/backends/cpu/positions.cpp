// Kernels that list positions: those of a mask's true elements, and each position repeated.
#include <numeric>

#include "backends/cpu/registry.h"
#include "core/check.h"
#include "primitives/indexing.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kBlock = 32768;

int64_t count_true(const uint8_t* mask, int64_t size) {
  constexpr int kChunk = 128;  // A fixed length, so that the compiler vectorises it.
  int64_t total = 0, i = 0;
  for (; i + kChunk <= size; i += kChunk) {
    uint8_t part = 0;
    for (int j = 0; j < kChunk; ++j) part += mask[i + j] != 0;
    total += part;
  }
  for (; i < size; ++i) total += mask[i] != 0;
  return total;
}

/// Writes the coordinates of the true elements from `begin` to `end`, to at most `room` rows.
void list_true(const uint8_t* mask, IntList sizes, int64_t begin, int64_t end, int64_t* rows, IntList strides,
               int64_t room) {
  const auto last = static_cast<int64_t>(sizes.size()) - 1;
  const int64_t row_step = strides[0], column_step = strides[1];
  int64_t at[kMaxDims];
  for (int64_t dim = last, rest = begin; dim >= 0; rest /= sizes[dim--]) at[dim] = rest % sizes[dim];

  constexpr int64_t kPiece = 256;
  uint8_t found[kPiece];
  while (begin < end) {
    const int64_t length = std::min({kPiece, end - begin, sizes[last] - at[last]});
    int64_t count = 0;
    // Without a branch, which a random mask would defeat.
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) {
      found[count] = static_cast<uint8_t>(i);
      count += mask[begin + i] != 0;
    }
    count = std::min(count, room);
    for (int64_t dim = 0; dim <= last; ++dim) {
      int64_t* column = rows + dim * column_step;
      const int64_t base = at[dim], varies = dim == last ? 0xFF : 0;
      for (int64_t i = 0; i < count; ++i) column[i * row_step] = base + (found[i] & varies);
    }
    rows += count * row_step;
    room -= count;
    begin += length;
    at[last] += length;
    for (int64_t dim = last; dim > 0 && at[dim] == sizes[dim]; --dim) {
      at[dim] = 0;
      ++at[dim - 1];
    }
  }
}

KernelPtr prepare_nonzero(const Signature& signature) {
  const Layout mask = signature.inputs[0], output = signature.outputs[0];
  const int64_t numel = mask.numel(), blocks = ceil_div(numel, kBlock);
  return make_kernel({.workspace_bytes = (blocks + 1) * 8}, [=](const Launch& launch) {
    const auto* bytes = launch.input<uint8_t>(0);
    auto* starts = static_cast<int64_t*>(launch.workspace);
    starts[0] = 0;
    parallel_for(numel, kBlock, [&](int64_t begin, int64_t end) {
      starts[begin / kBlock + 1] = count_true(bytes + begin, end - begin);
    });
    std::partial_sum(starts, starts + blocks + 1, starts);
    SORUS_CHECK(starts[blocks] == output.sizes[0], "nonzero: the mask has {} true elements, but {} were expected",
                starts[blocks], output.sizes[0]);
    parallel_for(numel, kBlock, [&](int64_t begin, int64_t end) {
      const int64_t* start = starts + begin / kBlock;
      list_true(bytes, mask.sizes, begin, end, launch.output<int64_t>(0) + start[0] * output.strides[0], output.strides,
                start[1] - start[0]);
    });
  });
}

KernelPtr prepare_repeat_positions(const Signature& signature) {
  const int64_t size = signature.inputs[0].sizes[0], stride = signature.inputs[0].strides[0];
  const int64_t total = signature.outputs[0].sizes[0];
  return make_kernel({}, [=](const Launch& launch) {
    int64_t written = 0;
    for (int64_t position = 0; position < size; ++position) {
      const int64_t count = launch.input<int64_t>(0)[position * stride];
      SORUS_CHECK(count >= 0, "repeat_interleave: repeats must not be negative, but one is {}", count);
      SORUS_CHECK(count <= total - written, "repeat_interleave: the repeats add up to more than output_size {}", total);
      std::fill_n(launch.output<int64_t>(0) + written, count, position);
      written += count;
    }
    SORUS_CHECK(written == total, "repeat_interleave: the repeats add up to {}, not to output_size {}", written, total);
  });
}

const Registration kNonzero(prim::nonzero, prepare_nonzero);
const Registration kRepeatPositions(prim::repeat_positions, prepare_repeat_positions);

}  // namespace
}  // namespace sorus::cpu
