#include "io/json.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "core/check.h"

namespace sorus::io {
namespace {

using MemberVisitor = FunctionRef<void(const std::string& key, const Value& value)>;

/// Builds values from the parser's events. The parser does not recurse, so the depth is checked before it can hurt.
class Builder {
 public:
  explicit Builder(JsonLimits limits, std::optional<MemberVisitor> visit_member = {})
      : limits_(limits), visit_member_(visit_member) {}

  Value parse(std::string_view text) {
    SORUS_CHECK(text.find('\0') == std::string_view::npos, "the JSON has a zero byte");  // the parser would stop there
    nlohmann::json::sax_parse(text.data(), text.data() + text.size(), this);
    return std::move(result_);
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*size*/) { return open(true); }
  bool start_array(size_t /*size*/) { return open(false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& key) {
    SORUS_CHECK(!open_.back().members.contains(key), "the key '{}' appears twice", key);
    open_.back().key = std::move(key);
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail("the JSON is invalid at byte {}", {position});
  }

 private:
  struct Container {
    bool is_object;
    List items = {};
    Dict members = {};
    std::string key = {};
  };

  bool open(bool is_object) {
    SORUS_CHECK(std::ssize(open_) < limits_.depth, "the JSON is nested more than {} deep", limits_.depth);
    open_.push_back({is_object});
    return true;
  }

  bool close() {
    Container& last = open_.back();
    Value value = last.is_object ? Value(std::move(last.members)) : Value(std::move(last.items));
    open_.pop_back();
    return add(std::move(value));
  }

  bool add(Value value) {
    SORUS_CHECK(++count_ <= limits_.values, "the JSON has more than {} values", limits_.values);
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (!open_.back().is_object) {
      open_.back().items.push_back(std::move(value));
    } else if (visit_member_ && open_.size() == 1) {
      (*visit_member_)(open_.back().key, value);
      count_ = 0;
    } else {
      open_.back().members[open_.back().key] = std::move(value);
    }
    return true;
  }

  JsonLimits limits_;
  std::optional<MemberVisitor> visit_member_;
  std::vector<Container> open_;
  int64_t count_ = 0;
  Value result_;
};

std::string quoted(const std::string& text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail<ValueError>("a string is not valid UTF-8");
  }
}

void append_json(const Value& value, std::string& out) {
  if (const auto* dict = value.get_if<Dict>()) {
    out += '{';
    for (const Item& item : *dict) {
      if (&item != dict->begin()) out += ',';
      out += quoted(to_string(item.key)) + ':';
      append_json(item.value, out);
    }
    out += '}';
  } else if (const auto* list = value.get_if<List>()) {
    out += '[';
    for (const Value& item : *list) {
      if (&item != list->data()) out += ',';
      append_json(item, out);
    }
    out += ']';
  } else if (const auto* text = value.get_if<std::string>()) {
    out += quoted(*text);
  } else if (const auto* real = value.get_if<double>()) {
    out += nlohmann::json(*real).dump();
  } else if (const auto* integer = value.get_if<int64_t>()) {
    out += std::to_string(*integer);
  } else {
    out += value.is_none() ? "null" : value.as_bool() ? "true" : "false";
  }
}

}  // namespace

Value parse_json(std::string_view text, JsonLimits limits) { return Builder(limits).parse(text); }

void parse_json_members(std::string_view text, JsonLimits limits, MemberVisitor visit) {
  Builder(limits, visit).parse(text).as_dict();
}

std::string to_json(const Value& value) {
  std::string out;
  append_json(value, out);
  return out;
}

}  // namespace sorus::io
