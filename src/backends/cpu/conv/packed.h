// The kernels of `prim::packed_convolution`, and the order of their weights.
//
// A packed weight is a series of panels, each for as many output channels as a tile is wide. A panel has a row of
// those channels for each tap and input channel. The last panel of a group may be narrower, and is padded with zeros to
// whole vectors. Taps are in the order in which they lie in the source, so a transpose has them reversed.
#pragma once

#include "backends/cpu/conv/correlation.h"
#include "backends/cpu/conv/panel_loops.h"
#include "primitives/packed_convolution.h"

namespace sorus::cpu::conv {

/// The output channels that are computed together, which are whole panels with every instruction set. For Winograd's
/// method the weight is in the order (block, point, panel), so that a point's inputs are fetched once for a block.
inline constexpr int64_t kBlockOutputs = 64;

/// The most rows of a panel that one product takes. They stay in the L1 cache while those after them arrive.
inline int64_t max_panel_rows(const PanelLoops& loops) { return std::clamp<int64_t>(3072 / loops.width, 128, 256); }

/// The size of equal pieces of `count` that are at most `limit`.
inline int64_t even_size(int64_t count, int64_t limit) { return ceil_div(count, ceil_div(count, limit)); }

class WinogradKernel : public Kernel {
 public:
  /// Launches, and returns whether all sums were finite.
  virtual bool run(const Launch& launch) const = 0;
  void launch(const Launch& launch) const final { run(launch); }
};

/// The kernel of `prim::pack_convolution`, which leaves alone what only rounds up the size.
KernelPtr prepare_packing(const Signature& signature);

/// `correlation` is that of the unpacked call.
KernelPtr prepare_panels(const Correlation& correlation, const Signature& signature);
KernelPtr prepare_packed_depthwise(const Correlation& correlation, const Signature& signature);
std::unique_ptr<const WinogradKernel> prepare_winograd(const Correlation& correlation, const Signature& signature);

}  // namespace sorus::cpu::conv
