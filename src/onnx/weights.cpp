#include "onnx/weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "onnx/limits.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

/// How the steps use a value.
struct Uses {
  bool is_needed = false;
  bool is_setting = false;
  bool is_statistic = false;
  /// It is where a layer takes its weight or its bias.
  bool is_layer_operand = false;
  /// It follows from what the file stores and from shapes, whatever the inputs' values.
  bool is_fixed = false;
  bool is_product = false;
};

bool is_layer(const Step& step) {
  constexpr std::string_view kLayers[] = {"Conv",
                                          "ConvTranspose",
                                          "Gemm",
                                          "MatMul",
                                          "PRelu",
                                          "BatchNormalization",
                                          "GroupNormalization",
                                          "InstanceNormalization",
                                          "LayerNormalization",
                                          "RMSNormalization"};
  return std::ranges::any_of(kLayers, [&](std::string_view name) { return step.is(name); });
}

std::vector<Uses> find_uses(const Body& main, const Frame& stored) {
  std::vector<Uses> uses(stored.size());
  for (size_t slot = 0; slot < stored.size(); ++slot) uses[slot].is_fixed = slot == kNoSlot || stored[slot].is_tensor();
  for (const Slot slot : main.outputs) uses[slot].is_needed = true;

  std::vector<const Step*> steps;
  for_each_step(main, [&](const Step& step) {
    steps.push_back(&step);
    bool is_fixed = step.bodies.empty();
    const bool adds_bias = step.is("Add") && (uses[step.inputs[0]].is_product || uses[step.inputs[1]].is_product);
    for (const Slot slot : step.captures) uses[slot].is_needed = true;
    for (size_t index = 0; index < step.inputs.size(); ++index) {
      Uses& input = uses[step.inputs[index]];
      is_fixed = is_fixed && (input.is_fixed || !step.reads_values_of(index));
      input.is_needed = true;
      input.is_setting = input.is_setting || contains(step.op->traits.settings, index);
      input.is_statistic = input.is_statistic || contains(step.op->traits.statistics, index);
      input.is_layer_operand = input.is_layer_operand || is_layer(step) || adds_bias;
    }
    for (const Slot slot : step.outputs) {
      if (slot == kNoSlot) continue;
      uses[slot].is_fixed = is_fixed;
      uses[slot].is_product = step.is("MatMul") && !uses[step.inputs[0]].is_fixed && uses[step.inputs[1]].is_fixed;
    }
  });

  // What a setting or a statistic is computed from is one too.
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    for (const Slot slot : (*step)->outputs) {
      const Uses output = uses[slot];
      if (slot == kNoSlot || !output.is_fixed || !(output.is_setting || output.is_statistic)) continue;
      for (size_t index = 0; index < (*step)->inputs.size(); ++index) {
        if (!(*step)->reads_values_of(index)) continue;
        const Slot input = (*step)->inputs[index];
        uses[input].is_setting = uses[input].is_setting || output.is_setting;
        uses[input].is_statistic = uses[input].is_statistic || output.is_statistic;
      }
    }
  }
  return uses;
}

/// An attention mask that the exporter has computed: no weight is anywhere near the lowest number.
bool is_mask(const Tensor& tensor) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  if (tensor.numel() > kLargest) return false;
  return amin(tensor).item<double>() <= (tensor.dtype() == DType::Float16 ? -65504 : -1e30);
}

Role role_of(std::string_view name, const Value& value, const Uses& uses, bool is_masking_operand) {
  if (!value.is_tensor() || is_carried(value.type()) || !uses.is_needed || uses.is_setting) return Role::Constant;
  const Tensor& tensor = value.tensor();
  if (!tensor.is_floating_point() || tensor.numel() == 0) return Role::Constant;
  if (uses.is_statistic) return Role::Buffer;
  if (tensor.numel() == 1) {
    const bool is_weight =
        name.ends_with("weight") || name.ends_with("bias") || (uses.is_layer_operand && tensor.dim() > 0);
    return is_weight ? Role::Parameter : Role::Constant;
  }
  return is_masking_operand && is_mask(tensor) ? Role::Constant : Role::Parameter;
}

class PathTree {
 public:
  bool add(const std::string& path) {
    std::vector<std::string> modules;
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
      if (std::ssize(modules) == kMostNesting) return false;
      modules.push_back(path.substr(0, dot));
    }
    const auto is_tensor = [&](const std::string& module) { return tensors_.contains(module); };
    if (("." + path + ".").find("..") != std::string::npos || modules_.contains(path) || is_tensor(path) ||
        std::ranges::any_of(modules, is_tensor)) {
      return false;
    }
    modules_.insert(modules.begin(), modules.end());
    tensors_.insert(path);
    return true;
  }

 private:
  std::set<std::string> tensors_;
  std::set<std::string> modules_;
};

}  // namespace

void assign_roles(std::vector<Initializer>& initializers, const Body& main, const Frame& stored) {
  const std::vector<Uses> uses = find_uses(main, stored);
  // Only these are looked into, so that the large weights of a mapped file stay unread.
  std::vector<bool> is_masking_operand(stored.size());
  for_each_step(main, [&](const Step& step) {
    if (!step.is("Add") && !step.is("Where") && !step.is("Attention") && !step.is("Slice") && !step.is("Expand"))
      return;
    for (const Slot slot : step.inputs) is_masking_operand[slot] = true;
  });
  for (auto& [name, slot, role] : initializers)
    role = role_of(name, stored[slot], uses[slot], is_masking_operand[slot]);
}

std::vector<std::string> module_paths(const std::vector<std::string_view>& names) {
  PathTree tree;
  std::vector<std::string> paths(names.begin(), names.end());
  std::vector<std::string*> refused;
  for (std::string& path : paths) {
    if (!tree.add(path)) refused.push_back(&path);
  }
  std::map<std::string, int64_t> counts;
  for (std::string* path : refused) {
    std::ranges::replace(*path, '.', '_');
    const std::string stem = *path;
    while (!tree.add(*path)) *path = stem + "_" + std::to_string(++counts[stem]);
  }
  return paths;
}

}  // namespace sorus::onnx
