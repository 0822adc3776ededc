#include "backends/cpu/epilogue.h"

#include <algorithm>

namespace sorus::cpu {
namespace {

using Source = prim::Epilogue::Source;

/// So many elements stay in L1 from one step to the next.
constexpr int64_t kChunk = 2048;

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
  for (const auto& [formula, sources, origin, seen] : epilogue->steps) {
    const size_t output = steps_.size() < epilogue->kept.value_or(0) ? 1 : 0;
    steps_.push_back({float32_loop(formula), prim::info(formula).arity, sources, output});
  }
}

const float* EpilogueLoop::companion(const Launch& launch) const {
  if (first_output_ == 1) return launch.output<float>(0);
  for (const Step& step : steps_) {
    for (const auto& [kind, index] : step.sources) {
      const bool is_whole = kind == Source::kInput && inputs_[index].dim() == 1 && inputs_[index].strides[0] == 1;
      if (is_whole) return launch.input<float>(index);
    }
  }
  return nullptr;
}

bool EpilogueLoop::has_even_rows(int64_t row_stride) const {
  for (const Step& step : steps_) {
    for (const auto& [kind, index] : step.sources) {
      if (kind != Source::kInput) continue;
      const Layout& input = inputs_[index];
      if (input.dim() > 2 || (input.dim() == 2 && row_stride % input.sizes[1] != 0)) return false;
    }
  }
  return true;
}

void EpilogueLoop::run(const Launch& launch, const Step& step, const float* value, const Part& part) const {
  float scalars[prim::kMaxArity];
  LoopInput inputs[prim::kMaxArity];
  for (int64_t first = part.first, end = first + part.count; first < end;) {
    int64_t length = end - first;
    for (size_t operand = 0; operand < step.arity; ++operand) {
      const auto [kind, index] = step.sources[operand];
      if (kind == Source::kValue) {
        inputs[operand] = {value + first, 1, part.row_stride};
      } else if (kind == Source::kScalar) {
        scalars[operand] = static_cast<float>(launch.scalars[index].to_double());
        inputs[operand] = {&scalars[operand], 0};
      } else {
        const Layout& input = inputs_[index];
        const Place place = locate(input, first);
        length = std::min(length, place.rest);
        inputs[operand] = {launch.input<float>(index) + place.offset, input.strides.back(),
                           part.rows > 1 ? locate(input, part.row_stride).offset : 0};
      }
    }
    step.loop(inputs, {launch.output<float>(step.output) + first, part.row_stride}, part.rows, length);
    first += length;
  }
}

void EpilogueLoop::run_steps(const Launch& launch, const Part& part) const {
  size_t holder = first_output_;
  for (const Step& step : steps_) run(launch, step, launch.output<float>(std::exchange(holder, step.output)), part);
}

void EpilogueLoop::apply(const Launch& launch, int64_t first, int64_t count) const {
  for (int64_t done = 0; done < count && !empty(); done += kChunk) {
    run_steps(launch, {first + done, std::min(kChunk, count - done)});
  }
}

void EpilogueLoop::apply(const Launch& launch, int64_t first, int64_t count, int64_t rows, int64_t row_stride) const {
  if (empty() || count == 0) return;
  const bool is_one_run = row_stride == count;
  const int64_t group = kChunk / count;
  if (group > 1 && !(is_one_run && count < kShortestRow) && has_even_rows(row_stride)) {
    for (int64_t row = 0; row < rows; row += group) {
      run_steps(launch, {first + row * row_stride, count, std::min(group, rows - row), row_stride});
    }
  } else if (is_one_run) {
    apply(launch, first, rows * count);
  } else {
    for (int64_t row = 0; row < rows; ++row) apply(launch, first + row * row_stride, count);
  }
}

}  // namespace sorus::cpu
