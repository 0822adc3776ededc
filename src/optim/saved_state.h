// An optimizer's options and state in the form of PyTorch's state dicts.
#pragma once

#include "optim/rules.h"

namespace sorus::optim {

io::Dict write_fields(const std::vector<Field>& fields);
/// Returns the entries that are no options. A missing switch is off, as in the states of older PyTorch versions.
io::Dict read_fields(const std::vector<Field>& fields, io::Dict saved);

io::Dict write_state(const SlotNames& names, const State& state);
State read_state(const SlotNames& names, const io::Dict& saved, const Tensor& param);

/// Whether this state is one float32 number, and not a tensor like its parameter.
bool is_number(std::string_view slot);
Tensor number_for(const Tensor& param, double value);

}  // namespace sorus::optim
