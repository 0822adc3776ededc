#include "onnx/survey.h"

#include <algorithm>
#include <set>

#include "core/check.h"
#include "io/text.h"
#include "onnx/limits.h"
#include "onnx/messages.h"
#include "onnx/tensor_data.h"

namespace sorus::onnx {
namespace {

std::string type_name(const TypeProto* type) {
  switch (type ? type->kind : TypeProto::Kind::Unknown) {
    case TypeProto::Kind::Tensor: return std::string(name(type->elem_type));
    case TypeProto::Kind::Sequence: return "sequence<" + type_name(type->element.get()) + ">";
    case TypeProto::Kind::Optional: return "optional<" + type_name(type->element.get()) + ">";
    case TypeProto::Kind::Other: return "other";
    default: return "undefined";
  }
}

/// Exporters have several ways to write a size that they do not know.
Size size_of(const Dimension& dimension) {
  if (dimension.value.value_or(-1) >= 0) return {.value = dimension.value};
  const bool is_unknown = dimension.param == "?" || dimension.param == "None" || dimension.param == "-1";
  return {.symbol = is_unknown ? "" : dimension.param};
}

int64_t saturated_sum(int64_t a, int64_t b) { return b > INT64_MAX - a ? INT64_MAX : a + b; }

/// Visits the graph, and each function that it reaches once.
class Surveyor {
 public:
  Surveyor(const ModelProto& model, ModelInfo& info) : functions_(model), info_(info) {
    visit(model.graph, functions_.model_opsets(), 0);
    info.unsupported_ops.assign(unsupported_.begin(), unsupported_.end());
  }

 private:
  static constexpr int64_t kInProgress = -1;

  // Each `visit` returns the number of nodes, with those of the functions that are called.

  int64_t visit(const GraphProto& graph, const Opsets& opsets, int64_t depth) {
    for (const TensorProto& tensor : graph.initializers) {
      info_.weight_count = saturated_sum(info_.weight_count, element_count(tensor.dims));
      info_.weight_bytes = saturated_sum(info_.weight_bytes, byte_count(tensor));
    }
    return visit(graph.nodes, opsets, depth);
  }

  int64_t visit(const std::vector<AttributeProto>& attributes, const Opsets& opsets, int64_t depth) {
    int64_t count = 0;
    for (const AttributeProto& attribute : attributes) {
      for (const GraphProto& graph : attribute.graphs) count += visit(graph, opsets, depth + 1);
    }
    return count;
  }

  int64_t visit(const std::vector<NodeProto>& nodes, const Opsets& opsets, int64_t depth) {
    int64_t count = 0;
    for (const NodeProto& node : nodes) {
      SORUS_CHECK_AS(ValueError, depth < kMostNesting, "{}: subgraphs and functions are nested more than {} deep",
                     describe(node), kMostNesting);
      ++info_.op_counts[operator_name(node)];
      count += 1 + visit(node.attributes, opsets, depth);
      if (const Functions::Entry* function = functions_.called_by(node, opsets)) {
        count += call(node, *function, depth);
      } else if (!is_constant_node(node)) {
        check_support(node, opsets.version(node.domain));
      }
      SORUS_CHECK_AS(ValueError, count <= kMostNodes,
                     "{}: with its functions written out, the model has more than {} nodes", describe(node),
                     kMostNodes);
    }
    return count;
  }

  int64_t call(const NodeProto& node, const Functions::Entry& function, int64_t depth) {
    const auto [entry, is_new] = counts_.emplace(&function, kInProgress);
    if (is_new) {
      entry->second = visit(function.proto.attribute_protos, function.opsets, depth) +
                      visit(function.proto.nodes, function.opsets, depth + 1);
    }
    SORUS_CHECK_AS(ValueError, entry->second != kInProgress, "{}: the function calls itself", describe(node));
    return entry->second;
  }

  void check_support(const NodeProto& node, int64_t opset) {
    if (find_operator(node.domain, node.op_type, opset)) return;
    const bool has_later_form = find_operator(node.domain, node.op_type, INT64_MAX) != nullptr;
    unsupported_.insert(operator_name(node) + (has_later_form ? format_message(" in opset {}", {opset}) : ""));
  }

  Functions functions_;
  ModelInfo& info_;
  std::map<const Functions::Entry*, int64_t> counts_;
  std::set<std::string> unsupported_;
};

}  // namespace

Opsets::Opsets(const std::vector<OperatorSetIdProto>& imports, const Opsets* outer) : outer_(outer) {
  // Of several versions of one domain, the highest counts.
  for (const auto& [domain, version] : imports) versions_[domain] = std::max(versions_[domain], version);
}

int64_t Opsets::version(std::string_view domain) const {
  const auto found = versions_.find(domain);
  return found != versions_.end() ? found->second : outer_ ? outer_->version(domain) : 0;
}

Functions::Functions(const ModelProto& model) : opsets_(model.opset_imports) {
  for (const FunctionProto& function : model.functions) {
    const Entry entry = {function, Opsets(function.opset_imports, &opsets_)};
    const bool is_new = entries_.try_emplace({function.domain, function.name, function.overload}, entry).second;
    SORUS_CHECK_AS(ValueError, is_new, "the function '{}' is defined twice", function.name);
  }
}

const Functions::Entry* Functions::called_by(const NodeProto& node, const Opsets& opsets) const {
  const auto found = entries_.find({node.domain, node.op_type, node.overload});
  if (found == entries_.end() || is_constant_node(node)) return nullptr;
  return node.domain.empty() && find_operator("", node.op_type, opsets.version("")) ? nullptr : &found->second;
}

ValueInfo describe(const ValueInfoProto& value) {
  ValueInfo info = {.name = value.name, .type = type_name(&value.type)};
  const TypeProto* type = &value.type;
  while (type->element) type = type->element.get();
  info.dtype = find_carrier(type->elem_type);
  if (type->shape) {
    std::vector<Size>& sizes = info.shape.emplace();
    for (const Dimension& dimension : *type->shape) sizes.push_back(size_of(dimension));
  }
  return info;
}

ModelInfo survey(const ModelProto& model) {
  ModelInfo info = {.ir_version = model.ir_version, .producer = model.producer_name};
  if (!model.producer_version.empty()) info.producer += " " + model.producer_version;
  for (const auto& [domain, version] : model.opset_imports)
    info.opsets[domain] = std::max(info.opsets[domain], version);
  info.metadata.insert(model.metadata_props.begin(), model.metadata_props.end());

  std::set<std::string_view> stored;
  for (const TensorProto& tensor : model.graph.initializers) stored.insert(tensor.name);
  for (const SparseTensorProto& tensor : model.graph.sparse_initializers) stored.insert(tensor.values.name);
  for (const bool has_default : {false, true}) {
    for (const ValueInfoProto& input : model.graph.inputs) {
      if (stored.contains(input.name) == has_default)
        info.inputs.emplace_back(describe(input)).has_default = has_default;
    }
  }
  for (const ValueInfoProto& output : model.graph.outputs) info.outputs.push_back(describe(output));
  const Surveyor surveyor(model, info);
  return info;
}

std::string to_string(const ValueInfo& value) {
  if (!value.shape) return value.type;
  std::string sizes;
  for (const Size& size : *value.shape) {
    if (!sizes.empty()) sizes += ", ";
    sizes += size.value ? std::to_string(*size.value) : size.symbol.empty() ? "?" : io::printable(size.symbol);
  }
  return std::string(value.type).insert(std::min(value.type.find('>'), value.type.size()), "[" + sizes + "]");
}

}  // namespace sorus::onnx
