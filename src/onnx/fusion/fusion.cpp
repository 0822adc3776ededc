#include "onnx/fusion/fusion.h"

#include <algorithm>

#include "onnx/fusion/match.h"
#include "onnx/messages.h"

namespace sorus::onnx {
namespace {

struct Pattern {
  std::string_view anchor;
  Shortcut (*match)(Match& match, const Step& anchor);
};

constexpr Pattern kPatterns[] = {
    {"Softmax", match_attention},
    {"Sqrt", match_normalization},
    {"Mul", match_activation},
    {"Div", match_activation},
};

struct Found {
  /// Positions in the body, in order.
  std::vector<size_t> steps;
  Shortcut shortcut;
};

/// Whether only the last of the steps has a result that others need.
bool is_closed(const Match& match, const Step* last) {
  const auto is_inside = [&](const Step* user) {
    return std::ranges::find(match.steps(), user) != match.steps().end();
  };
  return std::ranges::all_of(match.steps(), [&](const Step* step) {
    return step->outputs.size() == 1 && (step == last || std::ranges::all_of(match.users(step->outputs[0]), is_inside));
  });
}

std::vector<Found> find_patterns(const Body& body, const std::vector<Origin>& origins) {
  Wiring wiring(body, origins);
  std::vector<Found> all;
  for (const Step& step : body.steps) {
    for (const Pattern& pattern : kPatterns) {
      if (!step.is(pattern.anchor) || !wiring.producers.contains(step.outputs[0])) continue;
      Match match(wiring, step);
      Found found;
      try {
        found.shortcut = pattern.match(match, step);
      } catch (...) {
        rethrow_in("near " + describe(step.info.node()));
      }
      if (!found.shortcut || !is_closed(match, std::ranges::max(match.steps()))) continue;
      for (const Step* taken : match.steps()) {
        found.steps.push_back(taken - body.steps.data());
        wiring.producers.erase(taken->outputs[0]);
      }
      std::ranges::sort(found.steps);
      all.push_back(std::move(found));
    }
  }
  return all;
}

void fuse_body(Body& body, const std::vector<Origin>& origins) {
  for (Step& step : body.steps) {
    for (Body& inner : step.bodies) fuse_body(inner, origins);
  }
  std::vector<bool> is_gone(body.steps.size());
  for (Found& found : find_patterns(body, origins)) {
    Step& last = body.steps[found.steps.back()];
    Step fused = {.info = last.info, .outputs = last.outputs, .shortcut = std::move(found.shortcut)};
    Body& original = fused.bodies.emplace_back();
    original.outputs = last.outputs;
    for (const size_t index : found.steps) {
      original.steps.push_back(std::move(body.steps[index]));
      is_gone[index] = index != found.steps.back();
    }
    find_captures(fused);
    last = std::move(fused);
  }
  std::vector<Step> kept;
  for (size_t index = 0; index < body.steps.size(); ++index) {
    if (!is_gone[index]) kept.push_back(std::move(body.steps[index]));
  }
  body.steps = std::move(kept);
}

}  // namespace

void fuse(Body& main, const Frame& constants, ListView<Slot> weights) {
  std::vector<Origin> origins;
  for (const Value& value : constants) {
    origins.push_back(!value.is_constant            ? Origin::Computed
                      : value.tensor().numel() == 1 ? Origin::Constant
                                                    : Origin::Table);
  }
  for (const Slot slot : weights) origins[slot] = Origin::Weight;
  const auto is_known = [&](Slot slot) {
    return slot == kNoSlot || origins[slot] == Origin::Constant || origins[slot] == Origin::Table;
  };
  for_each_step(main, [&](const Step& step) {
    bool folds = step.bodies.empty() && !step.has(kDrawsRandom);
    for (size_t index = 0; index < step.inputs.size(); ++index) {
      folds = folds && (is_known(step.inputs[index]) || !step.reads_values_of(index));
    }
    // One of PyTorch's exporters stores equal weights once, and gives the others by Identity.
    const Origin origin = step.is("Identity") ? origins[step.inputs[0]] : folds ? Origin::Constant : Origin::Computed;
    for (const Slot slot : step.outputs) {
      if (slot != kNoSlot) origins[slot] = origin;
    }
  });
  fuse_body(main, origins);
}

}  // namespace sorus::onnx
