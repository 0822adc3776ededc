// Estimates of what the CPU's kernels take for a float32 convolution, in multiply-adds at the peak rate. They depend on
// the shapes alone, so that a choice made by them gives the same bits at any thread count.
#pragma once

#include "primitives/packed_convolution.h"

namespace sorus::prim {

class ConvolutionCosts {
 public:
  ConvolutionCosts(const ConvolutionAttributes& attributes, const Layout& source, const Layout& weight,
                   const Layout& target, bool transposed);

  /// `SORUS_WINOGRAD=0` rules out Winograd's method.
  bool suits(Packing packing) const;
  bool suits_product() const;
  /// Whether a plain call is clearly faster if it packs its weight as `Packing::Winograd2`.
  bool favours_winograd() const;

  double product() const;
  double packed(Packing packing, bool packs_each_call) const;
  /// A plain call by direct sums, and by the method that it favours.
  double direct() const;
  double plain() const;

 private:
  ConvolutionAttributes attributes_;
  Shape source_, weight_, target_;
  int64_t inputs_, outputs_;  ///< Of a group.
  double weights_, products_;
  double copying_;  ///< The time to copy the images in and out.
};

}  // namespace sorus::prim
