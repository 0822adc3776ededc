#include "onnx/body.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/check.h"
#include "onnx/messages.h"

namespace sorus::onnx {
namespace {

std::unordered_set<Slot> own_slots(const Body& body) {
  std::unordered_set<Slot> slots(body.inputs.begin(), body.inputs.end());
  for (const Step& step : body.steps) slots.insert(step.outputs.begin(), step.outputs.end());
  slots.erase(kNoSlot);
  return slots;
}

/// Depth first from each step in turn, so that steps that are in order stay in it.
std::vector<size_t> order_of(const std::vector<Step>& steps) {
  std::unordered_map<Slot, size_t> producers;
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const Slot slot : steps[index].outputs) producers[slot] = index;
  }
  producers.erase(kNoSlot);

  enum class State : uint8_t { New, Open, Done };
  std::vector<State> states(steps.size(), State::New);
  std::vector<size_t> order;
  std::vector<size_t> stack;
  for (size_t index = steps.size(); index-- > 0;) stack.push_back(index);
  while (!stack.empty()) {
    const size_t index = stack.back();
    if (states[index] != State::New) {
      if (std::exchange(states[index], State::Done) == State::Open) order.push_back(index);
      stack.pop_back();
      continue;
    }
    states[index] = State::Open;
    for_each_use(steps[index], [&](Slot slot) {
      const auto producer = producers.find(slot);
      if (producer == producers.end()) return;
      SORUS_CHECK_AS(ValueError, states[producer->second] != State::Open,
                     "{}: it depends on its own output, so the graph has a cycle", describe(steps[index].info.node()));
      if (states[producer->second] == State::New) stack.push_back(producer->second);
    });
  }
  return order;
}

}  // namespace

void for_each_use(const Step& step, FunctionRef<void(Slot)> visit) {
  for (const Slot slot : step.inputs) visit(slot);
  for (const Slot slot : step.captures) visit(slot);
}

void for_each_step(const Body& body, FunctionRef<void(const Step&)> visit) {
  for (const Step& step : body.steps) {
    for (const Body& inner : step.bodies) for_each_step(inner, visit);
    visit(step);
  }
}

void find_captures(Step& step) {
  for (const Body& body : step.bodies) {
    std::unordered_set<Slot> known = own_slots(body);
    const auto note = [&](Slot slot) {
      if (slot != kNoSlot && known.insert(slot).second) step.captures.push_back(slot);
    };
    for (const Step& inner : body.steps) for_each_use(inner, note);
    for (const Slot slot : body.outputs) note(slot);
  }
}

void sort_steps(Body& body) {
  const std::vector<size_t> order = order_of(body.steps);
  std::unordered_set<Slot> needed(body.outputs.begin(), body.outputs.end());
  std::vector<Step> kept;
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    Step& step = body.steps[*index];
    if (std::ranges::none_of(step.outputs, [&](Slot slot) { return slot != kNoSlot && needed.contains(slot); }))
      continue;
    for_each_use(step, [&](Slot slot) { needed.insert(slot); });
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  body.steps = std::move(kept);
}

void plan_releases(Body& body) {
  std::unordered_set<Slot> pending = own_slots(body);
  for (const Slot slot : body.outputs) pending.erase(slot);
  for (auto step = body.steps.rbegin(); step != body.steps.rend(); ++step) {
    const auto release = [&](Slot slot) {
      if (pending.erase(slot) > 0) step->releases.push_back(slot);
    };
    for (const Slot slot : step->outputs) release(slot);
    for_each_use(*step, release);
    for (Body& inner : step->bodies) plan_releases(inner);
  }
}

}  // namespace sorus::onnx
