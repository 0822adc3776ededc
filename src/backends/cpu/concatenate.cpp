#include "primitives/concatenate.h"

#include <cstring>

#include "backends/cpu/convert.h"
#include "backends/cpu/registry.h"
#include "backends/cpu/strided_loop.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kTaskBytes = 128 * 1024;

/// The inputs' elements are numbered one input after another, and a task copies a range of those numbers.
class Concatenate final : public Kernel {
 public:
  explicit Concatenate(const Signature& signature)
      : width_(element_size(signature.outputs[0].dtype)),
        copy_strided_(converter(signature.outputs[0].dtype, signature.outputs[0].dtype)) {
    const int64_t dim = signature.attributes.as<prim::ConcatenateAttributes>().dim;
    const Layout& output = signature.outputs[0];
    int64_t position = 0;
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      const Layout& input = signature.inputs[i];
      if (input.numel() == 0) continue;
      parts_.push_back(
          {StridedLoop(input.sizes, {output.strides, input.strides}), i, position * output.strides[dim], numel_});
      position += input.sizes[dim];
      numel_ += input.numel();
    }
  }

  void launch(const Launch& launch) const override {
    parallel_for(numel_, kTaskBytes / width_, [&](int64_t begin, int64_t end) {
      auto part =
          std::partition_point(parts_.begin(), parts_.end(), [&](const Part& p) { return p.first <= begin; }) - 1;
      for (; part != parts_.end() && part->first < end; ++part) {
        copy(*part, launch, std::max<int64_t>(begin - part->first, 0), std::min(end - part->first, part->loop.numel()));
      }
    });
  }

 private:
  struct Part {
    StridedLoop loop;
    size_t input;
    int64_t output_offset;
    int64_t first;  ///< The number of its first element.
  };

  void copy(const Part& part, const Launch& launch, int64_t begin, int64_t end) const {
    char* const output = launch.output(0) + part.output_offset * width_;
    const char* const input = launch.input(part.input);
    const int64_t output_stride = part.loop.stride(0), input_stride = part.loop.stride(1);
    part.loop.for_each_run(begin, end, [&](const int64_t* offsets, int64_t count) {
      char* target = output + offsets[0] * width_;
      const char* source = input + offsets[1] * width_;
      if (output_stride == 1 && input_stride == 1) {
        std::memcpy(target, source, count * width_);
      } else {
        copy_strided_(source, input_stride, target, output_stride, count);
      }
    });
  }

  int64_t width_;
  Converter copy_strided_;
  std::vector<Part> parts_;
  int64_t numel_ = 0;
};

const Registration kConcatenate(prim::concatenate, [](const Signature& signature) -> KernelPtr {
  return std::make_unique<Concatenate>(signature);
});

}  // namespace
}  // namespace sorus::cpu
