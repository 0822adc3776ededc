#include "backends/cpu/epilogue.h"

#include <algorithm>

namespace sorus::cpu {
namespace {

using Source = prim::Epilogue::Source;

/// So many elements stay in L1 from one step to the next.
constexpr int64_t kChunk = 1024;
constexpr int64_t kConstantLanes = kConstantBytes / sizeof(float);

/// Where the element at a row-major index lies, and how many follow in its row, itself included.
struct Place {
  int64_t offset;
  int64_t rest;
};

Place locate(const Layout& layout, int64_t index) {
  const int64_t last = layout.dim() - 1;
  Place place = {0, layout.sizes[0] - index};
  for (int64_t dim = last; dim > 0; --dim) {
    const int64_t position = index % layout.sizes[dim];
    if (dim == last) place.rest = layout.sizes[dim] - position;
    place.offset += position * layout.strides[dim];
    index /= layout.sizes[dim];
  }
  place.offset += index * layout.strides[0];
  return place;
}

}  // namespace

EpilogueLoop::EpilogueLoop(const Signature& signature) {
  const prim::Epilogue* epilogue = prim::epilogue_of(signature);
  if (epilogue == nullptr) return;
  inputs_ = signature.inputs;
  first_output_ = epilogue->kept ? 1 : 0;
  for (const auto& [formula, sources] : epilogue->steps) {
    const size_t output = steps_.size() < epilogue->kept.value_or(0) ? 1 : 0;
    steps_.push_back({float32_loop(formula), prim::info(formula).arity, sources, output});
  }
}

void EpilogueLoop::run(const Launch& launch, const Step& step, const float* value, int64_t first, int64_t count) const {
  alignas(64) float constants[prim::kMaxArity][kConstantLanes];
  LoopInput inputs[prim::kMaxArity];
  const auto repeat = [&](size_t operand, float constant) {
    std::fill_n(constants[operand], kConstantLanes, constant);
    inputs[operand] = {constants[operand], 0};
  };
  for (const int64_t end = first + count; first < end;) {
    int64_t length = end - first;
    for (size_t operand = 0; operand < step.arity; ++operand) {
      const auto [kind, index] = step.sources[operand];
      if (kind == Source::kValue) {
        inputs[operand] = {value + first, 1};
      } else if (kind == Source::kScalar) {
        repeat(operand, static_cast<float>(launch.scalars[index].to_double()));
      } else {
        const Place place = locate(inputs_[index], first);
        const float* data = launch.input<float>(index) + place.offset;
        length = std::min(length, place.rest);
        inputs[operand] = {data, 1};
        if (inputs_[index].strides.back() == 0) repeat(operand, *data);
      }
    }
    step.loop(inputs, launch.output<float>(step.output) + first, length);
    first += length;
  }
}

void EpilogueLoop::apply(const Launch& launch, int64_t first, int64_t count) const {
  for (int64_t done = 0; done < count && !empty(); done += kChunk) {
    size_t holder = first_output_;
    for (const Step& step : steps_) {
      run(launch, step, launch.output<float>(holder), first + done, std::min(kChunk, count - done));
      holder = step.output;
    }
  }
}

void EpilogueLoop::apply(const Launch& launch, int64_t first, int64_t count, int64_t rows, int64_t row_stride) const {
  if (row_stride == count) return apply(launch, first, rows * count);
  for (int64_t row = 0; row < rows && !empty(); ++row) apply(launch, first + row * row_stride, count);
}

}  // namespace sorus::cpu
