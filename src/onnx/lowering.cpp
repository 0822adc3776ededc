#include "onnx/lowering.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/check.h"
#include "onnx/limits.h"
#include "onnx/messages.h"
#include "onnx/survey.h"

namespace sorus::onnx {
namespace {

struct Scope;

/// An attribute's value, and where the names in it are looked up if it is a graph.
struct Binding {
  const AttributeProto* attribute;
  const Scope* scope;
};
using Bindings = std::map<std::string_view, Binding>;

/// A graph, or one call of a function.
struct Scope {
  const Scope* outer;
  const Opsets& opsets;
  /// The attributes of the function that this is in, if any.
  const Bindings* arguments;
  std::unordered_map<std::string_view, Slot> slots = {};

  void define(std::string_view name, Slot slot) {
    SORUS_CHECK_AS(ValueError, !name.empty(), "a value has no name");
    SORUS_CHECK_AS(ValueError, slots.emplace(name, slot).second, "the value '{}' is defined twice", name);
  }

  Slot find(std::string_view name) const {
    if (const auto found = slots.find(name); found != slots.end()) return found->second;
    SORUS_CHECK_AS(ValueError, outer, "nothing defines the value '{}'", name);
    return outer->find(name);
  }

  std::vector<Slot> find_all(const std::vector<std::string>& names) const {
    std::vector<Slot> found;
    found.reserve(names.size());
    for (const std::string& name : names) found.push_back(name.empty() ? kNoSlot : find(name));
    return found;
  }
};

bool has_word(std::string_view words, std::string_view word) {
  for (size_t begin = 0; begin < words.size();) {
    const size_t end = std::min(words.find(' ', begin), words.size());
    if (words.substr(begin, end - begin) == word) return true;
    begin = end + 1;
  }
  return false;
}

/// A reference to an attribute that the call left out is left out too.
Bindings attributes_of(const NodeProto& node, const Scope& scope) {
  Bindings bindings;
  for (const AttributeProto& attribute : node.attributes) {
    Binding binding = {&attribute, &scope};
    if (!attribute.ref_attr_name.empty()) {
      SORUS_CHECK_AS(ValueError, scope.arguments, "the attribute '{}' refers to that of a function, outside of any",
                     attribute.name);
      const auto found = scope.arguments->find(attribute.ref_attr_name);
      if (found == scope.arguments->end()) continue;
      binding = found->second;
    }
    SORUS_CHECK_AS(ValueError, bindings.emplace(attribute.name, binding).second, "it has the attribute '{}' twice",
                   attribute.name);
  }
  return bindings;
}

void check_default(const ValueInfoProto& input, const TensorProto& tensor) {
  const ValueInfo declared = describe(input);
  const auto agrees = [](const Size& size, int64_t actual) { return size.value.value_or(actual) == actual; };
  const bool fits = (input.type.elem_type == tensor.data_type || input.type.kind == TypeProto::Kind::Unknown) &&
                    (!declared.shape || std::ranges::equal(*declared.shape, tensor.dims, agrees));
  SORUS_CHECK_AS(ValueError, fits, "the input '{}' is {}, but its initializer is {}{}", input.name, declared,
                 name(tensor.data_type), IntList(tensor.dims));
}

void check_signature(const Step& step) {
  const auto [least, most] = step.op->arity;
  const size_t count = step.inputs.size();
  SORUS_CHECK_AS(ValueError, count >= least, "it has {} inputs, but needs {}", count, least);
  SORUS_CHECK_AS(ValueError, count <= most, "it has {} inputs, but takes only {}", count, most);
  for (size_t index = 0; index < least; ++index) {
    SORUS_CHECK_AS(ValueError, step.inputs[index] != kNoSlot, "its input {} cannot be left out", index);
  }
  for (const AttributeProto& attribute : step.info.node().attributes) {
    SORUS_CHECK_AS(NotImplementedError, has_word(step.op->attributes, attribute.name),
                   "the attribute '{}' is not supported", attribute.name);
  }
  if (step.op->traits.check) step.op->traits.check(step.info);
}

class Lowering {
 public:
  explicit Lowering(const ModelProto& model) : functions_(model) {
    const Scope outside = {nullptr, functions_.model_opsets(), nullptr};
    result.main = lower_graph(model.graph, outside, 0);
  }

  Lowered result;

 private:
  Slot new_slot() { return result.num_slots++; }

