// Whether two recordings come from the same code at other sizes.
#pragma once

#include <optional>

#include "onnx/export/recording.h"

namespace sorus::onnx::exporting {

/// Constants with more elements than this must not depend on a size.
inline constexpr int64_t kMostVaryingElements = 8;

/// From the loosest to the strictest.
enum class Likeness : uint8_t {
  /// The same ops at the same lines, and results of the same ranks. At a size of one, an op may take a short cut.
  Ops,
  /// The same calls, but for copies, which a size of one may make needless.
  Work,
  /// The same calls on the same buffers. Only numbers differ.
  Calls,
};

/// Where they first differ, as `describe` gives it; nothing if they are alike.
std::optional<std::string> find_difference(const Recording& a, const Recording& b, Likeness likeness);

/// Every size of every operand, in an order that is the same for recordings that are alike in this way.
std::vector<int64_t> all_sizes(const Recording& recording, Likeness likeness);

bool have_same_values(const Tensor& a, const Tensor& b);

}  // namespace sorus::onnx::exporting
