// Ops that work element by element. Operands are broadcast, and their dtypes promoted, as in PyTorch.
#pragma once

#include <optional>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

/// The dtype of `a + b`.
DType result_type(const Operand& a, const Operand& b);

// Arithmetic.

/// How `div` rounds its quotient. Without one, it divides integers as floats.
enum class RoundingMode : uint8_t { Trunc, Floor };

/// `input + alpha * other`.
Tensor add(const Operand& input, const Operand& other, Scalar alpha = 1);
Tensor sub(const Operand& input, const Operand& other, Scalar alpha = 1);
Tensor mul(const Operand& input, const Operand& other);
/// Rounded division of integers throws if a divisor is zero, as do `floor_divide`, `remainder` and `fmod`.
Tensor div(const Operand& input, const Operand& other, std::optional<RoundingMode> rounding_mode = {});
Tensor floor_divide(const Operand& input, const Operand& other);
/// Has the sign of `other`, where `fmod` has that of `input`.
Tensor remainder(const Operand& input, const Operand& other);
Tensor fmod(const Operand& input, const Operand& other);
Tensor pow(const Operand& input, const Operand& exponent);
/// `pow` in float64.
Tensor float_power(const Operand& input, const Operand& exponent);
Tensor neg(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor square(const Tensor& input);
Tensor reciprocal(const Tensor& input);
/// `input + value * tensor1 * tensor2`.
Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
/// `input + value * tensor1 / tensor2`.
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
/// `input + weight * (end - input)`.
Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight);

const Tensor& add_(const Tensor& target, const Operand& other, Scalar alpha = 1);
const Tensor& sub_(const Tensor& target, const Operand& other, Scalar alpha = 1);
const Tensor& mul_(const Tensor& target, const Operand& other);
const Tensor& div_(const Tensor& target, const Operand& other, std::optional<RoundingMode> rounding_mode = {});
const Tensor& pow_(const Tensor& target, const Operand& exponent);
const Tensor& neg_(const Tensor& target);
const Tensor& addcmul_(const Tensor& target, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
const Tensor& addcdiv_(const Tensor& target, const Tensor& tensor1, const Tensor& tensor2, Scalar value = 1);
const Tensor& lerp_(const Tensor& target, const Tensor& end, const Operand& weight);

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator-(const Tensor& a) { return neg(a); }
/// These write in place, so every handle to the tensor sees the change.
inline const Tensor& operator+=(const Tensor& a, const Operand& b) { return add_(a, b); }
inline const Tensor& operator-=(const Tensor& a, const Operand& b) { return sub_(a, b); }
inline const Tensor& operator*=(const Tensor& a, const Operand& b) { return mul_(a, b); }
inline const Tensor& operator/=(const Tensor& a, const Operand& b) { return div_(a, b); }

// Comparison and logic. The results are bool.

Tensor eq(const Operand& input, const Operand& other);
Tensor ne(const Operand& input, const Operand& other);
Tensor lt(const Operand& input, const Operand& other);
Tensor le(const Operand& input, const Operand& other);
Tensor gt(const Operand& input, const Operand& other);
Tensor ge(const Operand& input, const Operand& other);
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isposinf(const Tensor& input);
Tensor isneginf(const Tensor& input);
Tensor isfinite(const Tensor& input);
Tensor signbit(const Tensor& input);
Tensor logical_not(const Tensor& input);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
Tensor logical_xor(const Tensor& input, const Tensor& other);

// Integers and bits.

Tensor bitwise_not(const Tensor& input);
Tensor bitwise_and(const Operand& input, const Operand& other);
Tensor bitwise_or(const Operand& input, const Operand& other);
Tensor bitwise_xor(const Operand& input, const Operand& other);
Tensor bitwise_left_shift(const Operand& input, const Operand& other);
Tensor bitwise_right_shift(const Operand& input, const Operand& other);
Tensor gcd(const Tensor& input, const Tensor& other);
Tensor lcm(const Tensor& input, const Tensor& other);

// Selection.

Tensor where(const Tensor& condition, const Operand& input, const Operand& other);
Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value);
/// A NaN on either side is the result; `fmax` and `fmin` prefer the number.
Tensor maximum(const Operand& input, const Operand& other);
Tensor minimum(const Operand& input, const Operand& other);
Tensor fmax(const Operand& input, const Operand& other);
Tensor fmin(const Operand& input, const Operand& other);
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max = {});
Tensor clamp_min(const Tensor& input, const Operand& min);
Tensor clamp_max(const Tensor& input, const Operand& max);
/// By default NaN becomes zero, and an infinity the dtype's furthest finite value.
Tensor nan_to_num(const Tensor& input, std::optional<double> nan = {}, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});
Tensor heaviside(const Tensor& input, const Tensor& values);

const Tensor& masked_fill_(const Tensor& target, const Tensor& mask, const Operand& value);
const Tensor& clamp_(const Tensor& target, const std::optional<Operand>& min, const std::optional<Operand>& max = {});

// Rounding and signs.

Tensor floor(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor trunc(const Tensor& input);
/// Halves go to the even neighbour.
Tensor round(const Tensor& input, int64_t decimals = 0);
Tensor frac(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor copysign(const Tensor& input, const Operand& other);
Tensor nextafter(const Tensor& input, const Tensor& other);

// Functions of real numbers. Integers and bools give the default floating-point dtype.

Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor exp(const Tensor& input);
Tensor exp2(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor log(const Tensor& input);
Tensor log2(const Tensor& input);
Tensor log10(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor logaddexp(const Tensor& input, const Tensor& other);
Tensor logaddexp2(const Tensor& input, const Tensor& other);
/// `input * log(other)`, and zero where `input` is zero.
Tensor xlogy(const Operand& input, const Operand& other);
Tensor ldexp(const Tensor& input, const Tensor& other);
Tensor hypot(const Tensor& input, const Tensor& other);

Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor tan(const Tensor& input);
Tensor asin(const Tensor& input);
Tensor acos(const Tensor& input);
Tensor atan(const Tensor& input);
Tensor atan2(const Tensor& input, const Tensor& other);
Tensor sinh(const Tensor& input);
Tensor cosh(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor asinh(const Tensor& input);
Tensor acosh(const Tensor& input);
Tensor atanh(const Tensor& input);
Tensor sinc(const Tensor& input);
Tensor deg2rad(const Tensor& input);
Tensor rad2deg(const Tensor& input);

Tensor sigmoid(const Tensor& input);
/// With `eps`, the input is first clamped to [eps, 1 - eps].
Tensor logit(const Tensor& input, std::optional<double> eps = {});
Tensor erf(const Tensor& input);
Tensor erfc(const Tensor& input);
Tensor erfinv(const Tensor& input);
Tensor lgamma(const Tensor& input);
Tensor digamma(const Tensor& input);
Tensor polygamma(int64_t n, const Tensor& input);

}  // namespace sorus
#pragma GCC visibility pop
