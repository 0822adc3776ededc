#include "ops/pointwise_op.h"

#include <array>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/promotion.h"
#include "ops/sparse/forms.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"

namespace sorus::pointwise {
namespace {

using prim::DTypeRule;
using prim::kMaxArity;

DType promoted_dtype(ListView<Argument> arguments) {
  Promotion promotion;
  for (const Argument& argument : arguments) {
    if (argument.promotes) argument.tensor ? promotion.add(*argument.tensor) : promotion.add(argument.scalar);
  }
  return promotion.result();
}

/// The operands of one call, as the primitive takes them.
class Operands {
 public:
  Operands(const PointwiseOp& op, ListView<Argument> arguments) : op_(op), arguments_(arguments) {
    // Most calls have one floating-point dtype throughout, which no number and no rule changes.
    const Tensor* first = arguments[0].tensor;
    common_ = first ? layout_of(*first).dtype : DType::Bool;
    bool is_uniform = is_floating_point(common_);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (const Tensor* tensor = arguments[i].tensor) {
        const TensorImpl& operand = impl(*tensor);
        is_uniform = is_uniform && operand.layout.dtype == common_;
        has_sparse = has_sparse || operand.storage->sparse;
        inputs_[i] = *tensor;
      } else {
        scalars_[scalar_count_++] = arguments[i].scalar;
      }
    }
    if (!is_uniform && !has_sparse) promote();
  }

  TensorList tensors() const { return TensorList(inputs_.data(), arguments_.size()); }

  Call call() const {
    const prim::FormulaInfo& info = prim::info(op_.formula);
    const bool may_throw = info.rule == DTypeRule::Divide && !is_floating_point(common_);
    return {.primitive = may_throw ? prim::checked_pointwise : prim::pointwise,
            .attributes = prim::PointwiseAttributes{op_.formula, common_},
            .inputs = TensorList(inputs_.data(), info.arity),
            .scalars = ListView<Scalar>(scalars_.data(), scalar_count_)};
  }

  /// The operands that the wanted gradients will read, in order. Call it before writing to `target`, if there is one.
  void save(const Tensor& target) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const int reads = op_.derivatives[i].reads;
      if ((reads & ~reads_) != 0 && inputs_[i].defined() && needs_grad(inputs_[i])) reads_ |= reads;
    }
    for (size_t i = 0; i < kMaxArity; ++i) {
      if (!inputs_[i].defined()) reads_ &= ~(1 << i);
      if ((reads_ >> i & 1) != 0) saved_.push_back(target.defined() ? preserve(inputs_[i], target) : inputs_[i]);
    }
  }

  void record_result(const Tensor& result) {
    if ((reads_ & kResult) != 0) saved_.push_back(result);
    std::array<Scalar, kMaxArity> scalars;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].tensor == nullptr) scalars[i] = arguments_[i].scalar;
    }
    record(op_.node, tensors(), result, saved_,
           [op = &op_, reads = reads_, scalars](Backward& back) { differentiate(*op, reads, scalars, back); });
  }

  bool has_sparse = false;

 private:
  void promote() {
    common_ = promoted_dtype(arguments_);
    const DTypeRule rule = prim::info(op_.formula).rule;
    if (rule == DTypeRule::Real) common_ = floating_dtype(common_);
    if (rule == DTypeRule::Test && !is_floating_point(common_)) common_ = DType::Float32;
    if (rule != DTypeRule::Compare || !is_narrow_float(common_)) return;
    // The kernel widens tensors straight to float32, which would compare integers more finely than PyTorch does.
    for (Tensor& input : inputs_) {
      if (input.defined() && !input.is_floating_point()) input = to(input, common_);
    }
  }

  static void differentiate(const PointwiseOp& op, int saved, const std::array<Scalar, kMaxArity>& scalars,
                            Backward& back) {
    int wanted = kNothing;
    for (size_t i = 0; i < back.num_inputs(); ++i) {
      if (back.needs(i)) wanted |= op.derivatives[i].reads;
    }
    Operand values[] = {scalars[0], scalars[1], scalars[2], scalars[3], Scalar()};
    for (size_t i = 0, next = 0; i < std::size(values); ++i) {
      if (((saved & wanted) >> i & 1) != 0) values[i] = back.saved(next);
      next += saved >> i & 1;
    }
    const Point point = {back.grad(), values[4].tensor(), values[0],         values[1],
                         values[2],   values[3],          values[0].tensor()};
    for (size_t i = 0; i < back.num_inputs(); ++i) {
      if (!back.needs(i)) continue;
      SORUS_CHECK_AS(NotImplementedError, op.derivatives[i].gradient != nullptr,
                     "{}: the derivative by operand {} is not implemented", prim::info(op.formula).name, i);
      back.set(i, op.derivatives[i].gradient(point));
    }
  }

  const PointwiseOp& op_;
  ListView<Argument> arguments_;
  std::array<Tensor, kMaxArity> inputs_;
  std::array<Scalar, kMaxArity> scalars_;
  size_t scalar_count_ = 0;
  DType common_;
  int reads_ = kNothing;
  SmallVector<Tensor, kMaxArity + 1> saved_;
};

}  // namespace

Tensor apply(const PointwiseOp& op, ListView<Argument> arguments) {
  Operands operands(op, arguments);
  if (operands.has_sparse) [[unlikely]]
    return sparsity::apply(op, arguments);
  Tensor result = run_one(operands.call());
  if (op.node != nullptr && needs_grad(operands.tensors())) {
    operands.save({});
    operands.record_result(result);
  }
  return result;
}

const Tensor& apply_(const PointwiseOp& op, ListView<Argument> arguments) {
  const Tensor& target = *arguments[0].tensor;
  Operands operands(op, arguments);
  if (operands.has_sparse) [[unlikely]]
    return sparsity::apply_(op, arguments);
  const bool is_recorded = begin_write(prim::info(op.formula).name, target, operands.tensors().drop_first(1));
  if (is_recorded) operands.save(target);
  run_into(operands.call(), target);
  if (is_recorded) operands.record_result(target);
  return target;
}

Tensor apply(const PointwiseOp& op, ListView<Argument> arguments, bool in_place) {
  return in_place ? apply_(op, arguments) : apply(op, arguments);
}

Tensor unchanged_gradient(At p) { return p.grad; }
Tensor zero_gradient(At p) { return zeros_like(p.grad); }

void check_does_not_wrap(const char* op, const Operand& operand, const Operand& a, const Operand& b) {
  if (operand.is_tensor()) return;
  const DType dtype = result_type(a, b);
  if (!is_floating_point(dtype)) check_representable(op, operand.scalar(), dtype);
}

Tensor tensor_like(const Operand& operand, const Tensor& model) {
  if (operand.is_tensor()) return to(operand.tensor(), model.dtype());
  return full({}, operand.scalar(), {.dtype = compute_dtype(model.dtype()), .device = model.device()});
}

}  // namespace sorus::pointwise
