#include "onnx/export/builder.h"

#include "core/element.h"
#include "dispatch/dispatch.h"
#include "sorus/ops/copy.h"

namespace sorus::onnx::exporting {
namespace {

/// Constants up to this size are compared by value.
constexpr int64_t kSmallConstant = 64;

template <class T>
void append(std::string& key, const std::vector<T>& values) {
  key += std::to_string(values.size()) + ':';
  for (const T& value : values) key.append(reinterpret_cast<const char*>(&value), sizeof(T));  // NOLINT: its bytes
}

/// Equal for nodes with equal results; empty for a node that is like no other.
std::string key_of(const Node& node) {
  std::string key = node.text + ':';
  if (node.kind == Node::Kind::Constant && node.values.numel() <= kSmallConstant) {
    const Tensor values = contiguous(node.values);
    key += std::string(name(values.dtype())) + to_string(values.sizes());
    if (values.numel() == 0) return key;
    return key.append(static_cast<const char*>(host_read("onnx.export", values)),
                      values.numel() * element_size(values.dtype()));
  }
  if (node.kind != Node::Kind::Op || !node.subgraphs.empty() || node.text.starts_with("Random")) return {};
  key += std::to_string(node.outputs.size());
  append(key, node.inputs);
  for (const Attribute& attribute : node.attributes) {
    key += attribute.name;
    append(key, attribute.ints);
    append(key, attribute.floats);
    for (const std::string& text : attribute.strings) key += text + ',';
  }
  return key;
}

Output form_of(const Tensor& tensor) { return {tensor.dtype(), Ints(tensor.sizes().begin(), tensor.sizes().end())}; }

/// Whether `to` holds every value of `from`.
bool is_lossless(DType from, DType to) {
  if (from == DType::Bool) return true;
  return is_floating_point(from) == is_floating_point(to) && promote_types(from, to) == to;
}

}  // namespace

Attribute::Attribute(std::string key, double value)
    : AttributeProto{.name = std::move(key), .type = Type::Float, .floats = {static_cast<float>(value)}} {}
Attribute::Attribute(std::string key, std::string value)
    : AttributeProto{.name = std::move(key), .type = Type::String, .strings = {std::move(value)}} {}
Attribute::Attribute(std::string key, std::vector<int64_t> values)
    : AttributeProto{.name = std::move(key), .type = Type::Ints, .ints = std::move(values)} {}
Attribute::Attribute(std::string key, std::vector<std::string> values)
    : AttributeProto{.name = std::move(key), .type = Type::Strings, .strings = std::move(values)} {}

Builder::Builder(int64_t opset) : opset_(opset) { open_block(); }

const Node& Builder::add(Node node) {
  const std::string key = key_of(node);
  if (const auto found = shared_.find(key); found != shared_.end() && found->second->block->is_open) {
    return *found->second;
  }
  Block* const block = node.values.defined() ? open_.front() : open_.back();
  Node& added = nodes_.emplace_back(std::move(node));
  added.block = block;
  added.origin = origin_;
  for (Output& output : added.outputs) output.node = &added;
  block->nodes.push_back(&added);
  if (!key.empty()) shared_[key] = &added;
  return added;
}

Wire Builder::op(std::string type, Wires inputs, Output output, std::vector<Attribute> attributes) {
  return add({Node::Kind::Op, std::move(type), std::move(inputs), {std::move(output)}, std::move(attributes)})
      .outputs.data();
}

Wire Builder::like(std::string type, Wires inputs, std::vector<Attribute> attributes) {
  const Wire first = inputs.front();
  return op(std::move(type), std::move(inputs), *first, std::move(attributes));
}

Wire Builder::map(std::string type, Wires inputs, std::optional<DType> dtype, std::vector<Attribute> attributes) {
  Output output = {dtype.value_or(inputs.back()->dtype), {}};
  for (const Wire input : inputs) output.sizes = broadcast(output.sizes, input->sizes);
  return op(std::move(type), std::move(inputs), std::move(output), std::move(attributes));
}

Wire Builder::missing(std::string reason, Output output) {
  return add({.kind = Node::Kind::Missing, .text = std::move(reason), .outputs = {std::move(output)}}).outputs.data();
}

Wire Builder::input(Output output) {
  const Wire wire = add({.kind = Node::Kind::Input, .outputs = {std::move(output)}}).outputs.data();
  open_.back()->inputs.push_back(wire);
  offer_sizes(wire);
  return wire;
}

Wire Builder::constant(const Tensor& values) {
  return add({.kind = Node::Kind::Constant, .outputs = {form_of(values)}, .values = values}).outputs.data();
}

Wire Builder::weight(const Tensor& values, std::string name) {
  return add({.kind = Node::Kind::Weight, .text = std::move(name), .outputs = {form_of(values)}, .values = values})
      .outputs.data();
}

Wire Builder::scalar(Scalar value, DType dtype) {
  const HostTensor host = allocate_on_host(dtype, {});
  store_element(host.data, dtype, value);
  return constant(host.tensor);
}

Wire Builder::cast(Wire x, DType dtype) {
  if (x->dtype == dtype) return x;
  if (x->node->kind == Node::Kind::Constant && x->node->values.numel() <= kSmallConstant) {
    return constant(to(x->node->values.detach(), dtype));
  }
  if (const Node* earlier = producer(x, "Cast"); earlier && is_lossless(earlier->inputs[0]->dtype, x->dtype)) {
    return cast(earlier->inputs[0], dtype);
  }
  return op("Cast", {x}, {dtype, x->sizes}, {{"to", static_cast<int64_t>(element_type(dtype))}});
}

void Builder::open_block() { open_.push_back(&blocks_.emplace_back()); }

const Block* Builder::close_block(Wires outputs) {
  Block* const block = open_.back();
  open_.pop_back();
  block->outputs = std::move(outputs);
  block->is_open = false;
  return block;
}

const Node* producer(Wire x, std::string_view type) {
  return x->node->kind == Node::Kind::Op && x->node->text == type ? x->node : nullptr;
}

std::optional<Scalar> constant_value(Wire x) {
  if (x->node->kind != Node::Kind::Constant || x->node->values.numel() != 1) return {};
  return x->node->values.item();
}

Ints broadcast(const Ints& a, const Ints& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Ints sizes = a;
  for (size_t dim = 0; dim < b.size(); ++dim) {
    if (b[dim] != 1) sizes[a.size() - b.size() + dim] = b[dim];
  }
  return sizes;
}

}  // namespace sorus::onnx::exporting
