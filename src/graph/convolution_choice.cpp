#include "graph/convolution_choice.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace sorus::graph {
namespace {

using prim::kPackedChannels;
using prim::Packing;

// For one weight: fetching it from memory, and packing it.
constexpr double kFetchTime = 15;
constexpr double kPackingTime = 40;
/// For one of Winograd's points, of one channel of a square.
constexpr double kTransformTime = 12;
/// The plain kernel has a smaller tile, and copies its images in and out.
constexpr double kPlainSlowdown = 1.15;
constexpr double kPlainElementTime = 8;

bool allows_winograd() {
  const char* text = std::getenv("SORUS_WINOGRAD");
  return text == nullptr || std::string_view(text) != "0";
}

/// Weights are fetched during the arithmetic, though not for nothing.
double overlapped(double products, double weights) {
  return std::max(products, kFetchTime * weights) + 0.3 * std::min(products, kFetchTime * weights);
}

class Costs {
 public:
  Costs(const Node& node, bool packs_each_call)
      : attributes_(node.attributes.as<prim::ConvolutionAttributes>()),
        source_(node.inputs[0].layout),
        target_(node.is(prim::convolution_weight) ? node.inputs[1].layout : node.outputs[0].layout),
        weight_(node.is(prim::convolution_weight) ? node.outputs[0].layout : node.inputs[1].layout),
        inputs_(source_.sizes[1] / attributes_.groups),
        outputs_(target_.sizes[1] / attributes_.groups),
        weights_(static_cast<double>(weight_.numel())),
        packing_time_(packs_each_call ? kPackingTime : 0) {
    const Layout& smaller = node.is(prim::convolution_transpose) ? source_ : target_;
    products_ = weights_ * static_cast<double>(smaller.sizes[0] * smaller.sizes[2] * smaller.sizes[3]);
  }

  bool suits(Packing packing) const {
    if (target_.sizes[1] < kPackedChannels) return false;
    if (packing == Packing::Depthwise) return inputs_ == 1 && outputs_ == 1;
    if (packing == Packing::Panels)
      return outputs_ >= kPackedChannels && prim::has_compact_windows(attributes_, weight_.sizes);
    return attributes_.groups == 1 && inputs_ >= kPackedChannels && weight_.sizes[2] == 3 && weight_.sizes[3] == 3 &&
           attributes_.stride == prim::Pair{1, 1} && attributes_.dilation == prim::Pair{1, 1} && allows_winograd();
  }

  bool suits_product() const {
    return attributes_.groups == 1 && outputs_ >= kPackedChannels && weight_.sizes[2] * weight_.sizes[3] == 1 &&
           attributes_.stride == prim::Pair{1, 1} && attributes_.padding == prim::Pair{0, 0} &&
           source_.sizes[2] == target_.sizes[2] && source_.sizes[3] == target_.sizes[3];
  }

  double product() const { return overlapped(products_, weights_); }

  double plain() const {
    return overlapped(kPlainSlowdown * products_, weights_) +
           kPlainElementTime * static_cast<double>(source_.numel() + target_.numel());
  }

  double packed(Packing packing) const {
    const int64_t side = prim::square_side(packing);
    if (side == 1) return overlapped(products_, weights_) + packing_time_ * weights_;
    const auto points = static_cast<double>((side + 2) * (side + 2));
    const auto squares =
        static_cast<double>(target_.sizes[0] * ceil_div(target_.sizes[2], side) * ceil_div(target_.sizes[3], side));
    const double weights = weights_ / 9 * points;
    return overlapped(squares * weights, weights) + packing_time_ * weights +
           kTransformTime * squares * points * static_cast<double>(inputs_ + outputs_);
  }

 private:
  prim::ConvolutionAttributes attributes_;
  const Layout &source_, &target_, &weight_;
  int64_t inputs_, outputs_;  ///< Of a group.
  double weights_, products_;
  double packing_time_;
};

bool is_candidate(const Graph& graph, const Accesses& accesses, const Node& node) {
  if (!is_convolution(node)) return false;
  const Operand& output = node.outputs[0];
  return output.layout.dtype == DType::Float32 && graph.device_of(node) == kCpu && !accesses.is_steady(output.buffer) &&
         output.layout.numel() > 0 && node.inputs[0].layout.numel() > 0 && node.inputs[1].layout.numel() > 0;
}

}  // namespace

std::optional<ConvolutionChoice> choose_convolution(const Graph& graph, const Accesses& accesses, const Node& node,
                                                    bool channels_last) {
  if (!is_candidate(graph, accesses, node)) return std::nullopt;
  const bool of_weight = node.is(prim::convolution_weight);
  const bool changes = of_weight || !accesses.is_steady(node.inputs[1].buffer);
  const Costs costs(node, changes);
  if (changes && channels_last && costs.suits_product()) return {{std::nullopt, costs.plain() - costs.product()}};
  std::optional<ConvolutionChoice> best;
  for (const Packing packing : {Packing::Panels, Packing::Depthwise, Packing::Winograd2, Packing::Winograd4}) {
    if (of_weight && (packing == Packing::Panels || packing == Packing::Winograd2)) continue;
    if ((!channels_last && packing != Packing::Panels) || !costs.suits(packing)) continue;
    const double gain = costs.plain() - costs.packed(packing);
    if (gain > (best ? best->gain : 0)) best = {packing, gain};
  }
  return best;
}

}  // namespace sorus::graph
