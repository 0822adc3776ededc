#include "onnx/operator.h"

#include <map>

#include "core/check.h"
#include "onnx/tensor_data.h"

namespace sorus::onnx {
namespace {

using Type = AttributeProto::Type;

/// Filled while the library loads, and only read afterwards.
std::multimap<std::string_view, Operator>& operators() {
  static auto* const table = new std::multimap<std::string_view, Operator>;
  return *table;
}

/// Null if the attribute is missing and may be. The reader has checked that it has a value of its type.
const AttributeProto* find_typed(const NodeInfo& node, std::string_view name, Type type, const char* kind,
                                 bool may_be_missing) {
  const AttributeProto* attribute = node.find_attribute(name);
  SORUS_CHECK_AS(ValueError, attribute || may_be_missing, "the attribute '{}' is missing", name);
  SORUS_CHECK_AS(ValueError, !attribute || attribute->type == type, "the attribute '{}' must be {}", name, kind);
  return attribute;
}

const AttributeProto& list_attribute(const NodeInfo& node, std::string_view name, Type type, const char* kind) {
  static const auto* const empty = new AttributeProto;
  const AttributeProto* attribute = find_typed(node, name, type, kind, true);
  return attribute ? *attribute : *empty;
}

}  // namespace

const AttributeProto* NodeInfo::find_attribute(std::string_view name) const {
  for (const AttributeProto& attribute : node_->attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

int64_t NodeInfo::int_attribute(std::string_view name, std::optional<int64_t> fallback) const {
  const AttributeProto* attribute = find_typed(*this, name, Type::Int, "an integer", fallback.has_value());
  return attribute ? attribute->ints[0] : fallback.value_or(0);
}

double NodeInfo::float_attribute(std::string_view name, std::optional<double> fallback) const {
  const AttributeProto* attribute = find_typed(*this, name, Type::Float, "a float", fallback.has_value());
  return attribute ? attribute->floats[0] : fallback.value_or(0);
}

std::string_view NodeInfo::string_attribute(std::string_view name, std::optional<std::string_view> fallback) const {
  const AttributeProto* attribute = find_typed(*this, name, Type::String, "a string", fallback.has_value());
  return attribute ? std::string_view(attribute->strings[0]) : fallback.value_or("");
}

Value NodeInfo::tensor_attribute(std::string_view name) const {
  const TensorProto& proto = find_typed(*this, name, Type::Tensor, "a tensor", false)->tensors[0];
  return {decode(proto), proto.data_type};
}

const std::vector<int64_t>& NodeInfo::ints_attribute(std::string_view name) const {
  return list_attribute(*this, name, Type::Ints, "a list of integers").ints;
}

const std::vector<float>& NodeInfo::floats_attribute(std::string_view name) const {
  return list_attribute(*this, name, Type::Floats, "a list of floats").floats;
}

const std::vector<std::string>& NodeInfo::strings_attribute(std::string_view name) const {
  return list_attribute(*this, name, Type::Strings, "a list of strings").strings;
}

const Value& Context::input(size_t index) const {
  static const auto* const nothing = new Value;
  return index < inputs_.size() ? inputs_[index] : *nothing;
}

const Tensor& Context::tensor(size_t index) const {
  SORUS_CHECK_AS(TypeError, input(index).is_tensor(), "input {} must be a tensor", index);
  return inputs_[index].tensor();
}

std::vector<Tensor> Context::tensors() const {
  std::vector<Tensor> all;
  all.reserve(inputs_.size());
  for (size_t index = 0; index < inputs_.size(); ++index) all.push_back(tensor(index));
  return all;
}

Registration::Registration(std::initializer_list<Operator> rows) {
  for (const Operator& row : rows) operators().emplace(row.name, row);
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> rows;
  for (const auto& [name, row] : operators()) rows.push_back(&row);
  return rows;
}

const Operator* find_operator(std::string_view domain, std::string_view name, int64_t opset) {
  const Operator* found = nullptr;
  for (auto [row, end] = operators().equal_range(name); row != end; ++row) {
    const Operator& candidate = row->second;
    const bool fits = candidate.traits.domain == domain && candidate.since <= opset;
    if (fits && (!found || candidate.since > found->since)) found = &candidate;
  }
  return found;
}

}  // namespace sorus::onnx
