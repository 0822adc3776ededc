#pragma once

#include <string>
#include <vector>

#include "sorus/nn/module.h"
#include "sorus/ops/quantization.h"

#pragma GCC visibility push(default)
namespace sorus {

struct QuantizeOptions {
  /// 16, 8 or 4.
  int64_t bits = 8;
  /// The dotted names of parameters or modules that stay as they are.
  std::vector<std::string> skip = {};
};

/// Quantizes and freezes the parameters that are matrices of at least 64 by 64; `docs/quantize.md` has the exceptions.
/// Handles to them stay valid. If it throws, nothing has changed.
void quantize(nn::Module& model, const QuantizeOptions& options = {});

}  // namespace sorus
#pragma GCC visibility pop
