// A recording at a size of one cannot join the others, but its numbers can be held against their formulas.
#pragma once

#include <optional>

#include "onnx/export/recording.h"
#include "onnx/export/sampled.h"

namespace sorus::onnx::exporting {

/// The first call of `one` with a number or a flag that does not follow from those of `samples`, as `describe` gives
/// it. `sizes` has each symbol's size in every sample, and then in `one`.
std::optional<std::string> find_stray_number(const std::vector<const Recording*>& samples, const Recording& one,
                                             const std::vector<std::vector<int64_t>>& sizes);

}  // namespace sorus::onnx::exporting
