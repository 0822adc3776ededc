// Calls an op by its schema: the one parser behind Python's functions and methods, and behind calls by name.
#pragma once

#include <string_view>
#include <utility>

#include "ops/schema/schema.h"

namespace sorus::schema {

/// A caller's arguments: the positional ones, then one for each keyword. A method's first is `self`.
class Arguments {
 public:
  Arguments(size_t positional, ListView<std::string_view> keywords) : positional(positional), keywords(keywords) {}
  virtual ~Arguments() = default;

  virtual bool is_none(size_t index) const = 0;
  /// False if the argument is not a `type`. When `lenient`, which is tried only if no overload fits without, it may
  /// take more, such as a 0-d tensor for a number.
  virtual bool read(size_t index, Type type, bool lenient, Value& value) const = 0;
  virtual std::string type_name(size_t index) const = 0;

  const size_t positional;
  const ListView<std::string_view> keywords;
};

/// Runs the first overload that fits, and returns it. Returns null, having run nothing, if none does.
const Overload* try_call(const Op& op, const Arguments& arguments, Value& result);
/// Throws the `TypeError` that says why none fits.
[[noreturn]] void fail_to_match(const Op& op, const Arguments& arguments);

using Keyword = std::pair<std::string_view, Value>;

/// Calls the function of that name, or else the method: `call("nn.functional.gelu", {x}, {{"approximate", "tanh"}})`.
Value call(std::string_view name, ListView<Value> positional, ListView<Keyword> keywords = {});

}  // namespace sorus::schema
