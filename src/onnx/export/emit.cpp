#include "onnx/export/emit.h"

#include <unordered_set>

#include "core/check.h"
#include "onnx/export/recording.h"
#include "onnx/tensor_data.h"

namespace sorus::onnx::exporting {
namespace {

class Emitter {
 public:
  GraphProto run(const Block& main, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs) {
    mark_needed(main);
    for (size_t index = 0; index < inputs.size(); ++index) names_[main.inputs[index]] = reserve(inputs[index].name);
    for (const ValueInfoProto& output : outputs) reserve(output.name);
    for (const Node* node : main.nodes) {
      if (node->kind != Node::Kind::Weight || node->text.empty() || !needed_.contains(node->outputs.data())) continue;
      names_[node->outputs.data()] = reserve(node->text);
    }
    return graph_of(main, "main", std::move(inputs), std::move(outputs));
  }

 private:
  bool is_needed(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](const Output& output) { return needed_.contains(&output); });
  }

  void mark_needed(const Block& block) {
    needed_.insert(block.outputs.begin(), block.outputs.end());
    for (size_t index = block.nodes.size(); index-- > 0;) {
      const Node& node = *block.nodes[index];
      if (!is_needed(node)) continue;
      needed_.insert(node.inputs.begin(), node.inputs.end());
      for (const auto& [name, subgraph] : node.subgraphs) mark_needed(*subgraph);
    }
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

  GraphProto subgraph_of(const Block& block, const char* name) {
    std::vector<ValueInfoProto> inputs, outputs;
    for (const Wire input : block.inputs) inputs.push_back(value_info(name_of(input, "argument"), input));
    for (const Wire output : block.outputs) outputs.push_back(value_info(new_name("result"), output));
    return graph_of(block, new_name(name), std::move(inputs), std::move(outputs));
  }

  NodeProto proto_of(const Node& node) {
    NodeProto proto = {.op_type = node.text, .attributes = {node.attributes.begin(), node.attributes.end()}};
    for (const Wire input : node.inputs) proto.inputs.push_back(input ? names_.at(input) : "");
    while (!proto.inputs.empty() && proto.inputs.back().empty()) proto.inputs.pop_back();
    for (const Output& output : node.outputs) proto.outputs.push_back(name_of(&output, node.text));
    proto.name = proto.outputs.front();
    for (const auto& [name, block] : node.subgraphs) {
      proto.attributes.push_back(
          {.name = name, .type = AttributeProto::Type::Graph, .graphs = {subgraph_of(*block, name)}});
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
      if (is_needed(*node)) add(*node, graph);
    }
    for (size_t index = 0; index < block.outputs.size(); ++index) {
      const std::string& from = names_.at(block.outputs[index]);
      const std::string& to = graph.outputs[index].name;
      if (from != to) graph.nodes.push_back({.op_type = "Identity", .inputs = {from}, .outputs = {to}, .name = to});
    }
    return graph;
  }

  /// Only weights are initializers, since those are what fine-tuning changes.
  void add(const Node& node, GraphProto& graph) {
    switch (node.kind) {
      case Node::Kind::Op: graph.nodes.push_back(proto_of(node)); break;
      case Node::Kind::Input: break;
      case Node::Kind::Weight:
        graph.initializers.push_back(encode(name_of(node.outputs.data(), "weight"), node.values));
        break;
      case Node::Kind::Constant: {
        const std::string& name = name_of(node.outputs.data(), "Constant");
        AttributeProto value = {
            .name = "value", .type = AttributeProto::Type::Tensor, .tensors = {encode("", node.values)}};
        graph.nodes.push_back(
            {.op_type = "Constant", .outputs = {name}, .attributes = {std::move(value)}, .name = name});
        break;
      }
      case Node::Kind::Missing:
        fail<NotImplementedError>("{}: cannot export {}{}: {}", {kOp, node.origin.op ? node.origin.op : "an op",
                                                                 describe({nullptr, node.origin.line}), node.text});
    }
  }

  std::unordered_set<Wire> needed_;
  std::unordered_map<Wire, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> counts_;
};

}  // namespace

GraphProto emit(const Block& main, std::vector<ValueInfoProto> inputs, std::vector<ValueInfoProto> outputs) {
  return Emitter().run(main, std::move(inputs), std::move(outputs));
}

ValueInfoProto value_info(std::string name, Wire value) {
  std::vector<Dimension> shape;
  for (const Int& size : value->sizes) shape.push_back(size.is_fixed() ? Dimension{size[0]} : Dimension{});
  return {std::move(name), {TypeProto::Kind::Tensor, element_type(value->dtype), std::move(shape)}};
}

}  // namespace sorus::onnx::exporting
