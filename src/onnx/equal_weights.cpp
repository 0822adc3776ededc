#include "onnx/equal_weights.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/check.h"
#include "onnx/tensor_data.h"
#include "onnx/tensor_reader.h"
#include "runtime/host.h"

namespace sorus::onnx {
namespace {

/// The copies may take this many times the bytes of the stored weights, and then some.
constexpr int64_t kMostCopies = 32;
constexpr int64_t kFreeCopyBytes = int64_t{1} << 28;
constexpr const char* kDigits = "0123456789";

/// The floating-point initializers of a graph, and the copies that are made of them.
class Weights {
 public:
  explicit Weights(GraphProto& graph) : graph_(graph) {
    for (TensorProto& tensor : graph.initializers) {
      names_.insert(tensor.name);
      if (is_carried(tensor.data_type) || !is_floating_point(carrier(tensor.data_type))) continue;
      stored_[tensor.name] = &tensor;
      bytes_left_ += kMostCopies * byte_count(tensor);
    }
    for (const ValueInfoProto& input : graph.inputs) stored_.erase(*names_.insert(input.name).first);
    for (const NodeProto& node : graph.nodes) names_.insert(node.outputs.begin(), node.outputs.end());
  }

  bool contains(const std::string& name) const { return stored_.contains(name); }

  /// `name`, with a number if it is taken.
  std::string new_name(const std::string& name) {
    std::string chosen = name;
    while (!names_.insert(chosen).second) chosen = name + '_' + std::to_string(++counts_[name]);
    return chosen;
  }

  /// Returns whether there was room.
  bool copy(const std::string& source, const std::string& name) {
    const TensorProto& tensor = *stored_.at(source);
    if (byte_count(tensor) > bytes_left_) {
      if (left_tied_.empty()) left_tied_ = source;
      return false;
    }
    bytes_left_ -= byte_count(tensor);
    copies_.push_back({name, tensor.data_type, tensor.dims, tensor.raw_data, {}, tensor.external_data});
    return true;
  }

  void finish() {
    graph_.initializers.insert(graph_.initializers.end(), copies_.begin(), copies_.end());
    if (left_tied_.empty()) return;
    warn(format_message("onnx.load: the file has too many weights equal to '{}' to separate, so training ties them",
                        {left_tied_}));
  }

 private:
  GraphProto& graph_;
  std::map<std::string, TensorProto*> stored_;
  std::set<std::string> names_;
  std::map<std::string, int64_t> counts_;
  std::vector<TensorProto> copies_;
  int64_t bytes_left_ = kFreeCopyBytes;
  std::string left_tied_;
};

// The TorchScript exporter gives each further weight by an Identity node, under the name that it had.

bool is_alias(const NodeProto& node) {
  return node.op_type == "Identity" && node.domain.empty() && node.attributes.empty() && node.inputs.size() == 1 &&
         node.outputs.size() == 1 && !node.outputs[0].empty();
}

/// The exporter computed it from a weight, as by transposing that, and did so anew for each call of the layer.
bool is_folded(const std::string& name) {
  return name.starts_with("onnx::") || name.find_first_not_of(kDigits) == std::string::npos;
}

/// Tells which values belong to one layer.
class Layers {
 public:
  explicit Layers(const GraphProto& graph) {
    for (const TensorProto& tensor : graph.initializers) stored_.insert(tensor.name);
    for (const NodeProto& node : graph.nodes) {
      if (is_alias(node)) {
        if (stored_.contains(node.inputs[0])) stored_.insert(node.outputs[0]);
        continue;
      }
      scopes_.insert(scope_of(node));
      for (const std::string& input : node.inputs) readers_.emplace(input, &node);
    }
  }

  std::string owner_of(const std::string& value) const {
    const NodeProto* const reader = reader_of(value);
    if (!is_folded(value) || reader == nullptr) return value;
    const bool is_product = reader->op_type == "MatMul" && !reader->outputs.empty();
    if (const NodeProto* next = is_product ? reader_of(reader->outputs[0]) : nullptr; next && next->op_type == "Add") {
      for (const std::string& bias : next->inputs) {
        if (stored_.contains(bias) && !is_folded(bias)) return "with " + bias;
      }
    }
    // The second call of "/block/layer" is "/block/layer_1".
    const std::string scope = scope_of(*reader);
    if (scope.empty()) return value;
    const size_t end = scope.find_last_not_of(kDigits);
    const bool is_numbered = end != std::string::npos && end + 1 < scope.size() && scope[end] == '_';
    const std::string first = is_numbered && scopes_.contains(scope.substr(0, end)) ? scope.substr(0, end) : scope;
    return format_message("input {} in {}", {std::ranges::find(reader->inputs, value) - reader->inputs.begin(), first});
  }

 private:
  static std::string scope_of(const NodeProto& node) {
    return node.name.starts_with('/') ? node.name.substr(0, std::max<size_t>(node.name.rfind('/'), 1)) : "";
  }

  const NodeProto* reader_of(const std::string& value) const {
    const auto found = readers_.find(value);
    return found == readers_.end() ? nullptr : found->second;
  }

