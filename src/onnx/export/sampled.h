// A model is recorded at several sizes, and the recordings are translated in step. So each number is a list, with a
// value for each recording, and a condition counts only if it holds in all of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sorus/list_view.h"
#include "sorus/scalar.h"

namespace sorus::onnx::exporting {

class Int {
 public:
  Int(int64_t value = 0) : values_{value} {}
  static Int of(std::vector<int64_t> samples);

  bool is_fixed() const { return values_.size() == 1; }
  /// One if it is fixed.
  size_t count() const { return values_.size(); }
  int64_t operator[](size_t sample) const { return values_[is_fixed() ? 0 : sample]; }
  int64_t min() const { return *std::ranges::min_element(values_); }
  int64_t max() const { return *std::ranges::max_element(values_); }
  size_t distinct() const;

  friend bool operator==(const Int&, const Int&) = default;

 private:
  std::vector<int64_t> values_;
};

using Ints = std::vector<Int>;

// Arithmetic wraps. Division rounds down, and gives zero for a divisor of zero.
Int operator+(const Int& a, const Int& b);
Int operator-(const Int& a, const Int& b);
Int operator*(const Int& a, const Int& b);
Int operator/(const Int& a, const Int& b);
Int operator%(const Int& a, const Int& b);
Int smaller(const Int& a, const Int& b);
inline bool operator<=(const Int& a, const Int& b) { return smaller(a, b) == a; }
Int product(ListView<Int> factors);

/// A scalar of a call.
struct Number {
  std::vector<Scalar> samples;

  bool is_fixed() const;
  /// Whether every sample is exactly `value`.
  bool is(const Int& value) const;
};

}  // namespace sorus::onnx::exporting
