#include "optim/saved_state.h"

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"

namespace sorus::optim {
namespace {

double read_number(const io::Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  return tensor ? tensor->item<double>() : value.as_double();
}

}  // namespace

io::Dict write_fields(const std::vector<Field>& fields) {
  io::Dict saved;
  for (const Field& field : fields) {
    if (const auto* number = std::get_if<double*>(&field.value)) {
      saved[field.name] = **number;
    } else if (const auto* betas = std::get_if<Betas*>(&field.value)) {
      saved[field.name] = io::Tuple{{(*betas)->first, (*betas)->second}};
    } else {
      saved[field.name] = *std::get<bool*>(field.value);
    }
  }
  return saved;
}

io::Dict read_fields(const std::vector<Field>& fields, io::Dict saved) {
  for (const Field& field : fields) {
    if (const auto* number = std::get_if<double*>(&field.value)) {
      **number = read_number(saved.at(field.name));
    } else if (const auto* betas = std::get_if<Betas*>(&field.value)) {
      const io::List& pair = saved.at(field.name).as_list();
      SORUS_CHECK_AS(ValueError, pair.size() == 2, "load_state_dict: expected two betas, but got {}", pair.size());
      **betas = {read_number(pair[0]), read_number(pair[1])};
    } else {
      *std::get<bool*>(field.value) = saved.contains(field.name) && saved.at(field.name).as_bool();
    }
    saved.erase(field.name);
  }
  saved.erase("params");
  return saved;
}

io::Dict write_state(const SlotNames& names, const State& state) {
  io::Dict saved;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (state[slot].defined()) saved[names[slot]] = state[slot];
  }
  return saved;
}

State read_state(const SlotNames& names, const io::Dict& saved, const Tensor& param) {
  const LongLivedScope long_lived;
  State state;
  for (const auto& [key, value] : saved) {
    const std::string name = io::to_string(key);
    size_t slot = 0;
    while (slot < kSlots && !(names[slot] && name == names[slot])) ++slot;
    SORUS_CHECK_AS(ValueError, slot < kSlots, "load_state_dict: this optimizer has no state named '{}'", name);
    if (value.is_none()) continue;
    if (is_number(name)) {
      state[slot] = number_for(param, read_number(value));
      continue;
    }
    const Tensor& tensor = value.as_tensor();
    SORUS_CHECK_AS(ValueError, tensor.sizes() == param.sizes(),
                   "load_state_dict: {} has shape {}, but its parameter has shape {}", name, tensor.sizes(),
                   param.sizes());
    state[slot] = copy_(empty_like(param), tensor.detach());
    put_away({state[slot]});
    leave_in_file(tensor);
  }
  return state;
}

bool is_number(std::string_view slot) { return slot == "step" || slot == "mu_product"; }

Tensor number_for(const Tensor& param, double value) {
  return scalar_tensor(value, {.dtype = DType::Float32, .device = param.device()});
}

}  // namespace sorus::optim