  std::set<std::string> stored_;
  std::set<std::string> scopes_;
  /// The first of each value.
  std::map<std::string, const NodeProto*> readers_;
};

void separate_aliases(GraphProto& graph, Weights& weights) {
  const Layers layers(graph);
  std::map<std::pair<std::string, std::string>, std::string> by_source_and_owner;
  std::set<std::string> copied;
  for (NodeProto& node : graph.nodes) {
    if (!is_alias(node) || !weights.contains(node.inputs[0])) continue;
    const std::string source = node.inputs[0];
    const std::string& alias = node.outputs[0];
    by_source_and_owner.try_emplace({source, layers.owner_of(source)}, source);
    const auto [entry, is_new] = by_source_and_owner.try_emplace({source, layers.owner_of(alias)}, source);
    if (is_new && weights.copy(source, alias)) copied.insert(entry->second = alias);
    node.inputs[0] = entry->second;
  }
  std::erase_if(graph.nodes, [&](const NodeProto& node) { return is_alias(node) && copied.contains(node.outputs[0]); });
}

// The newer exporter lets the nodes share one initializer, but notes in each the call that it came from.

std::string note_of(const NodeProto& node, std::string_view key) {
  constexpr uint32_t kMetadataField = 9;
  for (const auto& [name, note] : read_metadata(node.rest, kMetadataField)) {
    if (name == key) return note;
  }
  return {};
}

/// Those in "...(args = (%x, %p_norm_weight, %b_norm_mean), ...", without the percent sign.
std::vector<std::string> noted_weights(const NodeProto& node) {
  const std::string call = note_of(node, "pkg.torch.onnx.fx_node");
  std::vector<std::string> names;
  for (size_t at = call.find("(args = "); (at = call.find('%', at)) != std::string::npos;) {
    const size_t start = at + 1;
    at = call.find_first_of(",)]}%", start);
    std::string name = call.substr(start, at - start);
    if (name.starts_with("p_") || name.starts_with("b_")) names.push_back(std::move(name));
  }
  return names;
}

/// Which of the call's weights the node takes at `index`; empty if that is not known.
std::string noted_owner(const NodeProto& node, const std::vector<std::string>& noted, size_t index) {
  if (noted.empty()) return {};
  const std::string& op = node.op_type;
  if (op == "Gemm" || op.starts_with("Conv") || op.ends_with("Normalization")) {
    return index > 0 && index <= noted.size() ? noted[index - 1] : "";
  }
  const std::string& name = op == "Add" ? noted.back() : noted.front();
  // A copy of a buffer would pass for a parameter.
  return node.inputs.size() <= 2 && name.starts_with("p_") ? name : "";
}

/// "Block.norm.weight" for "p_block_norm_weight", from the modules in "['', 'Block', 'Block.norm', 'layer_norm']".
std::string path_of(const std::string& owner, const NodeProto& node) {
  const std::string scopes = note_of(node, "pkg.torch.onnx.name_scopes");
  std::string rest = owner.substr(2), path = rest;
  for (size_t start = 0, end = 0; (start = scopes.find('\'', end)) != std::string::npos; ++end) {
    if ((end = scopes.find('\'', ++start)) == std::string::npos) break;
    const std::string module = scopes.substr(start, end - start) + '.';
    const auto spells = [](unsigned char a, unsigned char b) { return (a == '.' ? '_' : std::tolower(a)) == b; };
    if (module.size() < rest.size() && std::equal(module.begin(), module.end(), rest.begin(), spells)) {
      path = module + rest.substr(module.size());
    }
  }
  return path;
}

void separate_by_notes(GraphProto& graph, Weights& weights) {
  struct Use {
    std::string* input;
    std::string owner;
    std::string path;
  };
  std::map<std::string, std::vector<Use>> uses;
  for (NodeProto& node : graph.nodes) {
    const std::vector<std::string> noted = noted_weights(node);
    for (size_t index = 0; index < std::min<size_t>(node.inputs.size(), 5); ++index) {
      std::string& input = node.inputs[index];
      const std::string owner = weights.contains(input) ? noted_owner(node, noted, index) : "";
      // What the exporter has computed from a weight has another shape, and so must not have its name.
      if (!owner.empty())
        uses[input].push_back({&input, owner, input.starts_with("val_") ? input : path_of(owner, node)});
    }
  }
  for (const auto& [source, listed] : uses) {
    const auto namesake = std::ranges::find(listed, source, &Use::path);
    std::map<std::string, std::string> names = {{(namesake == listed.end() ? listed[0] : *namesake).owner, source}};
    for (const Use& use : listed) {
      const auto [entry, is_new] = names.try_emplace(use.owner, source);
      if (is_new) {
        const std::string name = weights.new_name(use.path);
        if (weights.copy(source, name)) entry->second = name;
      }
      *use.input = entry->second;
    }
  }
}

}  // namespace

void separate_equal_weights(ModelProto& model) {
  // Before version 4, each initializer had to be an input too.
  if (model.producer_name != "pytorch" || model.ir_version < 4) return;
  Weights weights(model.graph);
  separate_aliases(model.graph, weights);
  separate_by_notes(model.graph, weights);
  weights.finish();
}

}  // namespace sorus::onnx
