#include "primitives/resample.h"

#include <bit>
#include <cmath>

#include "core/check.h"

namespace sorus::prim {
namespace {

using Entries = std::vector<SparseMatrix::Entry>;

void add_window(const ResampleAttributes& attributes, int64_t row, Entries& entries) {
  const Windows& windows = attributes.windows;
  if (attributes.kind == Resampling::Unfold) {
    const int64_t column =
        row % windows.count * windows.stride + row / windows.count * windows.dilation - windows.padding;
    if (column >= 0 && column < attributes.size) entries.push_back({column, 1});
    return;
  }
  const Window window = windows.at(row, attributes.size);
  int64_t divisor = attributes.kind == Resampling::Mean ? window.count : 1;
  if (attributes.kind == Resampling::PaddedMean) {
    divisor = std::min(windows.kernel, attributes.size + 2 * windows.padding - row * windows.stride);
  }
  for (int64_t i = 0; i < window.count; ++i) entries.push_back({window.first + i, 1.0 / static_cast<double>(divisor)});
}

/// Keys' cubic convolution kernel, whose slope at distance 1 is `slope`.
double cubic(double distance, double slope) {
  const double x = std::abs(distance);
  if (x < 1) return ((slope + 2) * x - (slope + 3)) * x * x + 1;
  return x < 2 ? slope * (((x - 5) * x + 8) * x - 4) : 0;
}

template <class Real>
class Interpolation {
 public:
  explicit Interpolation(const ResampleAttributes& attributes)
      : kind_(attributes.kind), size_(attributes.size), aligned_(attributes.align_corners) {
    const int64_t count = attributes.windows.count;
    const double factor = std::bit_cast<double>(attributes.scale_factor);
    if (aligned_) {
      step_ = count > 1 ? Real(size_ - 1) / Real(count - 1) : 0;
    } else {
      step_ = factor > 0 ? Real(1 / factor) : Real(size_) / Real(count);
    }
  }

  void add_row(int64_t row, Entries& entries) const {
    const auto add = [&](int64_t column, double weight) {
      if (weight != 0) entries.push_back({std::clamp<int64_t>(column, 0, size_ - 1), weight});
    };
    const Real centre = step_ * (Real(row) + Real(0.5));
    if (kind_ == Resampling::Nearest) return add(static_cast<int64_t>(step_ * Real(row)), 1);
    if (kind_ == Resampling::NearestExact) return add(static_cast<int64_t>(centre), 1);
    if (kind_ == Resampling::SmoothLinear || kind_ == Resampling::SmoothCubic) return add_smooth(centre, entries);

    Real position = aligned_ ? step_ * Real(row) : std::fma(step_, Real(row) + Real(0.5), Real(-0.5));
    if (kind_ == Resampling::Linear) position = std::max(position, Real(0));
    const auto left = static_cast<int64_t>(std::floor(position));
    const double fraction = position - Real(left);
    if (kind_ == Resampling::Linear) {
      add(left, 1 - fraction);
      add(left + 1, fraction);
    } else {
      for (int64_t i = -1; i <= 2; ++i) add(left + i, cubic(fraction - static_cast<double>(i), -0.75));
    }
  }

 private:
  /// The filter is cut off at the ends of the axis, and its weights are scaled to add up to one.
  void add_smooth(double centre, Entries& entries) const {
    const bool is_cubic = kind_ == Resampling::SmoothCubic;
    const double width = std::max<double>(step_, 1), radius = width * (is_cubic ? 2 : 1);
    const int64_t end = std::min<int64_t>(size_, std::llround(centre + radius));
    const size_t first = entries.size();
    double total = 0;
    for (int64_t i = std::max<int64_t>(0, std::llround(centre - radius)); i < end; ++i) {
      const double distance = (static_cast<double>(i) + 0.5 - centre) / width;
      const double weight = is_cubic ? cubic(distance, -0.5) : std::max(0.0, 1 - std::abs(distance));
      if (weight != 0) entries.push_back({i, weight});
      total += weight;
    }
    for (size_t i = first; total != 0 && i < entries.size(); ++i) entries[i].weight /= total;
  }

  Resampling kind_;
  int64_t size_;
  bool aligned_;
  Real step_;  ///< Between two results, in elements of the input.
};

SparseMatrix transposed(const SparseMatrix& matrix, int64_t columns) {
  SparseMatrix result = {std::vector<int64_t>(columns + 1), Entries(matrix.entries.size())};
  for (const auto& entry : matrix.entries) ++result.starts[entry.column + 1];
  for (int64_t i = 0; i < columns; ++i) result.starts[i + 1] += result.starts[i];
  std::vector<int64_t> next = result.starts;
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t i = matrix.starts[row]; i < matrix.starts[row + 1]; ++i) {
      result.entries[next[matrix.entries[i].column]++] = {row, matrix.entries[i].weight};
    }
  }
  return result;
}

void infer_resample(Signature& signature) {
  const auto attributes = signature.attributes.as<ResampleAttributes>();
  const auto format = static_cast<MemoryFormat>(attributes.format);
  const Layout& input = signature.inputs.at(0);
  const int64_t from = attributes.transposed ? attributes.resampled_size() : attributes.size;
  SORUS_CHECK(attributes.dim < input.dim() && input.sizes[attributes.dim] == from && input.is_contiguous(format),
              "resample: expected a dense input with size {} in dimension {}, but got shape {} and strides {}", from,
              attributes.dim, input.sizes, input.strides);
  Shape sizes = input.sizes;
  sizes[attributes.dim] = attributes.transposed ? attributes.size : attributes.resampled_size();
  checked_numel("resample", sizes);
  signature.outputs = {Layout::contiguous(input.dtype, sizes, format)};
}

}  // namespace

const Primitive resample = {"resample", 0, infer_resample};

SparseMatrix resample_matrix(const ResampleAttributes& attributes, DType dtype) {
  SparseMatrix matrix;
  matrix.starts.reserve(attributes.resampled_size() + 1);
  matrix.starts.push_back(0);
  for (int64_t row = 0; row < attributes.resampled_size(); ++row) {
    if (attributes.kind <= Resampling::Unfold) {
      add_window(attributes, row, matrix.entries);
    } else if (dtype == DType::Float64) {
      Interpolation<double>(attributes).add_row(row, matrix.entries);
    } else {
      Interpolation<float>(attributes).add_row(row, matrix.entries);
    }
    matrix.starts.push_back(static_cast<int64_t>(matrix.entries.size()));
  }
  return attributes.transposed ? transposed(matrix, attributes.size) : matrix;
}

}  // namespace sorus::prim
