#include "ops/optimizer_updates.h"

#include "core/check.h"
#include "core/watcher.h"
#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/optimizer_update.h"

namespace sorus {
namespace {

Tensor element_or_absent(TensorList list, size_t index) { return list.empty() ? Tensor() : list[index]; }

constinit thread_local const LiveOptions* live_options = nullptr;

/// A scalar of an update. One with a name may change from step to step.
struct Option {
  Scalar value;
  const char* name = nullptr;
};

/// Tells a trace which scalars of the calls in the scope are live.
class VaryingScope {
 public:
  explicit VaryingScope(ListView<Option> options) : watcher_(live_options ? watcher : nullptr) {
    if (watcher_ == nullptr) return;
    std::vector<std::function<double()>> readers;
    for (const Option& option : options) readers.push_back(option.name ? live_options->reader(option.name) : nullptr);
    watcher_->varies(std::move(readers));
  }
  ~VaryingScope() {
    if (watcher_) watcher_->varies({});
  }
  VaryingScope(const VaryingScope&) = delete;
  VaryingScope& operator=(const VaryingScope&) = delete;

 private:
  Watcher* watcher_;
};

void update_each(const Primitive& primitive, TensorList params, TensorList grads,
                 const TensorList (&states)[prim::kUpdateStates], TensorList steps, ListView<Option> options) {
  SORUS_CHECK(grads.size() == params.size(), "{}: got {} gradients for {} parameters", primitive.name, grads.size(),
              params.size());
  for (const TensorList& list : {states[0], states[1], states[2], steps}) {
    SORUS_CHECK(list.empty() || list.size() == params.size(), "{}: got {} state tensors for {} parameters",
                primitive.name, list.size(), params.size());
  }
  SmallVector<Scalar, 8> scalars;
  for (const Option& option : options) scalars.push_back(option.value);
  const VaryingScope varying(options);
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

LiveOptions::LiveOptions(Source source) : reader(std::move(source)), previous_(std::exchange(live_options, this)) {}
LiveOptions::~LiveOptions() { live_options = previous_; }

void sgd_update(TensorList params, TensorList grads, TensorList momentum_buffers, TensorList steps, double lr,
                double momentum, double dampening, double weight_decay, bool nesterov, bool maximize) {
  SORUS_CHECK(momentum == 0 || dampening == 0 || steps.size() == params.size(),
              "sgd_update: dampening needs a step count for each of the {} parameters, but got {}", params.size(),
              steps.size());
  update_each(prim::sgd_update, params, grads, {momentum_state("sgd_update", params, momentum_buffers, momentum)},
              steps,
              {{lr, "lr"},
               {weight_decay, "weight_decay"},
               {maximize},
               {momentum, "momentum"},
               {dampening, "dampening"},
               {nesterov}});
}

void adam_update(TensorList params, TensorList grads, TensorList exp_avgs, TensorList exp_avg_sqs,
                 TensorList max_exp_avg_sqs, TensorList steps, double lr, double beta1, double beta2, double eps,
                 double weight_decay, bool decoupled_weight_decay, bool maximize) {
  update_each(prim::adam_update, params, grads, {exp_avgs, exp_avg_sqs, max_exp_avg_sqs}, steps,
              {{lr, "lr"},
               {weight_decay, "weight_decay"},
               {maximize},
               {beta1, "beta1"},
               {beta2, "beta2"},
               {eps, "eps"},
               {decoupled_weight_decay}});
}

void rmsprop_update(TensorList params, TensorList grads, TensorList square_avgs, TensorList grad_avgs,
                    TensorList momentum_buffers, TensorList steps, double lr, double alpha, double eps,
                    double weight_decay, double momentum, bool maximize) {
  update_each(
      prim::rmsprop_update, params, grads,
      {square_avgs, grad_avgs, momentum_state("rmsprop_update", params, momentum_buffers, momentum)}, steps,
      {{lr, "lr"}, {weight_decay, "weight_decay"}, {maximize}, {alpha, "alpha"}, {eps, "eps"}, {momentum, "momentum"}});
}

void adagrad_update(TensorList params, TensorList grads, TensorList sums, TensorList steps, double lr,
                    double weight_decay, bool maximize, double lr_decay, double eps) {
  update_each(prim::adagrad_update, params, grads, {sums}, steps,
              {{lr, "lr"}, {weight_decay, "weight_decay"}, {maximize}, {lr_decay, "lr_decay"}, {eps, "eps"}});
}

void adadelta_update(TensorList params, TensorList grads, TensorList square_avgs, TensorList acc_deltas,
                     TensorList steps, double lr, double weight_decay, bool maximize, double rho, double eps) {
  update_each(prim::adadelta_update, params, grads, {square_avgs, acc_deltas}, steps,
              {{lr, "lr"}, {weight_decay, "weight_decay"}, {maximize}, {rho, "rho"}, {eps, "eps"}});
}

void adamax_update(TensorList params, TensorList grads, TensorList exp_avgs, TensorList exp_infs, TensorList steps,
                   double lr, double weight_decay, bool maximize, double beta1, double beta2, double eps) {
  update_each(
      prim::adamax_update, params, grads, {exp_avgs, exp_infs}, steps,
      {{lr, "lr"}, {weight_decay, "weight_decay"}, {maximize}, {beta1, "beta1"}, {beta2, "beta2"}, {eps, "eps"}});
}

void radam_update(TensorList params, TensorList grads, TensorList exp_avgs, TensorList exp_avg_sqs, TensorList steps,
                  double lr, double weight_decay, bool maximize, double beta1, double beta2, double eps,
                  bool decoupled_weight_decay) {
  update_each(prim::radam_update, params, grads, {exp_avgs, exp_avg_sqs}, steps,
              {{lr, "lr"},
               {weight_decay, "weight_decay"},
               {maximize},
               {beta1, "beta1"},
               {beta2, "beta2"},
               {eps, "eps"},
               {decoupled_weight_decay}});
}

void nadam_update(TensorList params, TensorList grads, TensorList exp_avgs, TensorList exp_avg_sqs,
                  TensorList mu_products, TensorList steps, double lr, double weight_decay, bool maximize, double beta1,
                  double beta2, double eps, bool decoupled_weight_decay, double momentum_decay) {
  update_each(prim::nadam_update, params, grads, {exp_avgs, exp_avg_sqs, mu_products}, steps,
              {{lr, "lr"},
               {weight_decay, "weight_decay"},
               {maximize},
               {beta1, "beta1"},
               {beta2, "beta2"},
               {eps, "eps"},
               {decoupled_weight_decay},
               {momentum_decay, "momentum_decay"}});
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
    {"_adagrad_update(params, grads, sums, steps, *, lr, weight_decay, maximize, lr_decay, eps)", kFunction,
     adagrad_update},
    {"_adadelta_update(params, grads, square_avgs, acc_deltas, steps, *, lr, weight_decay, maximize, rho, eps)",
     kFunction, adadelta_update},
    {"_adamax_update(params, grads, exp_avgs, exp_infs, steps, *, lr, weight_decay, maximize, beta1, beta2, eps)",
     kFunction, adamax_update},
    {"_radam_update(params, grads, exp_avgs, exp_avg_sqs, steps, *, lr, weight_decay, maximize, beta1, beta2, eps, "
     "decoupled_weight_decay)",
     kFunction, radam_update},
    {"_nadam_update(params, grads, exp_avgs, exp_avg_sqs, mu_products, steps, *, lr, weight_decay, maximize, beta1, "
     "beta2, eps, decoupled_weight_decay, momentum_decay)",
     kFunction, nadam_update},
};

}  // namespace
}  // namespace sorus
