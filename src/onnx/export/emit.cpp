#include "onnx/export/emit.h"

#include <unordered_set>

#include "core/check.h"
#include "onnx/export/recording.h"
#include "onnx/tensor_data.h"

namespace sorus::onnx::exporting {
namespace {

/// The nodes of `block` and of its subgraphs that its outputs need, from the last to the first.
void find_needed(const Block& block, std::unordered_set<Wire>& wires, std::vector<const Node*>& nodes) {
  wires.insert(block.outputs.begin(), block.outputs.end());
  for (size_t index = block.nodes.size(); index-- > 0;) {
    const Node& node = *block.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](const Output& output) { return wires.contains(&output); })) continue;
    nodes.push_back(&node);
    wires.insert(node.inputs.begin(), node.inputs.end());
    for (const auto& [name, subgraph] : node.subgraphs) find_needed(*subgraph, wires, nodes);
  }
}

std::vector<const Node*> needed_nodes(const Block& main) {
  std::unordered_set<Wire> wires;
  std::vector<const Node*> nodes;
  find_needed(main, wires, nodes);
  std::ranges::reverse(nodes);
  return nodes;
}

class Emitter {
 public:
  GraphProto run(const Block& main, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs) {
    std::vector<const Node*> nodes = needed_nodes(main);
    needed_.insert(nodes.begin(), nodes.end());
    main_ = &main;
    for (size_t index = 0; index < inputs.size(); ++index) names_[main.inputs[index]] = reserve(inputs[index].name);
    for (const ValueInfoProto& output : outputs) reserve(output.name);
    std::erase_if(nodes, [](const Node* node) { return node->kind != Node::Kind::Weight; });
    std::vector<TensorProto> initializers = initializers_of(nodes);
    GraphProto graph = graph_of(main, "main", std::move(inputs), std::move(outputs));
    graph.initializers = std::move(initializers);
    return graph;
  }

 private:
  /// Only weights are initializers, since those are what fine-tuning changes. The variants of a model share them.
  std::vector<TensorProto> initializers_of(const std::vector<const Node*>& weights) {
    std::unordered_map<const Storage*, std::vector<const Node*>> by_storage;
    std::vector<std::pair<const Node*, const Node*>> with_first;
    for (const Node* node : weights) {
      const TensorImpl& values = impl(node->values);
      std::vector<const Node*>& known = by_storage[values.storage.get()];
      known.push_back(node);
      const Node* const first = *std::ranges::find_if(known, [&](const Node* other) {
        return impl(other->values).offset == values.offset && impl(other->values).layout == values.layout;
      });
      with_first.emplace_back(node, first);
      if (first == node && !node->text.empty()) names_[node->outputs.data()] = reserve(node->text);
    }
    std::vector<TensorProto> initializers;
    for (const auto& [node, first] : with_first) {
      const std::string name = name_of(first->outputs.data(), "weight");
      names_[node->outputs.data()] = name;
      if (first == node) initializers.push_back(encode(name, node->values));
    }
    return initializers;
  }

  const std::string& reserve(const std::string& name) {
    SORUS_CHECK_AS(ValueError, !name.empty(), "{}: the name of an input or an output is empty", kOp);
    SORUS_CHECK_AS(ValueError, taken_.insert(name).second,
                   "{}: '{}' is the name of more than one input, output or weight", kOp, name);
    return name;
  }

  std::string new_name(const std::string& stem) {
    while (true) {
      std::string name = stem + '_' + std::to_string(counts_[stem]++);
      if (taken_.insert(name).second) return name;
    }
  }

  const std::string& name_of(Wire value, const std::string& stem) {
    std::string& name = names_[value];
    if (name.empty()) name = new_name(stem);
    return name;
  }

