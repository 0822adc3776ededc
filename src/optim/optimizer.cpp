#include "sorus/optim/optimizer.h"

#include <algorithm>
#include <set>
#include <type_traits>

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "dispatch/op_scope.h"
#include "dispatch/recorder.h"
#include "optim/rules.h"
#include "optim/saved_state.h"
#include "sorus/nn/utils.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"

namespace sorus::optim {
namespace {

void check_fields(const char* name, const std::vector<Field>& fields) {
  for (const Field& field : fields) {
    if (const auto* number = std::get_if<double*>(&field.value)) {
      SORUS_CHECK_AS(ValueError, **number >= 0, "{}: {} must not be negative, but got {}", name, field.name, **number);
    } else if (const auto* betas = std::get_if<Betas*>(&field.value)) {
      for (const double beta : {(*betas)->first, (*betas)->second}) {
        SORUS_CHECK_AS(ValueError, beta >= 0 && beta < 1, "{}: a beta must be in [0, 1), but got {}", name, beta);
      }
    }
  }
}

template <class Options>
void check_options(Options options) {
  check_fields(Rule<Options>::kName, Rule<Options>::fields(options));
  if constexpr (std::is_same_v<Options, SGDOptions>) {
    SORUS_CHECK_AS(ValueError, !options.nesterov || (options.momentum > 0 && options.dampening == 0),
                   "SGD: nesterov needs momentum and no dampening, but got {} and {}", options.momentum,
                   options.dampening);
  }
  if constexpr (std::is_same_v<Options, SparseAdamOptions>) {
    SORUS_CHECK_AS(ValueError, options.eps > 0, "SparseAdam: eps must be positive, but got {}", options.eps);
  }
  if constexpr (std::is_same_v<Options, AdadeltaOptions>) {
    SORUS_CHECK_AS(ValueError, options.rho <= 1, "Adadelta: rho must be at most 1, but got {}", options.rho);
  }
}

/// `name` is that of an update's parameter.
double find_number(const std::vector<Field>& fields, std::string_view name) {
  for (const Field& field : fields) {
    if (const auto* betas = std::get_if<Betas*>(&field.value); betas && name.starts_with("beta")) {
      return name == "beta1" ? (*betas)->first : (*betas)->second;
    }
    if (name == field.name) return *std::get<double*>(field.value);
  }
  fail("step: there is no option '{}'", {name});
}

/// A bit for each choice that decides which work a step does.
template <class Options>
uint32_t switches(Options options) {
  uint32_t bits = 0;
  for (const bool is_needed : Rule<Options>::needed(options)) bits = bits << 1 | is_needed;
  for (const Field& field : Rule<Options>::fields(options)) {
    if (const auto* flag = std::get_if<bool*>(&field.value)) bits = bits << 1 | **flag;
  }
  return bits;
}

/// What the tensors that have their parameter's shape start as.
double initial_value(const auto& options) {
  if constexpr (requires { options.initial_accumulator_value; }) {
    return options.initial_accumulator_value;
  } else {
    return 0;
  }
}

Operands gather_operands(TensorList params, std::vector<State>& states, const SlotNames& names, const SlotMask& needed,
                         double initial, const detail::Identity& owner) {
  Operands operands;
  for (size_t i = 0; i < params.size(); ++i) {
    Tensor grad = params[i].grad();
    if (!grad.defined()) continue;
    operands.params.push_back(params[i]);
    operands.grads.push_back(std::move(grad));
    State& state = states[i];
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (!needed[slot]) continue;
      if (!state[slot].defined()) {
        if (Recorder* recorder = active_recorder()) {
          recorder->declares([&slot = state[slot], alive = owner.watch()] {
            if (!alive.expired()) slot = {};
          });
        }
        const StateScope declaring;
        // SGD's buffer may be older than its count, and then the first step is past.
        const double number = slot != kStep || state[1].defined() ? 1 : 0;
        state[slot] = is_number(names[slot]) ? number_for(params[i], number) : full_like(params[i], initial);
      }
      operands.slots[slot].push_back(state[slot]);
    }
  }
  return operands;
}

/// `seen` holds the parameters of the earlier groups.
void check_params(const char* name, TensorList params, std::set<const TensorImpl*> seen) {
  for (const Tensor& param : params) {
    SORUS_CHECK_AS(ValueError, param.is_leaf(), "{}: a parameter of shape {} is the result of an op, not a leaf", name,
                   param.sizes());
    SORUS_CHECK_AS(ValueError, seen.insert(&impl(param)).second, "{}: a parameter of shape {} is listed twice", name,
                   param.sizes());
  }
}

}  // namespace

template <class Options>
struct BasicOptimizer<Options>::Group {
  std::vector<Tensor> params;
  std::vector<State> states;
  Options options;
  io::Dict extras = {};
};

template <class Options>
BasicOptimizer<Options>::BasicOptimizer(TensorList params, const Options& options) {
  SORUS_CHECK_AS(ValueError, !params.empty(), "{}: got no parameters", Rule<Options>::kName);
  add_param_group(params, options);
}

template <class Options>
BasicOptimizer<Options>::BasicOptimizer(BasicOptimizer&& other) noexcept = default;

template <class Options>
BasicOptimizer<Options>::~BasicOptimizer() = default;

template <class Options>
void BasicOptimizer<Options>::add_param_group(TensorList params, const Options& options) {
  check_options(options);
  std::set<const TensorImpl*> seen;
  for (const Group& group : groups_) {
    for (const Tensor& param : group.params) seen.insert(&impl(param));
  }
  check_params(Rule<Options>::kName, params, std::move(seen));
  groups_.push_back({{params.begin(), params.end()}, std::vector<State>(params.size()), options});
}

