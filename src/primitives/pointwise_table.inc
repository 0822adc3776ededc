// The pointwise table. Whoever includes it defines SORUS_FORMULA(name, arity, dtype rule, cost, body).
//
// A body reads the operands a, b, c and d, and returns a value, or a condition if the rule gives bools. It is compiled
// for vectors of float32, for float64 and for int64, as far as its rule and cost ask, so it keeps to this vocabulary:
//   everywhere       + - * /, comparisons, && || ! on conditions, literals, `const auto`, select, mul_add, abs,
//                    maximum, minimum (a NaN wins), is_nan, floor, ceil, trunc, nearbyint, pow
//   floating point   the constants in pointwise.h, copysign, signbit, sqrt, exp, exp2, expm1, log, log2, log10, log1p,
//                    sin, cos, tanh, sigmoid, erf, normal_cdf
//   integers         & | ^ ~ << >>, gcd; arithmetic wraps, and division by zero throws
//   Rare rows        floor_divide, floor_remainder, fmod; for floats also <cmath> and the special functions
// Both sides of a `select` are computed.

// Arithmetic.
SORUS_FORMULA(identity, 1, Any, Cheap, return a;)
SORUS_FORMULA(add, 2, Any, Cheap, return a + b;)
SORUS_FORMULA(sub, 2, Number, Cheap, return a - b;)
SORUS_FORMULA(add_with_alpha, 3, Any, Cheap, return mul_add(b, c, a);)
SORUS_FORMULA(sub_with_alpha, 3, Number, Cheap, return mul_add(b, -c, a);)
SORUS_FORMULA(mul, 2, Any, Cheap, return a * b;)
SORUS_FORMULA(div, 2, Real, Cheap, return a / b;)
SORUS_FORMULA(div_trunc, 2, Divide, Cheap, return trunc(a / b);)
SORUS_FORMULA(floor_divide, 2, Divide, Rare, return floor_divide(a, b);)
SORUS_FORMULA(remainder, 2, Divide, Rare, return floor_remainder(a, b);)
SORUS_FORMULA(fmod, 2, Divide, Rare, return fmod(a, b);)
SORUS_FORMULA(pow, 2, Any, Costly, return pow(a, b);)
SORUS_FORMULA(square, 1, Any, Cheap, return a * a;)
SORUS_FORMULA(cube, 1, Any, Cheap, return a * a * a;)
SORUS_FORMULA(inverse_square, 1, Real, Cheap, return 1 / (a * a);)
SORUS_FORMULA(reciprocal, 1, Real, Cheap, return 1 / a;)
SORUS_FORMULA(neg, 1, Number, Cheap, return -a;)
SORUS_FORMULA(abs, 1, Number, Cheap, return abs(a);)
SORUS_FORMULA(addcmul, 4, Number, Cheap, return mul_add(d * b, c, a);)
SORUS_FORMULA(addcdiv, 4, Float, Cheap, return a + d * b / c;)
// From the nearer end, so that both ends are exact.
SORUS_FORMULA(lerp, 3, Float, Cheap,
              const auto is_near = abs(c) < 0.5;
              return mul_add(select(is_near, c, c - 1), b - a, select(is_near, a, b));)

// Comparison and logic.
SORUS_FORMULA(eq, 2, Compare, Cheap, return a == b;)
SORUS_FORMULA(ne, 2, Compare, Cheap, return a != b;)
SORUS_FORMULA(lt, 2, Compare, Cheap, return a < b;)
SORUS_FORMULA(le, 2, Compare, Cheap, return a <= b;)
SORUS_FORMULA(gt, 2, Compare, Cheap, return a > b;)
SORUS_FORMULA(ge, 2, Compare, Cheap, return a >= b;)
SORUS_FORMULA(isclose, 4, Test, Cheap,
              const auto distance = abs(a - b);
              return a == b || (distance < kInfinity && distance <= d + abs(c * b));)
