#include "ops/optimizer_updates.h"

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/optimizer_update.h"

namespace sorus {
namespace {

Tensor element_or_absent(TensorList list, size_t index) { return list.empty() ? Tensor() : list[index]; }

void update_each(const Primitive& primitive, TensorList params, TensorList grads,
                 const TensorList (&states)[prim::kUpdateStates], TensorList steps, ListView<Scalar> scalars) {
  SORUS_CHECK(grads.size() == params.size(), "{}: got {} gradients for {} parameters", primitive.name, grads.size(),
              params.size());
  for (const TensorList& list : {states[0], states[1], states[2], steps}) {
    SORUS_CHECK(list.empty() || list.size() == params.size(), "{}: got {} state tensors for {} parameters",
                primitive.name, list.size(), params.size());
  }
  for (size_t i = 0; i < params.size(); ++i) {
    run_into({.primitive = primitive, .inputs = grads[i], .scalars = scalars},
             {params[i], element_or_absent(states[0], i), element_or_absent(states[1], i),
              element_or_absent(states[2], i), element_or_absent(steps, i)});
  }
}

/// `buffers` if there is momentum; a buffer that is left from an earlier setting stays untouched.
TensorList momentum_state(const char* op, TensorList params, TensorList buffers, double momentum) {
  if (momentum == 0) return {};
  SORUS_CHECK(buffers.size() == params.size(), "{}: momentum needs a buffer for each of the {} parameters, but got {}",
              op, params.size(), buffers.size());
  return buffers;
}

}  // namespace

void sgd_update(TensorList params, TensorList grads, TensorList momentum_buffers, TensorList steps, double lr,
                double momentum, double dampening, double weight_decay, bool nesterov, bool maximize) {
  SORUS_CHECK(momentum == 0 || dampening == 0 || steps.size() == params.size(),
              "sgd_update: dampening needs a step count for each of the {} parameters, but got {}", params.size(),
              steps.size());
  update_each(prim::sgd_update, params, grads, {momentum_state("sgd_update", params, momentum_buffers, momentum)},
              steps, {lr, weight_decay, maximize, momentum, dampening, nesterov});
}

void adam_update(TensorList params, TensorList grads, TensorList exp_avgs, TensorList exp_avg_sqs,
                 TensorList max_exp_avg_sqs, TensorList steps, double lr, double beta1, double beta2, double eps,
                 double weight_decay, bool decoupled_weight_decay, bool maximize) {
  update_each(prim::adam_update, params, grads, {exp_avgs, exp_avg_sqs, max_exp_avg_sqs}, steps,
              {lr, weight_decay, maximize, beta1, beta2, eps, decoupled_weight_decay});
}

void rmsprop_update(TensorList params, TensorList grads, TensorList square_avgs, TensorList grad_avgs,
                    TensorList momentum_buffers, TensorList steps, double lr, double alpha, double eps,
                    double weight_decay, double momentum, bool maximize) {
  update_each(prim::rmsprop_update, params, grads,
              {square_avgs, grad_avgs, momentum_state("rmsprop_update", params, momentum_buffers, momentum)}, steps,
              {lr, weight_decay, maximize, alpha, eps, momentum});
}

namespace {

const schema::Rows kRows = {
    {"_sgd_update(params, grads, momentum_buffers, steps, *, lr, momentum, dampening, weight_decay, nesterov, "
     "maximize)",
     kFunction, sgd_update},
    {"_adam_update(params, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, steps, *, lr, beta1, beta2, eps, "
     "weight_decay, decoupled_weight_decay, maximize)",
     kFunction, adam_update},
    {"_rmsprop_update(params, grads, square_avgs, grad_avgs, momentum_buffers, steps, *, lr, alpha, eps, "
     "weight_decay, momentum, maximize)",
     kFunction, rmsprop_update},
};

}  // namespace
}  // namespace sorus
