#include "primitives/scan.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/convert.h"
#include "backends/cpu/folds.h"
#include "backends/cpu/lanes.h"
#include "backends/cpu/registry.h"

namespace sorus::cpu {
namespace {

using prim::Fold;
using prim::Scan;

constexpr int64_t kTile = 512;

double log_add_exp(double a, double b) {
  if (a == b) return a + std::log(2.0);  // also for two like infinities, whose difference is NaN
  return fold_pair<Fold::Max>(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// `T` is double or int64_t.
template <class T>
class ScanKernel final : public Kernel {
 public:
  ScanKernel(const Signature& signature, const prim::ScanAttributes& attributes)
      : attributes_(attributes),
        lanes_(signature, attributes.dim, attributes.scan == Scan::LogSumExp ? 20 : 2),
        load_(converter(signature.inputs[0].dtype, dtype_of<T>())),
        load_factors_(converter(signature.inputs[1].dtype, dtype_of<T>())),
        store_(converter(dtype_of<T>(), attributes.dtype)) {}

  void launch(const Launch& launch) const override {
    lanes_.for_each(launch, [&](const Lanes::Lane* lanes, int) { scan_lane(lanes[0], lanes[1], lanes[2], lanes[3]); });
  }

 private:
  using Lane = Lanes::Lane;

  T identity() const {
    if (attributes_.scan == Scan::Sum || attributes_.scan == Scan::Prod) return attributes_.scan == Scan::Prod ? 1 : 0;
    return attributes_.scan == Scan::Min ? fold_identity<Fold::Min, T>() : fold_identity<Fold::Max, T>();
  }

  void scan_lane(const Lane& input, const Lane& factors, const Lane& output, const Lane& indices) const {
    const int64_t tiles = ceil_div(lanes_.length(), kTile);
    T values[kTile], scales[kTile];
    T total = identity();
    int64_t best = 0;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t start = (attributes_.reverse ? tiles - 1 - tile : tile) * kTile;
      const int64_t count = std::min(kTile, lanes_.length() - start);
      load_(input.at(start), input.stride, values, 1, count);
      if (factors.data) {
        load_factors_(factors.at(start), factors.stride, scales, 1, count);
        if (start == 0) scales[0] = 0;  // it leads nowhere, and must not bring in a NaN
      }
      switch (attributes_.scan) {
        case Scan::Sum: total = sum(values, factors.data ? scales : nullptr, count, total); break;
        case Scan::Prod:
          for (int64_t i = 0; i < count; ++i) values[i] = total = fold_pair<Fold::Prod>(total, values[i]);
          break;
        case Scan::LogSumExp:
          for (int64_t i = 0; i < count; ++i) values[i] = total = static_cast<T>(log_add_exp(total, values[i]));
          break;
        case Scan::Max:
        case Scan::Min:
          for (int64_t i = 0; i < count; ++i) {
            const T value = values[i];
            if (value != value || (attributes_.scan == Scan::Max ? value >= total : value <= total)) {
              total = value;
              best = start + i;
            }
            values[i] = total;
            indices.set_index(start + i, best);
          }
          break;
      }
      store_(values, 1, output.at(start), output.stride, count);
    }
  }

  T sum(T* values, const T* scales, int64_t count, T total) const {
    if (attributes_.reverse) {
      for (int64_t i = count - 1; i >= 0; --i) {
        values[i] = total = fold_pair<Fold::Sum>(total, values[i]);
        if (scales) total *= scales[i];
      }
    } else {
      for (int64_t i = 0; i < count; ++i) {
        if (scales) total *= scales[i];
        values[i] = total = fold_pair<Fold::Sum>(total, values[i]);
      }
    }
    return total;
  }

  prim::ScanAttributes attributes_;
  Lanes lanes_;
  Converter load_, load_factors_, store_;
};

KernelPtr prepare_scan(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::ScanAttributes>();
  if (is_floating_point(attributes.dtype)) return std::make_unique<ScanKernel<double>>(signature, attributes);
  return std::make_unique<ScanKernel<int64_t>>(signature, attributes);
}

const Registration kScan(prim::scan, prepare_scan);

}  // namespace
}  // namespace sorus::cpu
