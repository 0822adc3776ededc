#include "onnx/export/sampled.h"

#include <bit>
#include <set>

namespace sorus::onnx::exporting {
namespace {

Int combine(const Int& a, const Int& b, int64_t (*apply)(int64_t, int64_t)) {
  std::vector<int64_t> values(std::max(a.count(), b.count()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = apply(a[i], b[i]);
  return Int::of(std::move(values));
}

}  // namespace

Int Int::of(std::vector<int64_t> samples) {
  Int result(samples.front());
  if (std::ranges::count(samples, samples.front()) < std::ssize(samples)) result.values_ = std::move(samples);
  return result;
}

size_t Int::distinct() const { return std::set(values_.begin(), values_.end()).size(); }

Int operator+(const Int& a, const Int& b) {
  return combine(a, b, [](int64_t x, int64_t y) { return static_cast<int64_t>(__int128_t{x} + y); });
}

Int operator-(const Int& a, const Int& b) {
  return combine(a, b, [](int64_t x, int64_t y) { return static_cast<int64_t>(__int128_t{x} - y); });
}

Int operator*(const Int& a, const Int& b) {
  return combine(a, b, [](int64_t x, int64_t y) { return static_cast<int64_t>(__int128_t{x} * y); });
}

Int operator/(const Int& a, const Int& b) {
  return combine(a, b, [](int64_t x, int64_t y) -> int64_t {
    const __int128_t wide = x;
    return y == 0 ? 0 : static_cast<int64_t>(wide / y - (wide % y != 0 && (x < 0) != (y < 0) ? 1 : 0));
  });
}

Int operator%(const Int& a, const Int& b) { return a - a / b * b; }

Int smaller(const Int& a, const Int& b) {
  return combine(a, b, [](int64_t x, int64_t y) { return std::min(x, y); });
}

Int product(ListView<Int> factors) {
  Int result = 1;
  for (const Int& factor : factors) result = result * factor;
  return result;
}

bool Number::is_fixed() const {
  const auto bits = [](Scalar value) {
    return value.is_floating_point() ? std::bit_cast<int64_t>(value.to_double()) : value.to_int();
  };
  return std::ranges::all_of(samples, [&](Scalar value) { return bits(value) == bits(samples.front()); });
}

bool Number::is(const Int& value) const {
  for (size_t i = 0; i < samples.size(); ++i) {
    if (samples[i].to_double() != static_cast<double>(value[i])) return false;
  }
  return true;
}

}  // namespace sorus::onnx::exporting
