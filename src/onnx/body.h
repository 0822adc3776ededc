// A graph as the interpreter runs it: steps in order, over numbered slots, with no calls of functions.
#pragma once

#include <functional>
#include <vector>

#include "onnx/operator.h"

namespace sorus::onnx {

/// A value's place in the frame. Slots are numbered through the whole model, so a subgraph uses the outer ones as it
/// does its own.
using Slot = int32_t;
/// Always holds nothing. It stands for an input or an output that is left out.
inline constexpr Slot kNoSlot = 0;

/// The values of one call of the model.
using Frame = std::vector<Value>;

struct Step;

struct Body {
  /// Of the attribute that it came from.
  std::string_view name = {};
  std::vector<Slot> inputs = {};
  std::vector<Step> steps;
  std::vector<Slot> outputs = {};
};

/// Computes in one op what several steps spell out, or gives an undefined tensor if that does not suit the values.
using Shortcut = std::function<Tensor(const Frame& frame)>;

/// Whether `position` is in one of an operator's sets of inputs.
inline bool contains(uint32_t set, size_t position) { return position < 32 && (set >> position & 1) != 0; }

struct Step {
  NodeInfo info;
  /// Null for steps that were fused. They are then the one body, which runs if the shortcut declines.
  const Operator* op = nullptr;
  std::vector<Slot> inputs = {};
  std::vector<Slot> outputs = {};
  std::vector<Body> bodies = {};
  /// What the bodies use from outside themselves.
  std::vector<Slot> captures = {};
  Shortcut shortcut = {};
  /// The values of its own body that no later step needs.
  std::vector<Slot> releases = {};

  /// Whether it is the standard operator `name`.
  bool is(std::string_view name) const { return op && op->name == name && op->traits.domain.empty(); }
  bool has(OperatorFlag flag) const { return op && (op->traits.flags & flag) != 0; }
  bool reads_values_of(size_t input) const { return !has(kReadsNoValues) && !contains(op->traits.types_only, input); }
};

/// Visits the inputs and the captures.
void for_each_use(const Step& step, FunctionRef<void(Slot)> visit);
/// Visits the steps of subgraphs too, each before the step that has it.
void for_each_step(const Body& body, FunctionRef<void(const Step&)> visit);

/// Sets `captures` from the bodies.
void find_captures(Step& step);
/// Orders the steps so that each follows what it uses, and removes those that no output needs. Throws for a cycle.
void sort_steps(Body& body);
/// Sets `releases`, in subgraphs too.
void plan_releases(Body& body);

}  // namespace sorus::onnx
