// Pack and Unpack: small codes as the digits of groups, whose bits follow each other in words.
#include "onnx/ops/carried.h"
#include "onnx/ops/common.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

struct Grouping {
  explicit Grouping(const NodeInfo& node) {
    const bool by_bits = node.has_attribute("bits");
    SORUS_EXPECT(by_bits != node.has_attribute("radix") && by_bits != node.has_attribute("group_size"),
                 "either 'bits' or both 'radix' and 'group_size' must be given");
    const int64_t bits = node.int_attribute("bits", 1);
    SORUS_EXPECT(bits >= 1 && bits <= 8, "'bits' must be between 1 and 8, but is {}", bits);
    radix = node.int_attribute("radix", int64_t{1} << bits);
    SORUS_EXPECT(radix >= 2 && radix <= 256, "'radix' must be between 2 and 256, but is {}", radix);
    size = extent_attribute(node, "group_size", 1);
    int64_t values = 1;
    for (int64_t digit = 0; digit < size; ++digit)
      values = checked_mul("radix to the power of group_size", values, radix);
    width = std::bit_width(static_cast<uint64_t>(values - 1));
  }

  int64_t radix;
  int64_t size;
  /// The bits of a group.
  int64_t width;
};

Tensor place_values(int64_t radix, int64_t count, const Tensor& like) { return pow(radix, positions(count, like)); }

/// Each element of the last dimension as `count` digits, the lowest first.
Tensor digits(const Tensor& x, int64_t radix, int64_t count) {
  return flatten(remainder(floor_divide(unsqueeze(x, -1), place_values(radix, count, x)), radix), -2);
}

/// The inverse, after filling the last number up with zeros.
Tensor numbers(const Tensor& x, int64_t radix, int64_t count) {
  const int64_t missing = (count - x.size(-1) % count) % count;
  const Tensor full = pad_axis(x, -1, 0, missing);
  return sum(unflatten(full, -1, {full.size(-1) / count, count}) * place_values(radix, count, x), -1);
}

int64_t word_bits(ElementType type) {
  SORUS_CHECK_AS(TypeError, type == ElementType::UInt8 || type == ElementType::UInt32,
                 "words must be uint8 or uint32, not {}", name(type));
  return bits(type);
}

void pack(Context& c) {
  const Tensor& x = c.tensor(0);
  const Grouping group(c);
  const ElementType type = type_attribute(c, "output_type", ElementType::UInt8);
  const int64_t axis = axis_of(c.int_attribute("axis", -1), x.dim());
  const Tensor groups = numbers(movedim(to(x, DType::Int64), axis, -1), group.radix, group.size);
  c.output(wrapped(movedim(numbers(digits(groups, 2, group.width), 2, word_bits(type)), -1, axis), type));
}

void unpack(Context& c) {
  const Tensor& x = c.tensor(0);
  const Grouping group(c);
  const int64_t axis = axis_of(c.int_attribute("axis", -1), x.dim()), count = int_input(c, 1),
                word = word_bits(c.input(0).type());
  SORUS_EXPECT(count >= 0, "the count must not be negative, but is {}", count);
  const int64_t used = checked_mul("Unpack", count / group.size + (count % group.size != 0), group.width);
  SORUS_EXPECT(x.size(axis) == used / word + (used % word != 0), "{} words do not hold exactly {} codes", x.size(axis),
               count);
  const Tensor stream = narrow(digits(movedim(to(x, DType::Int64), axis, -1), 2, word), -1, 0, used);
  const Tensor codes = narrow(digits(numbers(stream, 2, group.width), group.radix, group.size), -1, 0, count);
  c.output(to(movedim(codes, -1, axis), DType::UInt8));
}

const Registration kRows({
    {"Pack", 29, {1}, "axis bits radix group_size output_type", pack},
    {"Unpack", 29, {2}, "axis bits radix group_size", unpack, {.flags = kAnyType, .settings = inputs({1})}},
});

}  // namespace
}  // namespace sorus::onnx
