#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "onnx/body.h"

namespace sorus::onnx {

enum class Origin : uint8_t {
  Computed,
  Constant,  ///< Expected to be constant when the model runs.
  Table,     ///< A constant that is known not to be one number.
  Weight,
};

/// A product of constants, which are read when the model runs.
struct Coefficient {
  std::vector<Slot> factors = {};
  std::vector<Slot> divisors = {};

  bool is_empty() const { return factors.empty() && divisors.empty(); }
  /// Nothing unless each is a number that multiplying `scaled` by leaves its shape and its dtype.
  std::optional<double> value(const Frame& frame, const Tensor& scaled) const;
  /// Whether that is `expected`, as far as the dtype can tell.
  bool is(double expected, const Frame& frame, const Tensor& scaled) const;
};

/// Nothing unless the slot has one constant element, and no more dimensions than `operand`.
std::optional<double> number_in(const Frame& frame, Slot slot, const Tensor& operand);

/// A tree of multiplications, and of divisions by constants.
struct Product {
  Coefficient coefficient = {};
  std::vector<Slot> factors = {};
};

/// Who makes and who uses the values of one body.
struct Wiring {
  Wiring(const Body& body, const std::vector<Origin>& origins);

  const std::vector<Origin>& origins;
  std::unordered_map<Slot, const Step*> producers;
  /// Once for each use. Null stands for the body's outputs.
  std::unordered_map<Slot, std::vector<const Step*>> users;
};

/// The steps that a pattern has taken so far. To try an alternative, work on a copy.
class Match {
 public:
  Match(const Wiring& wiring, const Step& anchor) : wiring_(&wiring), steps_{&anchor} {}

  bool is_number(Slot slot) const { return wiring_->origins[slot] == Origin::Constant; }
  bool is_constant(Slot slot) const { return is_number(slot) || wiring_->origins[slot] == Origin::Table; }
  bool is_stored(Slot slot) const { return wiring_->origins[slot] != Origin::Computed; }
  const std::vector<const Step*>& users(Slot slot) const;

  /// The step that makes the value, if it is `op`; else null.
  const Step* producer(Slot slot, std::string_view op) const;
  // These take the step that they return.
  const Step* take_producer(Slot slot, std::string_view op);
  /// The same, only if nothing else uses the value.
  const Step* take_sole_producer(Slot slot, std::string_view op);
  const Step* take_sole_user(Slot slot, std::string_view op);
  void take(const Step& step);

  /// Takes the steps of the product that makes the value, as far as nothing else uses them.
  Product take_product(Slot slot);
  /// The same for the product whose last step is taken already.
  Product product_of(const Step& root);
  /// Takes the steps that multiply or divide one value by constants, and returns that value.
  Slot take_scaling(Slot slot, Coefficient& coefficient);

  // Casts and identities around a value. The pattern must check, with `casts`, that they change nothing.
  Slot take_casts_before(Slot slot);
  Slot take_casts_after(Slot slot);
  /// The types that they convert to.
  const std::vector<int64_t>& casts() const { return casts_; }

  const std::vector<const Step*>& steps() const { return steps_; }

 private:
  void add_factors(const Step& step, Product& product);
  bool has_room() const;
  bool note_cast(const Step* step);

  const Wiring* wiring_;
  std::vector<const Step*> steps_;
  std::vector<int64_t> casts_;
};

/// Whether each of the casts is to the tensor's own dtype.
bool are_idle(const std::vector<int64_t>& casts, const Tensor& tensor);

/// The input of a step of two that is not `slot`.
inline Slot other_input(const Step& step, Slot slot) { return step.inputs[step.inputs[0] == slot ? 1 : 0]; }

// A pattern starts at a step of its kind, and gives an empty function if the steps around it are not the pattern. The
// result is that of the last step taken; no other's may be needed elsewhere.
Shortcut match_attention(Match& match, const Step& softmax);
Shortcut match_normalization(Match& match, const Step& square_root);
Shortcut match_activation(Match& match, const Step& product);

}  // namespace sorus::onnx