SORUS_FORMULA(isnan, 1, Test, Cheap, return is_nan(a);)
SORUS_FORMULA(isinf, 1, Test, Cheap, return abs(a) == kInfinity;)
SORUS_FORMULA(isfinite, 1, Test, Cheap, return abs(a) < kInfinity;)
SORUS_FORMULA(signbit, 1, Test, Cheap, return signbit(a);)
SORUS_FORMULA(logical_not, 1, Test, Cheap, return a == 0;)
SORUS_FORMULA(logical_and, 2, Test, Cheap, return a != 0 && b != 0;)
SORUS_FORMULA(logical_or, 2, Test, Cheap, return a != 0 || b != 0;)
SORUS_FORMULA(logical_xor, 2, Test, Cheap, return (a != 0 && b == 0) || (a == 0 && b != 0);)

// Integers and bits.
SORUS_FORMULA(bitwise_not, 1, Integer, Cheap, return ~a;)
SORUS_FORMULA(bitwise_and, 2, Integer, Cheap, return a & b;)
SORUS_FORMULA(bitwise_or, 2, Integer, Cheap, return a | b;)
SORUS_FORMULA(bitwise_xor, 2, Integer, Cheap, return a ^ b;)
SORUS_FORMULA(bitwise_left_shift, 2, Integer, Cheap, return a << b;)
SORUS_FORMULA(bitwise_right_shift, 2, Integer, Cheap, return a >> b;)
SORUS_FORMULA(gcd, 2, Integer, Rare, return gcd(a, b);)
SORUS_FORMULA(lcm, 2, Integer, Rare, const auto common = gcd(a, b); return abs(a / select(common == 0, 1, common) * b);)

// Selection.
SORUS_FORMULA(where, 3, Any, Cheap, return select(a == 0, c, b);)
SORUS_FORMULA(masked_fill, 3, Any, Cheap, return select(b == 0, a, c);)
SORUS_FORMULA(maximum, 2, Any, Cheap, return maximum(a, b);)
SORUS_FORMULA(minimum, 2, Any, Cheap, return minimum(a, b);)
SORUS_FORMULA(fmax, 2, Any, Cheap, return select(is_nan(a) || b > a, b, a);)
SORUS_FORMULA(fmin, 2, Any, Cheap, return select(is_nan(a) || b < a, b, a);)
SORUS_FORMULA(clamp, 3, Number, Cheap, return minimum(maximum(a, b), c);)
SORUS_FORMULA(nan_to_num, 4, Float, Cheap,
              return select(is_nan(a), b, select(a == kInfinity, c, select(a == -kInfinity, d, a)));)
SORUS_FORMULA(heaviside, 2, Any, Rare, return select(a == 0, b, select(a > 0, 1, 0));)

// Rounding and signs.
SORUS_FORMULA(floor, 1, Number, Cheap, return floor(a);)
SORUS_FORMULA(ceil, 1, Number, Cheap, return ceil(a);)
SORUS_FORMULA(trunc, 1, Number, Cheap, return trunc(a);)
SORUS_FORMULA(round, 1, Number, Cheap, return nearbyint(a);)
// To a multiple of c / b. One of the two is 1, so that the power of ten is exact.
SORUS_FORMULA(round_decimals, 3, Float, Cheap, return nearbyint(a * b / c) * c / b;)
SORUS_FORMULA(frac, 1, Float, Cheap, return a - trunc(a);)
SORUS_FORMULA(sign, 1, Any, Cheap, return select(a > 0, 1, select(a < 0, -1, 0));)
SORUS_FORMULA(angle, 1, Real, Rare, return select(is_nan(a), a, select(a < 0, kPi, 0));)
SORUS_FORMULA(copysign, 2, Real, Cheap, return copysign(a, b);)
// In a format with c binary digits whose largest exponent is d.
SORUS_FORMULA(nextafter, 4, Float, Rare, return next_after(a, b, c, d);)
SORUS_FORMULA(frexp_exponent, 1, Float, Rare, return select(a != 0 && abs(a) < kInfinity, logb(a) + 1, 0);)

