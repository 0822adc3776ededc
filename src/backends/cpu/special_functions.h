// Functions of float64 that the C library lacks. Each gives NaN outside its domain.
#pragma once

namespace sorus::cpu {

/// exp(x^2) * erfc(x).
double erfcx(double x);
double erfinv(double y);
double normal_cdf(double x);
double log_normal_cdf(double x);
double normal_quantile(double p);

/// `lgamma` without its write to a global variable.
double log_gamma(double x);
double digamma(double x);
/// The `order`-th derivative of `digamma`.
double polygamma(double order, double x);
/// The sum of (q + k)^-s over k from zero.
double hurwitz_zeta(double s, double q);

/// exp(-|x|) times the modified Bessel function of the first kind, of order 0 or 1.
double scaled_bessel_i(double order, double x);

/// x * 2^exponent, also where the power alone is out of range.
double times_power_of_two(double x, double exponent);
/// The neighbour of `x` towards `target`, in a binary format with that many digits and that largest exponent.
double next_after(double x, double target, double digits, double max_exponent);

}  // namespace sorus::cpu
