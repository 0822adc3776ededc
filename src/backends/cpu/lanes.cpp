#include "backends/cpu/lanes.h"

#include <cstring>

#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr double kTaskNanoseconds = 8000;
constexpr double kLaneNanoseconds = 20;

SmallVector<const Layout*, 4> operands_of(const Signature& signature) {
  SmallVector<const Layout*, 4> operands;
  for (const Layout& input : signature.inputs) operands.push_back(&input);
  for (const Layout& output : signature.outputs) operands.push_back(&output);
  return operands;
}

StridedLoop walk_other_dims(const Signature& signature, int64_t dim) {
  Shape sizes = signature.inputs[0].sizes;
  if (!sizes.empty()) sizes[dim] = 1;
  SmallVector<Shape, 4> strides;
  for (const Layout* operand : operands_of(signature)) {
    strides.push_back(operand->present ? operand->strides : Shape(sizes.size(), 0));
  }
  return StridedLoop(sizes, strides);
}

}  // namespace

void Lanes::Lane::copy(int64_t position, const Lane& source, int64_t index) const {
  switch (element_bytes) {
    case 1: std::memcpy(at(position), source.at(index), 1); break;
    case 2: std::memcpy(at(position), source.at(index), 2); break;
    case 4: std::memcpy(at(position), source.at(index), 4); break;
    default: std::memcpy(at(position), source.at(index), 8); break;
  }
}

Lanes::Lanes(const Signature& signature, int64_t dim, double cost)
    : loop_(walk_other_dims(signature, dim)),
      length_(signature.inputs[0].sizes.empty() ? 1 : signature.inputs[0].sizes[dim]),
      grain_(1 + static_cast<int64_t>(kTaskNanoseconds / (kLaneNanoseconds + cost * static_cast<double>(length_)))),
      workers_(static_cast<int>(std::min<int64_t>(get_num_threads(), ceil_div(loop_.numel(), grain_)))) {
  for (const Layout* operand : operands_of(signature)) {
    operands_.push_back({nullptr, operand->strides.empty() ? 0 : operand->strides[dim], element_size(operand->dtype)});
  }
}

void Lanes::for_each(const Launch& launch, FunctionRef<void(const Lane*, int)> body) const {
  const size_t inputs = launch.inputs.size();
  parallel_tasks(ceil_div(loop_.numel(), grain_), workers_, [&](int64_t task, int worker) {
    Operands lanes = operands_;
    const int64_t begin = task * grain_;
    loop_.for_each_run(begin, std::min(loop_.numel(), begin + grain_), [&](const int64_t* offsets, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        for (size_t k = 0; k < lanes.size(); ++k) {
          char* base = static_cast<char*>(k < inputs ? launch.inputs[k] : launch.outputs[k - inputs]);
          if (base) lanes[k].data = base + (offsets[k] + i * loop_.stride(k)) * lanes[k].element_bytes;
        }
        body(lanes.data(), worker);
      }
    });
  });
}

}  // namespace sorus::cpu