// Powers and logarithms.
SORUS_FORMULA(sqrt, 1, Real, Cheap, return sqrt(a);)
SORUS_FORMULA(rsqrt, 1, Real, Costly, return 1 / sqrt(a);)
SORUS_FORMULA(exp, 1, Real, Costly, return exp(a);)
SORUS_FORMULA(exp2, 1, Real, Costly, return exp2(a);)
SORUS_FORMULA(expm1, 1, Real, Costly, return expm1(a);)
SORUS_FORMULA(log, 1, Real, Costly, return log(a);)
SORUS_FORMULA(log2, 1, Real, Costly, return log2(a);)
SORUS_FORMULA(log10, 1, Real, Costly, return log10(a);)
SORUS_FORMULA(log1p, 1, Real, Costly, return log1p(a);)
SORUS_FORMULA(logaddexp, 2, Float, Costly, return maximum(a, b) + log1p(exp(select(a == b, 0, -abs(a - b))));)
SORUS_FORMULA(logaddexp2, 2, Float, Rare, return maximum(a, b) + log1p(exp2(select(a == b, 0, -abs(a - b)))) / kLn2;)
SORUS_FORMULA(xlogy, 2, Real, Costly, return select(a == 0 && !is_nan(b), 0, a * log(b));)
SORUS_FORMULA(xlog1py, 2, Real, Rare, return select(a == 0 && !is_nan(b), 0, a * log1p(b));)
SORUS_FORMULA(entr, 1, Real, Rare, return select(a < 0, -kInfinity, select(a == 0, 0, -a * log(a)));)
SORUS_FORMULA(ldexp, 2, Real, Rare, return times_power_of_two(a, b);)
SORUS_FORMULA(hypot, 2, Float, Rare, return hypot(a, b);)

// Trigonometry.
SORUS_FORMULA(sin, 1, Real, Costly, return sin(a);)
SORUS_FORMULA(cos, 1, Real, Costly, return cos(a);)
SORUS_FORMULA(tan, 1, Real, Rare, return tan(a);)
SORUS_FORMULA(asin, 1, Real, Rare, return asin(a);)
SORUS_FORMULA(acos, 1, Real, Rare, return acos(a);)
SORUS_FORMULA(atan, 1, Real, Rare, return atan(a);)
SORUS_FORMULA(atan2, 2, Real, Rare, return atan2(a, b);)
SORUS_FORMULA(sinh, 1, Real, Rare, return sinh(a);)
SORUS_FORMULA(cosh, 1, Real, Rare, return cosh(a);)
SORUS_FORMULA(tanh, 1, Real, Costly, return tanh(a);)
SORUS_FORMULA(asinh, 1, Real, Rare, return asinh(a);)
SORUS_FORMULA(acosh, 1, Real, Rare, return acosh(a);)
SORUS_FORMULA(atanh, 1, Real, Rare, return atanh(a);)
SORUS_FORMULA(sinc, 1, Real, Rare, return select(a == 0, 1, sin(kPi * a) / (kPi * a));)

// Special functions.
SORUS_FORMULA(sigmoid, 1, Real, Costly, return sigmoid(a);)
SORUS_FORMULA(logit, 2, Real, Costly,
              const auto p = select(a < b, b, select(a > 1 - b, 1 - b, a));
              return log(p / (1 - p));)
SORUS_FORMULA(erf, 1, Real, Costly, return erf(a);)
SORUS_FORMULA(erfc, 1, Real, Rare, return erfc(a);)
SORUS_FORMULA(erfcx, 1, Real, Rare, return erfcx(a);)
SORUS_FORMULA(erfinv, 1, Real, Rare, return erfinv(a);)
SORUS_FORMULA(ndtr, 1, Real, Rare, return normal_cdf(a);)
SORUS_FORMULA(log_ndtr, 1, Real, Rare, return log_normal_cdf(a);)
SORUS_FORMULA(ndtri, 1, Real, Rare, return normal_quantile(a);)
SORUS_FORMULA(lgamma, 1, Real, Rare, return log_gamma(a);)
SORUS_FORMULA(digamma, 1, Real, Rare, return digamma(a);)
SORUS_FORMULA(polygamma, 2, Real, Rare, return polygamma(b, a);)
SORUS_FORMULA(zeta, 2, Real, Rare, return hurwitz_zeta(a, b);)
// The modified Bessel function of the first kind, of order b.
SORUS_FORMULA(bessel_i, 2, Real, Rare, return scaled_bessel_i(b, a) * exp(abs(a));)
SORUS_FORMULA(scaled_bessel_i, 2, Real, Rare, return scaled_bessel_i(b, a);)

