#include "primitives/convolution_costs.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace sorus::prim {
namespace {

// For one weight: fetching it from memory, and packing it.
constexpr double kFetchTime = 15;
constexpr double kPackingTime = 40;
/// For one of Winograd's points, of one channel of a square.
constexpr double kTransformTime = 12;
/// The direct kernel has a smaller tile. A plain call copies its images in and out.
constexpr double kDirectSlowdown = 1.15;
constexpr double kCopyTime = 8;
/// Winograd's method takes more workspace, so it must save a share of the time.
constexpr double kWorthwhileShare = 0.9;

bool allows_winograd() {
  const char* text = std::getenv("SORUS_WINOGRAD");
  return text == nullptr || std::string_view(text) != "0";
}

/// Weights are fetched during the arithmetic, though not for nothing.
double overlapped(double products, double weights) {
  return std::max(products, kFetchTime * weights) + 0.3 * std::min(products, kFetchTime * weights);
}

}  // namespace

ConvolutionCosts::ConvolutionCosts(const ConvolutionAttributes& attributes, const Layout& source, const Layout& weight,
                                   const Layout& target, bool transposed)
    : attributes_(attributes),
      source_(source.sizes),
      weight_(weight.sizes),
      target_(target.sizes),
      inputs_(source_[1] / attributes.groups),
      outputs_(target_[1] / attributes.groups),
      weights_(static_cast<double>(weight.numel())),
      copying_(kCopyTime * static_cast<double>(source.numel() + target.numel())) {
  const Shape& smaller = transposed ? source_ : target_;
  products_ = weights_ * static_cast<double>(smaller[0] * smaller[2] * smaller[3]);
}

bool ConvolutionCosts::suits(Packing packing) const {
  if (target_[1] < kPackedChannels) return false;
  if (packing == Packing::Depthwise) return inputs_ == 1 && outputs_ == 1;
  if (packing == Packing::Panels) return outputs_ >= kPackedChannels && has_compact_windows(attributes_, weight_);
  return attributes_.groups == 1 && inputs_ >= kPackedChannels && weight_[2] == 3 && weight_[3] == 3 &&
         attributes_.stride == Pair{1, 1} && attributes_.dilation == Pair{1, 1} && allows_winograd();
}

bool ConvolutionCosts::suits_product() const {
  return attributes_.groups == 1 && outputs_ >= kPackedChannels && weight_[2] * weight_[3] == 1 &&
         attributes_.stride == Pair{1, 1} && attributes_.padding == Pair{0, 0} && source_[2] == target_[2] &&
         source_[3] == target_[3];
}

bool ConvolutionCosts::favours_winograd() const {
  // On a single row or column, direct sums skip the taps that see only padding.
  return !attributes_.saves_memory && suits(Packing::Winograd2) && std::min(source_[2], source_[3]) > 1 &&
         packed(Packing::Winograd2, true) < kWorthwhileShare * direct();
}

double ConvolutionCosts::product() const { return overlapped(products_, weights_); }

double ConvolutionCosts::direct() const { return overlapped(kDirectSlowdown * products_, weights_) + copying_; }

double ConvolutionCosts::plain() const {
  return favours_winograd() ? packed(Packing::Winograd2, true) + copying_ : direct();
}

double ConvolutionCosts::packed(Packing packing, bool packs_each_call) const {
  const double packing_time = packs_each_call ? kPackingTime : 0;
  const int64_t side = square_side(packing);
  if (side == 1) return overlapped(products_, weights_) + packing_time * weights_;
  const auto points = static_cast<double>((side + 2) * (side + 2));
  const auto squares = static_cast<double>(target_[0] * ceil_div(target_[2], side) * ceil_div(target_[3], side));
  const double weights = weights_ / 9 * points;
  return overlapped(squares * weights, weights) + packing_time * weights +
         kTransformTime * squares * points * static_cast<double>(inputs_ + outputs_);
}

}  // namespace sorus::prim
