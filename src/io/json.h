// JSON as values: None, bools, int64, finite floats, strings, lists, and dicts with string keys.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "sorus/io.h"

namespace sorus::io {

struct JsonLimits {
  int64_t depth;
  int64_t values;
};

/// Throws on bad syntax, a repeated key or a text past the limits.
Value parse_json(std::string_view text, JsonLimits limits);

/// Hands over the members of an object one at a time, so that a bad one is found before the others take memory. The
/// limit on values is for each member, and a repeated key among the members is for `visit` to find.
void parse_json_members(std::string_view text, JsonLimits limits,
                        FunctionRef<void(const std::string& key, const Value& value)> visit);

/// Throws on a string that is not UTF-8.
std::string to_json(const Value& value);

}  // namespace sorus::io
