#include "onnx/fusion/match.h"

#include <algorithm>
#include <cmath>

namespace sorus::onnx {

std::optional<double> number_in(const Frame& frame, Slot slot, const Tensor& operand) {
  const Value& value = frame[slot];
  if (!value.is_constant || value.tensor().numel() != 1 || value.tensor().dim() > operand.dim()) return std::nullopt;
  return read_scalar(value).to_double();
}

std::optional<double> Coefficient::value(const Frame& frame, const Tensor& scaled) const {
  double product = 1;
  for (const std::vector<Slot>* slots : {&factors, &divisors}) {
    for (const Slot slot : *slots) {
      const std::optional<double> number = number_in(frame, slot, scaled);
      if (!number || !frame[slot].tensor().is_floating_point()) return std::nullopt;
      product = slots == &factors ? product * *number : product / *number;
    }
  }
  return std::isfinite(product) ? std::optional(product) : std::nullopt;
}

bool Coefficient::is(double expected, const Frame& frame, const Tensor& scaled) const {
  const std::vector<Slot>& slots = factors.empty() ? divisors : factors;
  const DType dtype = slots.empty() ? DType::Float64 : frame[slots[0]].tensor().dtype();
  const double tolerance = dtype == DType::Float64   ? 1e-14
                           : dtype == DType::Float32 ? 3e-7
                           : dtype == DType::Float16 ? 1e-3
                                                     : 8e-3;
  const std::optional<double> actual = value(frame, scaled);
  return actual && std::abs(*actual - expected) <= tolerance * expected;
}

bool are_idle(const std::vector<int64_t>& casts, const Tensor& tensor) {
  return std::ranges::all_of(casts,
                             [&](int64_t type) { return type == static_cast<int64_t>(element_type(tensor.dtype())); });
}

Wiring::Wiring(const Body& body, const std::vector<Origin>& origins) : origins(origins) {
  for (const Step& step : body.steps) {
    for (const Slot slot : step.outputs) producers[slot] = &step;
    for_each_use(step, [&](Slot slot) { users[slot].push_back(&step); });
  }
  for (const Slot slot : body.outputs) users[slot].push_back(nullptr);
  producers.erase(kNoSlot);
}

const std::vector<const Step*>& Match::users(Slot slot) const {
  static const auto* const none = new std::vector<const Step*>;
  const auto found = wiring_->users.find(slot);
  return found == wiring_->users.end() ? *none : found->second;
}

/// No pattern is longer, and this bounds the search.
bool Match::has_room() const { return steps_.size() < 32; }

const Step* Match::producer(Slot slot, std::string_view op) const {
  const auto found = wiring_->producers.find(slot);
  const bool is_it = found != wiring_->producers.end() && found->second->is(op) && found->second->outputs.size() == 1;
  return is_it && has_room() ? found->second : nullptr;
}

void Match::take(const Step& step) {
  if (std::ranges::find(steps_, &step) == steps_.end()) steps_.push_back(&step);
}

const Step* Match::take_producer(Slot slot, std::string_view op) {
  const Step* step = producer(slot, op);
  if (step) take(*step);
  return step;
}

const Step* Match::take_sole_producer(Slot slot, std::string_view op) {
  return users(slot).size() == 1 ? take_producer(slot, op) : nullptr;
}

const Step* Match::take_sole_user(Slot slot, std::string_view op) {
  const Step* step = users(slot).size() == 1 ? users(slot)[0] : nullptr;
  return step && step->is(op) ? take_producer(step->outputs[0], op) : nullptr;
}

void Match::add_factors(const Step& step, Product& product) {
  const bool divides = step.is("Div");
  if (divides) product.coefficient.divisors.push_back(step.inputs[1]);
  for (const Slot slot : ListView<Slot>(step.inputs).first(divides ? 1 : 2)) {
    Product inner = take_product(slot);
    const auto append = [](std::vector<Slot>& to, const std::vector<Slot>& from) {
      to.insert(to.end(), from.begin(), from.end());
    };
    append(product.factors, inner.factors);
    append(product.coefficient.factors, inner.coefficient.factors);
    append(product.coefficient.divisors, inner.coefficient.divisors);
  }
}

Product Match::product_of(const Step& root) {
  Product product;
  add_factors(root, product);
  return product;
}

Product Match::take_product(Slot slot) {
  if (is_number(slot)) return {.coefficient = {.factors = {slot}}};
  const Step* division = producer(slot, "Div");
  const Step* step = take_sole_producer(slot, division && is_number(division->inputs[1]) ? "Div" : "Mul");
  return step ? product_of(*step) : Product{.factors = {slot}};
}

Slot Match::take_scaling(Slot slot, Coefficient& coefficient) {
  while (users(slot).size() == 1) {
    const Step* division = producer(slot, "Div");
    const Step* step = division ? division : producer(slot, "Mul");
    if (step == nullptr) break;
    const Slot number = step->inputs[division || is_number(step->inputs[1]) ? 1 : 0];
    if (!is_number(number)) break;
    take(*step);
    (division ? coefficient.divisors : coefficient.factors).push_back(number);
    slot = other_input(*step, number);
  }
  return slot;
}

bool Match::note_cast(const Step* step) {
  if (step && step->is("Cast")) {
    const AttributeProto* type = step->info.find_attribute("to");
    casts_.push_back(type && type->ints.size() == 1 ? type->ints[0] : 0);
  }
  return step != nullptr;
}

Slot Match::take_casts_before(Slot slot) {
  while (true) {
    const Step* step = take_sole_producer(slot, producer(slot, "Cast") ? "Cast" : "Identity");
    if (!note_cast(step)) return slot;
    slot = step->inputs[0];
  }
}

Slot Match::take_casts_after(Slot slot) {
  while (true) {
    const Step* step = take_sole_user(slot, "Cast");
    if (step == nullptr) step = take_sole_user(slot, "Identity");
    if (!note_cast(step)) return slot;
    slot = step->outputs[0];
  }
}

}  // namespace sorus::onnx