  /// The inputs of a branch are those of the model.
  GraphProto subgraph_of(const Block& block, const char* name, bool is_branch) {
    std::vector<ValueInfoProto> inputs, outputs;
    for (size_t index = 0; index < block.inputs.size(); ++index) {
      const Wire input = block.inputs[index];
      if (is_branch) {
        names_[input] = names_.at(main_->inputs[index]);
      } else {
        inputs.push_back(value_info(name_of(input, "argument"), input));
      }
    }
    for (const Wire output : block.outputs) {
      outputs.push_back(value_info(new_name("result"), output));
      // A variant may hold others, whose shapes differ.
      if (is_branch && !block.inputs.empty()) outputs.back().type.shape.reset();
    }
    return graph_of(block, new_name(name), std::move(inputs), std::move(outputs));
  }

  NodeProto proto_of(const Node& node) {
    NodeProto proto = {.op_type = node.text, .attributes = {node.attributes.begin(), node.attributes.end()}};
    for (const Wire input : node.inputs) proto.inputs.push_back(input ? names_.at(input) : "");
    while (!proto.inputs.empty() && proto.inputs.back().empty()) proto.inputs.pop_back();
    for (const Output& output : node.outputs)
      proto.outputs.push_back(name_of(&output, node.label.empty() ? node.text : node.label));
    proto.name = proto.outputs.front();
    for (const auto& [name, block] : node.subgraphs) {
      proto.attributes.push_back({.name = name,
                                  .type = AttributeProto::Type::Graph,
                                  .graphs = {subgraph_of(*block, name, node.text == "If")}});
    }
    return proto;
  }

  GraphProto graph_of(const Block& block, std::string name, std::vector<ValueInfoProto> inputs,
                      std::vector<ValueInfoProto> outputs) {
    GraphProto graph = {.name = std::move(name), .inputs = std::move(inputs), .outputs = std::move(outputs)};
    for (size_t index = 0; index < block.outputs.size(); ++index) {
      const Node& node = *block.outputs[index]->node;
      if (node.kind == Node::Kind::Op && node.block == &block)
        names_.emplace(block.outputs[index], graph.outputs[index].name);
    }
    for (const Node* node : block.nodes) {
      if (needed_.contains(node)) add(*node, graph);
    }
    for (size_t index = 0; index < block.outputs.size(); ++index) {
      const std::string& from = names_.at(block.outputs[index]);
      const std::string& to = graph.outputs[index].name;
      if (from != to) graph.nodes.push_back({.op_type = "Identity", .inputs = {from}, .outputs = {to}, .name = to});
    }
    return graph;
  }

  void add(const Node& node, GraphProto& graph) {
    if (node.kind == Node::Kind::Op) graph.nodes.push_back(proto_of(node));
    if (node.kind != Node::Kind::Constant) return;
    const std::string& name = name_of(node.outputs.data(), "Constant");
    AttributeProto value = {
        .name = "value", .type = AttributeProto::Type::Tensor, .tensors = {encode("", node.values)}};
    graph.nodes.push_back({.op_type = "Constant", .outputs = {name}, .attributes = {std::move(value)}, .name = name});
  }

  const Block* main_ = nullptr;
  std::unordered_set<const Node*> needed_;
  std::unordered_map<Wire, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> counts_;
};

}  // namespace

void check_complete(const Block& main) {
  for (const Node* node : needed_nodes(main)) {
    SORUS_CHECK_AS(NotImplementedError, node->kind != Node::Kind::Missing, "{}: cannot export {}{}: {}", kOp,
                   node->origin.op ? node->origin.op : "an op", describe({nullptr, node->origin.line}), node->text);
  }
}

GraphProto emit(const Block& main, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs) {
  return Emitter().run(main, std::move(inputs), std::move(outputs));
}

ValueInfoProto value_info(std::string name, Wire value) {
  std::vector<Dimension> shape;
  for (const Int& size : value->sizes) shape.push_back(size.is_fixed() ? Dimension{size[0]} : Dimension{});
  return {std::move(name), {TypeProto::Kind::Tensor, element_type(value->dtype), std::move(shape)}};
}

}  // namespace sorus::onnx::exporting
