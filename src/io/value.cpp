#include <utility>

#include "core/check.h"
#include "sorus/io.h"

namespace sorus::io {
namespace {

template <class T>
const T& expect(const Value& value, const char* wanted) {
  static constexpr const char* kKinds[] = {"None",    "a bool",   "an integer", "an integer outside int64",
                                           "a float", "a string", "a tensor",   "a list",
                                           "a tuple", "a dict",   "a dtype",    "a device"};
  static_assert(std::size(kKinds) == std::variant_size_v<Value::Variant>);
  const T* held = value.get_if<T>();
  SORUS_CHECK_AS(TypeError, held, "expected {}, but found {}", wanted, kKinds[value.variant().index()]);
  return *held;
}

}  // namespace

std::string to_string(const Key& key) {
  const auto* text = std::get_if<std::string>(&key);
  return text ? *text : std::to_string(std::get<int64_t>(key));
}

Value to_value(const Key& key) {
  return std::visit([](const auto& held) { return Value(held); }, key);
}

Dict::Dict() = default;
Dict::Dict(const Dict& other) = default;
Dict::Dict(Dict&& other) noexcept = default;
Dict::~Dict() = default;

Dict& Dict::operator=(Dict other) noexcept {
  items_.swap(other.items_);
  index_.swap(other.index_);
  return *this;
}

Dict::Dict(std::initializer_list<Item> items) {
  for (const Item& item : items) (*this)[item.key] = item.value;
}

const Value* Dict::find(const Key& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &items_[found->second].value;
}

const Value& Dict::at(const Key& key) const {
  const Value* value = find(key);
  SORUS_CHECK_AS(IndexError, value, "expected the key '{}', but it is missing", to_string(key));
  return *value;
}

Value& Dict::operator[](const Key& key) {
  const auto found = index_.find(key);
  if (found != index_.end()) return items_[found->second].value;
  items_.push_back({key, {}});
  index_.emplace(items_.back().key, items_.size() - 1);
  return items_.back().value;
}

bool Dict::erase(const Key& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return false;
  const size_t position = found->second;
  index_.erase(found);
  items_.erase(items_.begin() + static_cast<ptrdiff_t>(position));
  for (auto& [other, index] : index_) index -= index > position;
  return true;
}

const Item* Dict::begin() const { return items_.data(); }
const Item* Dict::end() const { return items_.data() + items_.size(); }

Value::Value() = default;
Value::Value(BigInteger value) : variant_(std::move(value)) {}
Value::Value(const char* value) : variant_(std::string(value)) {}
Value::Value(std::string value) : variant_(std::move(value)) {}
Value::Value(Tensor value) : variant_(value.defined() ? Variant(std::move(value)) : Variant()) {}
Value::Value(List value) : variant_(std::move(value)) {}
Value::Value(Tuple value) : variant_(std::move(value)) {}
Value::Value(Dict value) : variant_(std::move(value)) {}
Value::Value(DType value) : variant_(value) {}
Value::Value(Device value) : variant_(value) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  variant_ = std::move(other.variant_);
  return *this;
}

bool Value::as_bool() const { return expect<bool>(*this, "a bool"); }
int64_t Value::as_int() const { return expect<int64_t>(*this, "an integer"); }
const std::string& Value::as_string() const { return expect<std::string>(*this, "a string"); }
const Tensor& Value::as_tensor() const { return expect<Tensor>(*this, "a tensor"); }
const Dict& Value::as_dict() const { return expect<Dict>(*this, "a dict"); }

double Value::as_double() const {
  const auto* integer = get_if<int64_t>();
  return integer ? static_cast<double>(*integer) : expect<double>(*this, "a number");
}

const List& Value::as_list() const {
  const auto* tuple = get_if<Tuple>();
  return tuple ? tuple->items : expect<List>(*this, "a list");
}

}  // namespace sorus::io