template <class Options>
size_t BasicOptimizer<Options>::num_groups() const {
  return groups_.size();
}

template <class Options>
void BasicOptimizer<Options>::check_group(size_t group) const {
  SORUS_CHECK_AS(IndexError, group < groups_.size(), "{}: there is no group {} among {}", Rule<Options>::kName, group,
                 groups_.size());
}

template <class Options>
TensorList BasicOptimizer<Options>::params(size_t group) const {
  check_group(group);
  return groups_[group].params;
}

template <class Options>
Options& BasicOptimizer<Options>::options(size_t group) {
  if (watcher) watcher->cannot_replay("reads or sets an optimizer's options");
  check_group(group);
  return groups_[group].options;
}

template <class Options>
io::Dict& BasicOptimizer<Options>::extras(size_t group) {
  check_group(group);
  return groups_[group].extras;
}

template <class Options>
double& BasicOptimizer<Options>::momentum([[maybe_unused]] size_t group) {
  if constexpr (requires { options().betas; }) {
    return options(group).betas.first;
  } else if constexpr (requires { options().momentum; }) {
    return options(group).momentum;
  } else {
    fail<ValueError>("{}: this optimizer has no momentum to schedule", {Rule<Options>::kName});
  }
}

template <class Options>
void BasicOptimizer<Options>::step() {
  const StepScope counted;
  // All state is allocated before the first write, so that running out of memory leaves no step half done.
  std::vector<Operands> operands;
  for (Group& group : groups_) {
    operands.push_back(gather_operands(group.params, group.states, Rule<Options>::kSlotNames,
                                       Rule<Options>::needed(group.options), initial_value(group.options), identity_));
  }
  watch();
  for (size_t i = 0; i < groups_.size(); ++i) {
    const LiveOptions live([this, i](const char* name) {
      return [this, i, name] { return find_number(Rule<Options>::fields(groups_[i].options), name); };
    });
    Rule<Options>::update(groups_[i].options, operands[i]);
  }
}

template <class Options>
void BasicOptimizer<Options>::watch() const {
  if (active_recorder() == nullptr) return;
  const auto is_same = [](const Group& a, const Group& b) {
    const auto same_state = [](const State& x, const State& y) { return std::ranges::equal(x, y, &Tensor::is_same); };
    return switches(a.options) == switches(b.options) && std::ranges::equal(a.states, b.states, same_state);
  };
  watcher->assumes(
      {identity_.watch(), [this, is_same, groups = groups_] { return std::ranges::equal(groups_, groups, is_same); }});
}

template <class Options>
void BasicOptimizer<Options>::zero_grad(bool set_to_none) {
  if (watcher)
    watcher->assumes({identity_.watch(), [this, count = groups_.size()] { return groups_.size() == count; }});
  for (const Group& group : groups_) nn::utils::zero_grad(group.params, set_to_none);
}

template <class Options>
io::Dict BasicOptimizer<Options>::state_dict() const {
  io::Dict states;
  io::List groups;
  int64_t next_id = 0;
  for (const Group& group : groups_) {
    io::List ids;
    for (const State& state : group.states) {
      if (io::Dict saved = write_state(Rule<Options>::kSlotNames, state); !saved.empty())
        states[next_id] = std::move(saved);
      ids.emplace_back(next_id++);
    }
    Options options = group.options;
    io::Dict saved = write_fields(Rule<Options>::fields(options));
    for (const io::Item& item : group.extras) saved[item.key] = item.value;
    if constexpr (std::is_same_v<Options, AdamWOptions>) saved["decoupled_weight_decay"] = true;
    saved["params"] = std::move(ids);
    groups.emplace_back(std::move(saved));
  }
  return {{"state", std::move(states)}, {"param_groups", std::move(groups)}};
}

template <class Options>
void BasicOptimizer<Options>::load_state_dict(const io::Dict& state) {
  const io::Dict& states = state.at("state").as_dict();
  const io::List& groups = state.at("param_groups").as_list();
  SORUS_CHECK_AS(ValueError, groups.size() == groups_.size(),
                 "load_state_dict: the state has {} parameter groups, but the optimizer has {}", groups.size(),
                 groups_.size());
  std::vector<Group> loaded;
  for (size_t g = 0; g < groups.size(); ++g) {
    Group& group = loaded.emplace_back(Group{groups_[g].params});
    const io::List& ids = groups[g].at("params").as_list();
    SORUS_CHECK_AS(ValueError, ids.size() == group.params.size(),
                   "load_state_dict: group {} of the state has {} parameters, but the optimizer's has {}", g,
                   ids.size(), group.params.size());
    group.extras = read_fields(Rule<Options>::fields(group.options), groups[g].as_dict());
    check_options(group.options);
    for (size_t i = 0; i < ids.size(); ++i) {
      const io::Value* saved = states.find(ids[i].as_int());
      group.states.push_back(saved ? read_state(Rule<Options>::kSlotNames, saved->as_dict(), group.params[i])
                                   : State());
    }
  }
  if (watcher) watcher->cannot_replay("loads an optimizer's state");
  identity_.renew();  // so that plans let go of the old state
  // Group by group, so that references to the options stay valid.
  std::move(loaded.begin(), loaded.end(), groups_.begin());
}

template class BasicOptimizer<SGDOptions>;
template class BasicOptimizer<AdamOptions>;
template class BasicOptimizer<AdamWOptions>;
template class BasicOptimizer<RMSpropOptions>;
template class BasicOptimizer<AdagradOptions>;
template class BasicOptimizer<AdadeltaOptions>;
template class BasicOptimizer<AdamaxOptions>;
template class BasicOptimizer<NAdamOptions>;
template class BasicOptimizer<RAdamOptions>;
template class BasicOptimizer<SparseAdamOptions>;

}  // namespace sorus::optim
