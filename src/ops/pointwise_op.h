// A formula of the pointwise table together with its derivatives makes an op, in both its forms:
//
//   constexpr PointwiseOp kExp = {Formula::exp, "ExpBackward", {{kResult, [](At p) { return p.grad * p.result; }}}};
//   Tensor exp(const Tensor& input) { return apply(kExp, {input}); }
//   const Tensor& exp_(const Tensor& target) { return apply_(kExp, {target}); }
#pragma once

#include "ops/schema/row.h"
#include "primitives/pointwise.h"
#include "sorus/ops/pointwise.h"

namespace sorus::pointwise {

using prim::Formula;
using namespace prim::constants;

/// One operand of a call. It borrows its tensor.
struct Argument {
  Argument(const Tensor& tensor) : tensor(&tensor) {}
  Argument(const Operand& operand)
      : tensor(operand.is_tensor() ? &operand.tensor() : nullptr), scalar(operand.scalar()) {}

  const Tensor* tensor;
  Scalar scalar;
  bool promotes = true;
};

/// An operand that is converted to the common dtype but has no say in it, such as `alpha`.
inline Argument parameter(const Operand& operand) {
  Argument argument(operand);
  argument.promotes = false;
  return argument;
}

/// Where a derivative is taken. Of the tensors, only `grad` and those that the derivative reads are defined.
struct Point {
  const Tensor& grad;
  const Tensor& result;
  const Operand &a, &b, &c, &d;
  /// `a`, for the ops in which it is always a tensor.
  const Tensor& x;
};
using At = const Point&;

/// What a derivative reads. A tensor is saved only if the gradient of some input that wants one reads it.
enum Reads : uint8_t { kNothing = 0, kA = 1, kB = 2, kC = 4, kD = 8, kResult = 16 };

struct Derivative {
  int reads = kNothing;
  /// `grad` times the partial derivative.
  Tensor (*gradient)(At) = nullptr;
};

struct PointwiseOp {
  Formula formula;
  /// The tape node's name, or null if the result has no gradient.
  const char* node = nullptr;
  /// One for each operand.
  Derivative derivatives[prim::kMaxArity] = {};
};

/// Arguments past the formula's arity count only in promotion and gradients.
Tensor apply(const PointwiseOp& op, ListView<Argument> arguments);
/// Writes the result to the first argument.
const Tensor& apply_(const PointwiseOp& op, ListView<Argument> arguments);
/// `apply` or `apply_`, so that the two forms of an op can share their checks.
Tensor apply(const PointwiseOp& op, ListView<Argument> arguments, bool in_place);

Tensor unchanged_gradient(At p);
Tensor zero_gradient(At p);
inline constexpr Derivative kOne = {kNothing, unchanged_gradient};
inline constexpr Derivative kZero = {kNothing, zero_gradient};

/// Throws if `operand` is a number that would wrap around in the integer dtype that `a` and `b` promote to.
void check_does_not_wrap(const char* op, const Operand& operand, const Operand& a, const Operand& b);

/// An operand as a tensor with the dtype and device of `model`. A number is never narrower than float32.
Tensor tensor_like(const Operand& operand, const Tensor& model);

// For schema rows.

inline constexpr uint32_t kBothForms = kFunction | kMethod;
inline constexpr uint32_t kWithOut = kBothForms | kOut;
inline constexpr uint32_t kAllForms = kWithOut | kInPlace;

template <const PointwiseOp& kOp>
Tensor unary(const Tensor& input) {
  return apply(kOp, {input});
}

template <const PointwiseOp& kOp>
const Tensor& unary_(const Tensor& target) {
  return apply_(kOp, {target});
}

template <const PointwiseOp& kOp>
const Tensor& binary_(const Tensor& target, const Operand& other) {
  return apply_(kOp, {target, other});
}

/// For operators such as `__rsub__`.
template <Tensor (*kFunction)(const Operand&, const Operand&)>
Tensor reflected(const Operand& input, const Operand& other) {
  return kFunction(other, input);
}

}  // namespace sorus::pointwise