  /// What a function stores is read once, however often it is called.
  template <class Proto>
  Slot stored_slot(std::map<const Proto*, Slot>& slots, const Proto& proto) {
    const auto [entry, is_new] = slots.emplace(&proto, kNoSlot);
    if (is_new) entry->second = new_slot();
    return entry->second;
  }

  /// `survey` has counted the nodes, but not their sizes, nor how often a graph that is an argument is used.
  void spend(size_t parts) {
    spent_ += static_cast<int64_t>(parts);
    SORUS_CHECK_AS(ValueError, spent_ <= 4 * kMostParts, "with its functions written out, the model is too large");
  }

  Body lower_graph(const GraphProto& graph, const Scope& outer, int64_t depth) {
    spend(graph.inputs.size() + graph.outputs.size() + graph.initializers.size() + graph.sparse_initializers.size());
    Scope scope = {&outer, outer.opsets, outer.arguments};
    std::unordered_map<std::string_view, const TensorProto*> defaults;
    for (const TensorProto& tensor : graph.initializers) {
      scope.define(tensor.name, stored_slot(result.initializers, tensor));
      defaults[tensor.name] = &tensor;
    }
    for (const SparseTensorProto& tensor : graph.sparse_initializers) {
      scope.define(tensor.values.name, stored_slot(result.sparse_initializers, tensor));
      defaults[tensor.values.name] = nullptr;
    }

    Body body;
    for (const ValueInfoProto& input : graph.inputs) {
      if (const auto stored = defaults.extract(input.name); stored.empty()) {
        scope.define(input.name, new_slot());
      } else {
        if (stored.mapped()) check_default(input, *stored.mapped());
        // Old files list every initializer as an input, but a subgraph is never given one.
        if (depth > 0) continue;
      }
      body.inputs.push_back(scope.find(input.name));
    }
    define_outputs(graph.nodes, scope, {});
    lower_nodes(graph.nodes, scope, depth, body);
    for (const ValueInfoProto& output : graph.outputs) body.outputs.push_back(scope.find(output.name));
    sort_steps(body);
    return body;
  }

  /// Before any node is lowered, since they may come in any order. `given` has the slots that some must have.
  void define_outputs(const std::vector<NodeProto>& nodes, Scope& scope,
                      const std::unordered_map<std::string_view, Slot>& given) {
    for (const NodeProto& node : nodes) {
      try {
        spend(16 + node.inputs.size() + node.outputs.size() + node.attributes.size());
        if (is_constant_node(node)) {
          const Bindings values = attributes_of(node, scope);
          SORUS_CHECK_AS(ValueError, values.size() == 1 && node.outputs.size() == 1 && node.inputs.empty(),
                         "it must have one attribute, one output and no inputs");
          scope.define(node.outputs[0], stored_slot(result.constants, *values.begin()->second.attribute));
          continue;
        }
        for (const std::string& name : node.outputs) {
          if (const auto found = given.find(name); !name.empty()) {
            scope.define(name, found == given.end() ? new_slot() : found->second);
          }
        }
      } catch (...) {
        rethrow_in(describe(node));
      }
    }
  }

  void lower_nodes(const std::vector<NodeProto>& nodes, const Scope& scope, int64_t depth, Body& body) {
    for (const NodeProto& node : nodes) {
      if (is_constant_node(node)) continue;
      try {
        SORUS_CHECK_AS(ValueError, depth < kMostNesting, "subgraphs and functions are nested more than {} deep",
                       kMostNesting);
        if (const Functions::Entry* function = functions_.called_by(node, scope.opsets)) {
          write_out(node, *function, scope, depth, body);
        } else {
          body.steps.push_back(lower_node(node, scope, depth));
        }
      } catch (...) {
        rethrow_in(describe(node));
      }
    }
  }

  const NodeProto& resolved(const NodeProto& node, const Bindings& attributes) {
    const auto is_plain = [](const AttributeProto& attribute) { return attribute.ref_attr_name.empty(); };
    if (std::ranges::all_of(node.attributes, is_plain)) return node;
    NodeProto& copy = result.resolved_nodes.emplace_back(NodeProto{.op_type = node.op_type,
                                                                   .inputs = node.inputs,
                                                                   .outputs = node.outputs,
                                                                   .name = node.name,
                                                                   .domain = node.domain});
    size_t bytes = node.name.size();
    for (const std::string& name : node.inputs) bytes += name.size();
    for (const std::string& name : node.outputs) bytes += name.size();
    for (const auto& [name, binding] : attributes) {
      const AttributeProto& value = *binding.attribute;
      AttributeProto& attribute = copy.attributes.emplace_back(AttributeProto{.name = std::string(name),
                                                                              .type = value.type,
                                                                              .floats = value.floats,
                                                                              .ints = value.ints,
                                                                              .strings = value.strings,
                                                                              .tensors = value.tensors,
                                                                              .type_protos = value.type_protos});
      // The graph's nodes become a body.
      for (const GraphProto& graph : value.graphs) {
        attribute.graphs.push_back({.inputs = graph.inputs, .outputs = graph.outputs});
      }
      bytes += 8 * (value.floats.size() + value.ints.size()) + 256 * (value.tensors.size() + value.type_protos.size());
      for (const std::string& text : value.strings) bytes += sizeof(std::string) + text.size();
    }
    spend(bytes / 16);
    return copy;
  }

