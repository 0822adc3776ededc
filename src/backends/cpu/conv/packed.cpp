#include "backends/cpu/conv/packed.h"

#include <cstring>

#include "backends/cpu/conv/loops.h"
#include "backends/cpu/registry.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

using prim::Packing;

constexpr int64_t kWeightsOfTask = 8192;
/// Floats on the stack, which stay in the L1 cache.
constexpr int64_t kScratch = 9 * 512;

class Packer final : public Kernel {
 public:
  Packer(const Layout& weight, const prim::PackingAttributes& attributes)
      : packing_(attributes.packing),
        groups_(attributes.groups),
        outputs_(weight.sizes[0] / groups_),
        inputs_(weight.sizes[1]),
        height_(weight.sizes[2]),
        width_(weight.sizes[3]),
        strides_{outputs_ * weight.strides[0], weight.strides[0], weight.strides[1], weight.strides[2],
                 weight.strides[3]} {
    if (attributes.transposed) {
      std::swap(outputs_, inputs_);
      std::swap(strides_.output, strides_.input);
    }
    if (attributes.transposed && packing_ != Packing::Depthwise) {
      origin_ = (height_ - 1) * strides_.row + (width_ - 1) * strides_.column;
      strides_.row = -strides_.row;
      strides_.column = -strides_.column;
    }
    padded_ = round_up(outputs_, loops_.lanes);
  }

  void launch(const Launch& launch) const override {
    const float* weight = launch.input<float>(0) + origin_;
    float* packed = launch.output<float>(0);
    if (packing_ == Packing::Depthwise) {
      const int64_t stride = round_up(groups_, prim::kPackedChannels);
      return copy_(weight, packed,
                   {{1, 0, 0},
                    {height_, strides_.row, width_ * stride},
                    {width_, strides_.column, stride},
                    {groups_, strides_.group, 1}});
    }
    const int64_t panels = ceil_div(outputs_, loops_.width), depth = height_ * width_ * inputs_;
    parallel_for(groups_ * panels, ceil_div(kWeightsOfTask, depth * loops_.width), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t group = index / panels;
        const Range outputs = piece(index % panels, loops_.width, outputs_);
        if (packing_ == Packing::Panels) {
          gather(weight + group * strides_.group, outputs, {0, inputs_},
                 packed + (group * padded_ + outputs.begin) * depth);
        } else {
          transform(weight, outputs, packed);
        }
      }
    });
  }

 private:
  /// Writes a panel of some of the inputs.
  void gather(const float* weight, Range outputs, Range inputs, float* panel) const {
    const int64_t width = round_up(outputs.size(), loops_.lanes), of_tap = inputs.size() * width;
    if (width > outputs.size()) std::memset(panel, 0, height_ * width_ * of_tap * sizeof(float));
    weight += outputs.begin * strides_.output + inputs.begin * strides_.input;
    const int64_t of_input = height_ * width_ * width;
    if (strides_.input == 1 || of_input > kScratch) {
      return copy_(weight, panel,
                   {{height_, strides_.row, width_ * of_tap},
                    {width_, strides_.column, of_tap},
                    {inputs.size(), strides_.input, width},
                    {outputs.size(), strides_.output, 1}});
    }
    // The taps lie together, so a few inputs are transposed with their taps, and then sorted by tap.
    alignas(64) float scratch[kScratch];
    for (int64_t first = 0; first < inputs.size(); first += kScratch / of_input) {
      const int64_t count = std::min(kScratch / of_input, inputs.size() - first);
      copy_(weight + first * strides_.input, scratch,
            {{count, strides_.input, of_input},
             {height_, strides_.row, width_ * width},
             {width_, strides_.column, width},
             {outputs.size(), strides_.output, 1}});
      copy_(scratch, panel + first * width,
            {{1, 0, 0}, {height_ * width_, width, of_tap}, {count, of_input, width}, {outputs.size(), 1, 1}});
    }
  }

  void transform(const float* weight, Range outputs, float* packed) const {
    constexpr int64_t kOfTap = kScratch / 9;
    const int64_t side = prim::square_side(packing_), width = round_up(outputs.size(), loops_.lanes);
    const Range block = piece(outputs.begin / kBlockOutputs, kBlockOutputs, padded_);
    packed += (block.begin * (side + 2) * (side + 2) + outputs.begin - block.begin) * inputs_;
    alignas(64) float taps[kScratch];
    for (int64_t index = 0; index < ceil_div(inputs_, kOfTap / width); ++index) {
      const Range inputs = piece(index, kOfTap / width, inputs_);
      gather(weight, outputs, inputs, taps);
      winograd_loops(side).weight(taps, inputs.size() * width, packed + inputs.begin * width, block.size() * inputs_);
    }
  }

  const PanelLoops& loops_ = panel_loops();
  CopyBlock copy_ = copy_block_loop();
  Packing packing_;
  int64_t groups_, outputs_, inputs_, height_, width_;
  WeightStrides strides_;
  int64_t origin_ = 0;  ///< Of the first tap.
  int64_t padded_;      ///< The outputs, in whole vectors.
};

/// What only rounds up the size is zeros, which only observers read.
KernelPtr prepare_whole_packing(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::PackingAttributes>();
  const Shape& sizes = signature.inputs[0].sizes;
  const int64_t channels = attributes.packing == Packing::Depthwise ? attributes.groups
                           : attributes.transposed                  ? sizes[1]
                                                                    : sizes[0] / attributes.groups;
  if (channels % prim::kPackedChannels == 0) return prepare_packing(signature);
  return make_kernel({},
                     [packer = prepare_packing(signature), count = signature.outputs[0].numel()](const Launch& launch) {
                       std::fill_n(launch.output<float>(0), count, 0.0F);
                       packer->launch(launch);
                     });
}

KernelPtr prepare_packed(const Signature& signature) {
  const prim::PackingAttributes weight = signature.attributes.as<prim::PackedConvolutionAttributes>().weight;
  const Correlation correlation(prim::unpacked(signature),
                                weight.transposed ? Correlation::Kind::Transpose : Correlation::Kind::Forward);
  if (weight.packing == Packing::Panels) return prepare_panels(correlation, signature);
  if (weight.packing == Packing::Depthwise) return prepare_packed_depthwise(correlation, signature);
  return prepare_winograd(correlation, signature);
}

const Registration kPacking(prim::pack_convolution, prepare_whole_packing);
const Registration kPacked(prim::packed_convolution, prepare_packed);

}  // namespace

KernelPtr prepare_packing(const Signature& signature) {
  return std::make_unique<Packer>(signature.inputs[0], signature.attributes.as<prim::PackingAttributes>());
}

}  // namespace sorus::cpu::conv