// Activations.
SORUS_FORMULA(relu, 1, Number, Cheap, return select(a <= 0, 0, a);)
SORUS_FORMULA(threshold, 3, Number, Cheap, return select(a <= b, c, a);)
SORUS_FORMULA(leaky_relu, 2, Float, Cheap, return select(a > 0, a, a * b);)
SORUS_FORMULA(elu, 4, Float, Costly, return select(a > 0, a * c, expm1(a * d) * b);)
SORUS_FORMULA(gelu, 1, Float, Costly, return a * normal_cdf(a);)
SORUS_FORMULA(gelu_tanh, 1, Float, Costly, return a * sigmoid(a * mul_add(a * a, kGeluCubic, kGeluLinear));)
SORUS_FORMULA(silu, 1, Float, Costly, return a * sigmoid(a);)
// tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2).
SORUS_FORMULA(mish, 1, Float, Costly,
              const auto e = exp(minimum(a, 20));
              const auto n = e * (e + 2);
              return a * (n / (n + 2));)
SORUS_FORMULA(softplus, 3, Float, Costly, return select(a * b > c, a, log1p(exp(a * b)) / b);)
SORUS_FORMULA(softsign, 1, Real, Cheap, return a / (1 + abs(a));)
SORUS_FORMULA(logsigmoid, 1, Float, Costly, return minimum(a, 0) - log1p(exp(-abs(a)));)
SORUS_FORMULA(hardsigmoid, 1, Float, Cheap, return minimum(maximum(a + 3, 0), 6) / 6;)
SORUS_FORMULA(hardswish, 1, Float, Cheap, return a * minimum(maximum(a + 3, 0), 6) / 6;)
SORUS_FORMULA(hardshrink, 2, Float, Cheap, return select(abs(a) <= b, 0, a);)
SORUS_FORMULA(softshrink, 2, Float, Cheap, return select(abs(a) <= b, 0, a - copysign(b, a));)

// Gradients that training spends time in. The gradient of the result is b. The saved tensor comes first, so that the
// gradient takes its memory format: the result for sigmoid and tanh, and otherwise the input.
SORUS_FORMULA(sigmoid_backward, 2, Float, Cheap, return b * (1 - a) * a;)
SORUS_FORMULA(tanh_backward, 2, Float, Cheap, return b * mul_add(-a, a, 1);)
SORUS_FORMULA(threshold_backward, 3, Float, Cheap, return select(a <= c, 0, b);)
SORUS_FORMULA(leaky_relu_backward, 3, Float, Cheap, return select(a > 0, b, b * c);)
SORUS_FORMULA(hardtanh_backward, 4, Float, Cheap, return select(a <= c || a >= d, 0, b);)
SORUS_FORMULA(hardswish_backward, 2, Float, Cheap, return select(a <= -3, 0, select(a < 3, b * (a / 3 + 0.5), b));)
SORUS_FORMULA(gelu_backward, 2, Float, Costly,
              return b * mul_add(a * kNormalPeak, exp(a * a * -0.5), normal_cdf(a));)
SORUS_FORMULA(gelu_tanh_backward, 2, Float, Costly,
              const auto s = sigmoid(a * mul_add(a * a, kGeluCubic, kGeluLinear));
              return b * mul_add(s * (1 - s) * a, mul_add(a * a, 3 * kGeluCubic, kGeluLinear), s);)
SORUS_FORMULA(silu_backward, 2, Float, Costly, const auto s = sigmoid(a); return b * s * mul_add(a, 1 - s, 1);)
