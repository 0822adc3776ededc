#include "onnx/program.h"

#include <algorithm>
#include <unordered_set>

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/recorder.h"
#include "onnx/constants.h"
#include "onnx/equal_weights.h"
#include "onnx/export/writer.h"
#include "onnx/fusion/fusion.h"
#include "onnx/interpreter.h"
#include "onnx/messages.h"
#include "onnx/signature.h"
#include "onnx/stored.h"
#include "onnx/survey.h"
#include "onnx/tensor_data.h"
#include "onnx/weights.h"
#include "sorus/autograd.h"
#include "sorus/ops/copy.h"

namespace sorus::onnx {
namespace {

std::string joined(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

std::string input_names(const ModelInfo& info) {
  std::vector<std::string> names;
  for (const ValueInfo& input : info.inputs) {
    if (!input.has_default || info.inputs.size() < 20) names.push_back("'" + input.name + "'");
  }
  return names.empty() ? "none" : joined(names);
}

void check_supported(const ModelProto& model, const ModelInfo& info) {
  SORUS_CHECK_AS(NotImplementedError, info.unsupported_ops.empty(), "these operators are not supported: {}",
                 joined(info.unsupported_ops));
  for (const ValueInfoProto& input : model.graph.inputs) check_declared("input", input);
  for (const ValueInfoProto& output : model.graph.outputs) check_declared("output", output);
}

/// Gives the caller results that are contiguous and its own.
class Results {
 public:
  void reserve(const Value& value) {
    if (value.is_tensor()) taken_.insert(impl(value.tensor()).storage.get());
    if (!value.is_sequence()) return;
    for (const Value& item : value.items()) reserve(item);
  }

  io::Value hand_over(const Value& value) {
    if (value.is_nothing()) return {};
    if (value.is_sequence()) {
      io::List items;
      for (const Value& item : value.items()) items.push_back(hand_over(item));
      return items;
    }
    const Tensor& tensor = value.tensor();
    const Storage& storage = *impl(tensor).storage;
    const bool is_free = !storage.read_only && tensor.is_contiguous() && taken_.insert(&storage).second;
    return is_free ? tensor : clone(tensor, MemoryFormat::Contiguous);
  }

 private:
  std::unordered_set<const Storage*> taken_;
};

Loaded load_from(const io::Source& source, std::string_view bytes, const std::optional<std::string>& path) {
  // Even inside a traced function, the weights outlive the call.
  const RecorderScope suspended(nullptr);
  const LongLivedScope long_lived;
  Loaded loaded;
  try {
    loaded.program = std::make_shared<const Program>(source, bytes, path, loaded.weights);
  } catch (...) {
    rethrow_in(path ? format_message("onnx.load: '{}'", {*path}) : "onnx.load");
  }
  return loaded;
}

}  // namespace

Loaded load_file(const std::string& path) {
  io::FileSource source("onnx.load", path);
  return load_from(source, source.view(), path);
}

Loaded load_bytes(std::string_view bytes) { return load_from(io::MemorySource(bytes), bytes, std::nullopt); }

Program::Program(const io::Source& source, std::string_view bytes, const std::optional<std::string>& path,
                 std::vector<Tensor>& weights)
    : model_(parse_model({bytes}, [&] { source.release_view(); })), info_(survey(model_)) {
  check_supported(model_, info_);
  TensorFiles files(source, bytes, path);
  check_stored(StoredTensors(model_), files);
  separate_equal_weights(model_);
  const StoredTensors stored(model_);
  for (TensorProto* tensor : stored.others) take_bytes(*tensor, files);
  lowered_ = lower(model_);

  std::map<std::string_view, Input> inputs;
  for (size_t index = 0; index < model_.graph.inputs.size(); ++index) {
    inputs[model_.graph.inputs[index].name] = {&model_.graph.inputs[index].type, lowered_.main.inputs[index]};
  }
  for (const ValueInfo& input : info_.inputs) inputs_.push_back(inputs.at(input.name));

  read_values(stored.initializers, files, weights);
  std::vector<Slot> weight_slots;
  for (const Weight& weight : weights_) weight_slots.push_back(weight.slot);
  fuse(lowered_.main, constants_, weight_slots);
  plan_releases(lowered_.main);
}

void Program::read_values(const std::vector<TensorProto*>& protos, TensorFiles& files, std::vector<Tensor>& weights) {
  constants_.resize(lowered_.num_slots);
  std::vector<bool> is_used(lowered_.num_slots);
  for (const Slot slot : lowered_.main.outputs) is_used[slot] = true;
  for (const Step& step : lowered_.main.steps) for_each_use(step, [&](Slot slot) { is_used[slot] = true; });
  for (const auto& [attribute, slot] : lowered_.constants) {
    if (is_used[slot]) constants_[slot] = constant_value(*attribute);
  }
  for (const auto& [tensor, slot] : lowered_.sparse_initializers)
    constants_[slot] = {decode(*tensor), tensor->values.data_type};

  std::vector<Initializer> initializers;
  for (TensorProto* proto : protos) {
    const auto found = lowered_.initializers.find(proto);
    const Slot slot = found == lowered_.initializers.end() ? kNoSlot : found->second;
    const Value& value = initializers_.emplace_back(proto, take_value(*proto, files)).second;
    initializers.push_back({proto->name, slot});
    if (slot == kNoSlot) continue;
    SORUS_CHECK_AS(NotImplementedError, value.is_tensor() || !is_used[slot],
                   "the tensor '{}' is {}, which is not supported", proto->name, name(proto->data_type));
    constants_[slot] = value;
  }

  assign_roles(initializers, model_.graph, lowered_.main, constants_);
  std::vector<std::string_view> names;
  for (size_t position = 0; position < initializers.size(); ++position) {
    const auto [name, slot, role, is_matrix] = initializers[position];
    if (role == Role::Constant) continue;
    names.push_back(name);
    weights_.push_back({"", role == Role::Parameter, is_matrix, slot, position});
    weights.push_back(std::exchange(constants_[slot], {}).tensor());
    initializers_[position].second = {};
  }
  std::vector<std::string> paths = module_paths(names);
  for (size_t index = 0; index < paths.size(); ++index) weights_[index].path = std::move(paths[index]);
  for (Value& value : constants_) {
    if (value.is_tensor()) value = as_constant(value);
  }
}

void Program::check_weights(TensorList weights) const {
  SORUS_CHECK_AS(ValueError, weights.size() == weights_.size(), "the model has {} weights, but is given {}",
                 weights_.size(), weights.size());
  for (size_t index = 0; index < weights.size(); ++index) {
    const IntList sizes = initializers_[weights_[index].position].first->dims;
    SORUS_CHECK_AS(ValueError, weights[index].defined() && weights[index].sizes() == sizes,
                   "the weight '{}' must be a tensor of shape {}", weights_[index].path, sizes);
  }
}

void Program::bind_inputs(const io::List& positional, const io::Dict& named, Frame& frame) const {
  SORUS_CHECK_AS(TypeError, positional.size() <= inputs_.size(), "the model is given {} inputs, but has only {}: {}",
                 positional.size(), inputs_.size(), input_names(info_));
  for (const io::Item& item : named) {
    const auto input = std::ranges::find(info_.inputs, io::to_string(item.key), &ValueInfo::name);
    SORUS_CHECK_AS(TypeError, input != info_.inputs.end() && named.contains(input->name),
                   "the model has no input '{}'; it has {}", io::to_string(item.key), input_names(info_));
    SORUS_CHECK_AS(TypeError, input - info_.inputs.begin() >= std::ssize(positional), "the input '{}' is given twice",
                   input->name);
  }
  ArgumentChecker checker;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const ValueInfo& input = info_.inputs[index];
    const auto [type, slot] = inputs_[index];
    const io::Value* argument = index < positional.size() ? &positional[index] : named.find(input.name);
    if (input.has_default && (!argument || argument->is_none())) continue;
    SORUS_CHECK_AS(TypeError, argument || type->kind == TypeProto::Kind::Optional, "the input '{}', {}, is missing",
                   input.name, input);
    if (argument) frame[slot] = checker.accept(input, *type, *argument);
  }
}

io::List Program::run(const io::List& positional, const io::Dict& named, TensorList weights) const {
  try {
    check_weights(weights);
    Frame frame = constants_;
    for (size_t index = 0; index < weights.size(); ++index) frame[weights_[index].slot] = weights[index];
    bind_inputs(positional, named, frame);
    Results results;
    for (const Value& value : frame) results.reserve(value);
    io::List outputs;
    for (const Value& value : run_body(lowered_.main, frame)) outputs.push_back(results.hand_over(value));
    return outputs;
  } catch (...) {
    rethrow_in("onnx");
  }
}

void Program::save(const std::string& path, TensorList weights) const {
  ModelProto model = model_;
  const std::vector<TensorProto*> protos = StoredTensors(model).initializers;
  try {
    check_weights(weights);
    const NoGrad no_grad;
    for (size_t position = 0; position < protos.size(); ++position) {
      const Value& value = initializers_[position].second;
      if (value.is_tensor() && !is_carried(value.type()))
        protos[position]->raw_data = encode("", value.tensor()).raw_data;
    }
    for (size_t index = 0; index < weights.size(); ++index) {
      TensorProto& proto = *protos[weights_[index].position];
      proto.raw_data = encode("", to(weights[index], carrier(proto.data_type))).raw_data;
    }
  } catch (...) {
    rethrow_in("onnx.save");
  }
  write_model("onnx.save", model, path);
}

}  // namespace sorus::onnx