  Step lower_node(const NodeProto& node, const Scope& scope, int64_t depth) {
    const Bindings attributes = attributes_of(node, scope);
    const int64_t opset = scope.opsets.version(node.domain);
    SORUS_CHECK_AS(NotImplementedError, !node.domain.empty() || opset <= kNewestOpset,
                   "opset {} is not supported; the newest is {}", opset, kNewestOpset);
    Step step = {.info = NodeInfo(resolved(node, attributes), opset),
                 .op = find_operator(node.domain, node.op_type, opset),
                 .inputs = scope.find_all(node.inputs),
                 .outputs = scope.find_all(node.outputs)};
    SORUS_CHECK_AS(NotImplementedError, step.op, "the operator is not supported");
    check_signature(step);
    for (const auto& [name, binding] : attributes) {
      if (binding.attribute->type != AttributeProto::Type::Graph) continue;
      step.bodies.emplace_back(lower_graph(binding.attribute->graphs[0], *binding.scope, depth + 1)).name = name;
    }
    find_captures(step);
    return step;
  }

  void write_out(const NodeProto& call, const Functions::Entry& entry, const Scope& caller, int64_t depth, Body& body) {
    const FunctionProto& function = entry.proto;
    SORUS_CHECK_AS(ValueError,
                   call.inputs.size() <= function.inputs.size() && call.outputs.size() <= function.outputs.size(),
                   "it has {} inputs and {} outputs, but the function has {} and {}", call.inputs.size(),
                   call.outputs.size(), function.inputs.size(), function.outputs.size());
    spend(function.inputs.size() + function.attributes.size() + function.attribute_protos.size());
    Bindings arguments = attributes_of(call, caller);
    Scope scope = {nullptr, entry.opsets, &arguments};
    std::set<std::string_view> declared(function.attributes.begin(), function.attributes.end());
    for (const AttributeProto& fallback : function.attribute_protos) {
      SORUS_CHECK_AS(ValueError, fallback.ref_attr_name.empty(), "the default of '{}' has no value", fallback.name);
      declared.insert(fallback.name);
      arguments.emplace(fallback.name, Binding{&fallback, &scope});
    }
    for (const auto& [name, binding] : arguments) {
      SORUS_CHECK_AS(ValueError, declared.contains(name), "the function has no attribute '{}'", name);
    }

    std::vector<Slot> inputs = caller.find_all(call.inputs);
    inputs.resize(function.inputs.size(), kNoSlot);
    for (size_t index = 0; index < inputs.size(); ++index) scope.define(function.inputs[index], inputs[index]);
    const std::vector<Slot> outputs = caller.find_all(call.outputs);
    std::unordered_map<std::string_view, Slot> given;
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index] != kNoSlot) given.emplace(function.outputs[index], outputs[index]);
    }
    define_outputs(function.nodes, scope, given);
    lower_nodes(function.nodes, scope, depth + 1, body);

    // An output that is an input, a constant or an earlier output has a slot already.
    const std::set<Slot> input_slots(inputs.begin(), inputs.end());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Slot slot = scope.find(function.outputs[index]);
      if (outputs[index] == kNoSlot || (outputs[index] == slot && !input_slots.contains(slot))) continue;
      spend(16);
      const NodeProto& node = result.resolved_nodes.emplace_back(
          NodeProto{.op_type = "Identity", .inputs = {"input"}, .outputs = {call.outputs[index]}, .name = call.name});
      body.steps.push_back(
          {NodeInfo(node, kNewestOpset), find_operator("", "Identity", kNewestOpset), {slot}, {outputs[index]}});
    }
  }

  Functions functions_;
  int64_t spent_ = 0;
};

}  // namespace

Lowered lower(const ModelProto& model) { return std::move(Lowering(model).result); }

}  // namespace sorus::onnx
