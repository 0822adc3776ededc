// Chooses the sizes at which a model is recorded.
#pragma once

#include "onnx/export/recording.h"

namespace sorus::onnx::exporting {

/// A size that may vary.
struct Symbol {
  std::string name;
  int64_t example;
  int64_t min;
  int64_t max;
  /// Each argument and dimension that has this size.
  std::vector<std::pair<size_t, int64_t>> axes;
};

/// Recordings that differ only in their numbers, and in which each symbol takes several sizes. Sizes at which the
/// function throws are left out. Throws `NotImplementedError` if it does other work at other sizes.
std::vector<Recording> record_samples(const autograd::TensorFunction& function, TensorList arguments,
                                      const std::vector<Symbol>& symbols);

}  // namespace sorus::onnx::exporting
