// What most translations need: checks of attributes and inputs, and a few small compositions.
#pragma once

#include <initializer_list>
#include <string_view>

#include "core/check.h"
#include "core/element.h"
#include "core/layout.h"
#include "onnx/operator.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

/// For what ONNX does not allow. The interpreter adds the node's name to the message.
#define SORUS_EXPECT(condition, ...) SORUS_CHECK_AS(::sorus::ValueError, condition, __VA_ARGS__)

namespace sorus::onnx {

/// The domain of ONNX Runtime's own operators.
inline constexpr std::string_view kMicrosoft = "com.microsoft";

/// The most that a kernel size, a stride, a count of heads and the like may be. Products of two cannot overflow.
inline constexpr int64_t kLargestExtent = int64_t{1} << 30;

inline constexpr Operator::Traits kMoves = {.flags = kMovesData};
inline constexpr Operator::Traits kMeasures = {.flags = kAnyType | kReadsNoValues};

/// An attribute that must be 0 or 1. Runtimes differ in what they make of other numbers.
bool flag(const NodeInfo& node, std::string_view name, bool fallback = false);
/// For the attributes that ONNX defines by whether they are zero, such as `transA`.
inline bool is_nonzero(const NodeInfo& node, std::string_view name) { return node.int_attribute(name, 0) != 0; }

/// An integer attribute between 1 and `kLargestExtent`.
int64_t extent_attribute(const NodeInfo& node, std::string_view name, std::optional<int64_t> fallback = {});

/// The position of a string attribute among `options`. The first is the default.
size_t position_among(const NodeInfo& node, std::string_view name, std::initializer_list<std::string_view> options);
/// The same, where `options` are in the order of the enumerators.
template <class Enum>
Enum choice(const NodeInfo& node, std::string_view name, std::initializer_list<std::string_view> options) {
  return static_cast<Enum>(position_among(node, name, options));
}

ElementType type_attribute(const NodeInfo& node, std::string_view name, std::optional<ElementType> fallback = {});
/// The same for an attribute that must name float16, bfloat16, float32 or float64.
DType real_attribute(const NodeInfo& node, std::string_view name, DType fallback);

/// Throws `NotImplementedError` if the node has one of these, or any input from `first` on.
void refuse_attributes(const NodeInfo& node, std::initializer_list<std::string_view> names);
void refuse_inputs_from(const NodeInfo& node, size_t first);

/// `axis` in [0, rank), counting a negative one from the end.
int64_t axis_of(int64_t axis, int64_t rank);
/// The same for several, in the order given. None may occur twice.
Shape axes_of(IntList axes, int64_t rank);
Shape all_axes(int64_t rank);

/// These accept an undefined tensor.
void expect_rank(std::string_view role, const Tensor& tensor, int64_t rank);
void expect_shape(std::string_view role, const Tensor& tensor, IntList sizes);

/// The element type that all inputs from `first` on must share. Under autocast, floating-point types may mix.
ElementType common_type(const Context& c, size_t first = 0);
/// An input that must be of a floating-point type.
const Tensor& real_input(const Context& c, size_t index);
/// An input that must be int32 or int64.
const Tensor& index_input(const Context& c, size_t index);
/// The only element of an integer input, on the host.
int64_t int_input(const Context& c, size_t index);
/// The only element of an input as a 0-d tensor, which is not read.
Tensor scalar_input(const Context& c, size_t index);
/// The same, but as a number if the input is constant.
Operand operand_input(const Context& c, size_t index);

/// In float32 if it is float16 or bfloat16.
inline Tensor widened(const Tensor& x) { return to(x, compute_dtype(x.dtype())); }
/// 0 to `count - 1`, on the device of `like`.
inline Tensor positions(int64_t count, const Tensor& like) { return arange(count, {.device = like.device()}); }
/// A vector shaped to broadcast along `axis` of a tensor of `rank` dimensions.
Tensor along(const Tensor& vector, int64_t axis, int64_t rank);
/// Adds `before` and `after` elements along one axis; a negative number crops.
Tensor pad_axis(const Tensor& x, int64_t axis, int64_t before, int64_t after, Scalar value = 0);
/// `x + bias`, or `x` if there is none.
inline Tensor plus(const Tensor& x, const Tensor& bias) { return bias.defined() ? x + bias : x; }

}  // namespace sorus::onnx
