#pragma once

#include <optional>
#include <string_view>

#include "sorus/tensor.h"

namespace sorus::onnx {

/// A function that an attribute names, as in LSTM or FusedConv. A parameter that is left out has its default.
struct Activation {
  std::string_view name;
  std::optional<double> alpha = {};
  std::optional<double> beta = {};

  /// How many of `alpha` and `beta` it takes. Throws `NotImplementedError` for an unknown name.
  size_t num_parameters() const;
  bool is(std::string_view other) const;
  Tensor operator()(const Tensor& x) const;
};

}  // namespace sorus::onnx
