#include "backends/cpu/conv/packing_each_call.h"

#include <atomic>

#include "backends/cpu/conv/packed.h"
#include "primitives/convolution_costs.h"
#include "runtime/parallel.h"

namespace sorus::cpu::conv {
namespace {

using prim::Packing;

/// Packs the weight of a plain call at the start of the workspace, and makes the call a packed one.
class PackedCall {
 public:
  PackedCall(const Signature& plain, Packing packing, bool transposed) {
    const auto attributes = plain.attributes.as<prim::ConvolutionAttributes>();
    const Shape& sizes = plain.inputs[1].sizes;
    const prim::PackingAttributes weight = {packing, transposed, attributes.groups};
    Signature pack = {weight, {plain.inputs[1]}};
    prim::pack_convolution.infer(pack);
    packer_ = prepare_packing(pack);
    signature_ = {prim::PackedConvolutionAttributes{attributes, weight, {sizes[0], sizes[1], sizes[2], sizes[3]}},
                  {plain.inputs[0], pack.outputs[0], plain.inputs[2]}};
  }

  const Signature& signature() const { return signature_; }
  int64_t bytes() const { return signature_.inputs[1].numel() * int64_t{sizeof(float)}; }

  template <class Run>
  auto launch(const Launch& plain, const Run& run) const {
    packer_->launch({plain.inputs.subspan(1, 1), {&plain.workspace, 1}, {}, nullptr});
    void* const inputs[] = {plain.inputs[0], plain.workspace, plain.inputs[2]};
    return run(Launch{inputs, plain.outputs, {}, static_cast<char*>(plain.workspace) + bytes()});
  }

 private:
  KernelPtr packer_;
  Signature signature_;
};

/// It pays with 16 vector registers, where the plain kernel's tile is too low to wait for the L2 cache. Many positions
/// must repay the packing, and long sums the transposing of images that are not channels-last.
bool are_panels_worth_it(const Correlation& c, const prim::ConvolutionAttributes& attributes, IntList weight) {
  const PanelLoops& loops = panel_loops();
  if (loops.width != 2 * loops.lanes || c.outputs < prim::kPackedChannels || c.batch * c.positions() < 144 ||
      !prim::has_compact_windows(attributes, weight)) {
    return false;
  }
  const int64_t depth = c.taps() * c.inputs / (c.rows.target_step * c.columns.target_step);
  return c.target.channel == 1 || (depth >= 256 && c.outputs >= 2 * prim::kPackedChannels);
}

/// More than chance gives, even after rounding to 16 bits.
bool has_many_zeros(const float* weight, int64_t count) {
  constexpr int64_t kGrain = 32768, kOneIn = 256;
  std::atomic<int64_t> zeros = 0;
  parallel_for(count, kGrain, [&, count_zeros = arithmetic_loops().count_zeros](int64_t begin, int64_t end) {
    zeros += count_zeros(weight + begin, end - begin);
  });
  return zeros * kOneIn > count;
}

}  // namespace

KernelPtr prepare_with_panels(const Correlation& correlation, const Signature& signature, bool transposed) {
  if (!are_panels_worth_it(correlation, signature.attributes.as<prim::ConvolutionAttributes>(),
                           signature.inputs[1].sizes)) {
    return nullptr;
  }
  PackedCall call(signature, Packing::Panels, transposed);
  KernelPtr kernel = prepare_panels(correlation, call.signature());
  const KernelNeeds needs = {call.bytes() + kernel->needs().workspace_bytes, kernel->needs().flops};
  return make_kernel(needs, [call = std::move(call), kernel = std::move(kernel)](const Launch& launch) {
    call.launch(launch, [&](const Launch& packed) { kernel->launch(packed); });
  });
}

KernelPtr prefer_winograd(KernelPtr direct, const Correlation& correlation, const Signature& signature,
                          bool transposed) {
  const Layout& weight = signature.inputs[1];
  const prim::ConvolutionCosts costs(signature.attributes.as<prim::ConvolutionAttributes>(), signature.inputs[0],
                                     weight, signature.outputs[0], transposed);
  if (!weight.is_dense() || !costs.favours_winograd()) return direct;
  PackedCall call(signature, Packing::Winograd2, transposed);
  auto winograd = prepare_winograd(correlation, call.signature());
  const KernelNeeds needs = {
      std::max(call.bytes() + winograd->needs().workspace_bytes, direct->needs().workspace_bytes),
      direct->needs().flops};
  return make_kernel(needs, [call = std::move(call), winograd = std::move(winograd), direct = std::move(direct),
                             weights = weight.numel()](const Launch& launch) {
    if (has_many_zeros(launch.input<float>(1), weights) ||
        !call.launch(launch, [&](const Launch& packed) { return winograd->run(packed); })) {
      direct->launch(launch);
    }
  });
}

}  // namespace sorus::cpu::conv
