#include "backends/cpu/registry.h"
#include "primitives/lstm_cell.h"
#include "runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/lstm_cell_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::Vec;

/// One vector's worth of a step. Backward computes it again, which is cheaper than storing it.
struct Step {
  template <class Piece>
  HWY_INLINE Step(const Launch& launch, int64_t row, int64_t size, Piece piece) {
    const float* gates = launch.input<float>(0) + 4 * row * size;
    input = simd::sigmoid(piece.load(gates));
    forget = simd::sigmoid(piece.load(gates + size));
    candidate = simd::tanh(piece.load(gates + 2 * size));
    output = simd::sigmoid(piece.load(gates + 3 * size));
    old_cell = piece.load(launch.input<float>(1) + row * size);
    cell = hn::MulAdd(input, candidate, forget * old_cell);
    squashed = simd::tanh(cell);
  }

  Vec input, forget, candidate, output, old_cell, cell, squashed;
};

HWY_FLATTEN void forward_row(const Launch& launch, int64_t row, int64_t size) {
  simd::for_each_piece(size, [&](auto piece) HWY_ATTR {
    const Step step(launch, row, size, piece);
    piece.store(step.output * step.squashed, launch.output<float>(0) + row * size);
    piece.store(step.cell, launch.output<float>(1) + row * size);
  });
}

HWY_FLATTEN void backward_row(const Launch& launch, int64_t row, int64_t size) {
  const float* hidden_grads = launch.input<float>(2);
  const float* cell_grads = launch.input<float>(3);
  float* gate_grads = launch.output<float>(0) + 4 * row * size;
  simd::for_each_piece(size, [&](auto piece) HWY_ATTR {
    const Step step(launch, row, size, piece);
    const Vec one = simd::splat(1.0F);
    const Vec hidden = hidden_grads ? piece.load(hidden_grads + row * size) : simd::splat(0.0F);
    const Vec direct = cell_grads ? piece.load(cell_grads + row * size) : simd::splat(0.0F);
    const Vec cell = hn::MulAdd(hidden * step.output, one - step.squashed * step.squashed, direct);
    piece.store(cell * step.candidate * step.input * (one - step.input), gate_grads);
    piece.store(cell * step.old_cell * step.forget * (one - step.forget), gate_grads + size);
    piece.store(cell * step.input * (one - step.candidate * step.candidate), gate_grads + 2 * size);
    piece.store(hidden * step.squashed * step.output * (one - step.output), gate_grads + 3 * size);
    piece.store(cell * step.forget, launch.output<float>(1) + row * size);
  });
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {
namespace {

HWY_EXPORT(forward_row);
HWY_EXPORT(backward_row);

KernelPtr by_rows(const Signature& signature, void (*run_row)(const Launch& launch, int64_t row, int64_t size)) {
  constexpr int64_t kCellsPerTask = 1024;
  const int64_t rows = signature.inputs[1].sizes[0];
  const int64_t size = signature.inputs[1].sizes[1];
  return make_kernel({}, [=](const Launch& launch) {
    parallel_for(rows, ceil_div(kCellsPerTask, size), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) run_row(launch, row, size);
    });
  });
}

const Registration kForward(prim::lstm_cell, [](const Signature& signature) {
  return by_rows(signature, &HWY_DYNAMIC_DISPATCH(forward_row));
});
const Registration kBackward(prim::lstm_cell_backward, [](const Signature& signature) {
  return by_rows(signature, &HWY_DYNAMIC_DISPATCH(backward_row));
});

}  // namespace
}  // namespace sorus::cpu
#endif
