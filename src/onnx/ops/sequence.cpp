// Sequences and optionals.
#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

/// The most tensors that SplitToSequence makes. An empty tensor could otherwise ask for any number.
constexpr int64_t kLongestSequence = int64_t{1} << 22;

/// The position that input `index` gives, from 0 to `last`. It is `last` if the input is left out.
int64_t position(const Context& c, size_t index, int64_t last) {
  const auto size = static_cast<int64_t>(c.input(0).items().size());
  const int64_t given = c.has_input(index) ? int_input(c, index) : last;
  SORUS_CHECK_AS(IndexError, given >= -size && given <= last, "position {} is out of range for a sequence of {}", given,
                 size);
  return given < 0 ? given + size : given;
}

void construct(Context& c) {
  common_type(c);
  std::vector<Value> items;
  for (const Value& item : c.inputs()) items.emplace_back(item.tensor(), item.type());
  c.output(Value(std::move(items)));
}

void insert(Context& c) {
  std::vector<Value> items = c.input(0).items();
  const Value item(c.tensor(1), c.input(1).type());
  SORUS_CHECK_AS(TypeError, items.empty() || items[0].type() == item.type(),
                 "a sequence of {} cannot take a tensor of {}", name(items[0].type()), name(item.type()));
  items.insert(items.begin() + position(c, 2, std::ssize(items)), item);
  c.output(Value(std::move(items)));
}

void erase(Context& c) {
  std::vector<Value> items = c.input(0).items();
  items.erase(items.begin() + position(c, 1, std::ssize(items) - 1));
  c.output(Value(std::move(items)));
}

void at(Context& c) {
  const std::vector<Value>& items = c.input(0).items();
  const Value& item = items[position(c, 1, std::ssize(items) - 1)];
  c.output({item.tensor(), item.type()});
}

void concat_from_sequence(Context& c) {
  const std::vector<Value>& items = c.input(0).items();
  SORUS_EXPECT(!items.empty(), "the sequence is empty");
  std::vector<Tensor> parts;
  for (const Value& item : items) parts.push_back(item.tensor());
  const int64_t axis = c.int_attribute("axis");
  c.output({flag(c, "new_axis") ? stack(parts, axis) : cat(parts, axis), items[0].type()});
}

void split_to_sequence(Context& c) {
  const Tensor& x = c.tensor(0);
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim());
  std::vector<Tensor> parts;
  if (c.has_input(1) && c.tensor(1).dim() > 0) {
    parts = split_with_sizes(x, c.ints(1), axis);
  } else {
    const int64_t size = c.has_input(1) ? int_input(c, 1) : 1;
    SORUS_EXPECT(size > 0 && x.size(axis) / size <= kLongestSequence,
                 "parts of size {} do not make a sequence of at most {} from {} elements", size, kLongestSequence,
                 x.size(axis));
    if (x.size(axis) > 0) parts = c.has_input(1) || flag(c, "keepdims", true) ? split(x, size, axis) : unbind(x, axis);
  }
  std::vector<Value> items;
  for (Tensor& part : parts) items.emplace_back(std::move(part), c.input(0).type());
  c.output(Value(std::move(items)));
}

void get_element(Context& c) {
  SORUS_EXPECT(c.has_input(0), "the optional is empty");
  c.output(c.input(0));
}

constexpr Operator::Traits kAny = {.flags = kAnyType};

const Registration kRows({
    {"SequenceEmpty", 11, {0}, "dtype", [](Context& c) { c.output(Value(std::vector<Value>())); }},
    {"SequenceConstruct", 11, {1, Operator::kAnyNumber}, "", construct, kAny},
    {"SequenceInsert", 11, {2, 3}, "", insert, {.flags = kAnyType, .settings = inputs({2})}},
    {"SequenceErase", 11, {1, 2}, "", erase, {.flags = kAnyType, .settings = inputs({1})}},
    {"SequenceAt", 11, {2}, "", at, {.flags = kAnyType, .settings = inputs({1})}},
    {"SequenceLength",
     11,
     {1},
     "",
     [](Context& c) { c.output(tensor({c.input(0).items().size()}, IntList())); },
     kMeasures},
    {"ConcatFromSequence", 11, {1}, "axis new_axis", concat_from_sequence, kAny},
    {"SplitToSequence", 11, {1, 2}, "axis keepdims", split_to_sequence, {.flags = kAnyType, .settings = inputs({1})}},
    {"Optional", 15, {0, 1}, "type", [](Context& c) { c.output(c.input(0)); }, kAny},
    {"OptionalHasElement",
     15,
     {0, 1},
     "",
     [](Context& c) { c.output(tensor({c.has_input(0)}, IntList())); },
     kMeasures},
    {"OptionalGetElement", 15, {1}, "", get_element, kAny},
});

}  // namespace
}  // namespace sorus::onnx
