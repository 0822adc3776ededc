#include "nn/quantize.h"

#include <algorithm>
#include <set>

#include "core/check.h"
#include "ops/quantization.h"

namespace sorus {
namespace {

/// A smaller matrix saves little beside its statistics.
constexpr int64_t kLeastQuantizedSide = 64;

bool is_worth_quantizing(const Tensor& tensor) {
  return tensor.dim() == 2 && tensor.is_floating_point() && tensor.dtype() != DType::Float64 &&
         std::min(tensor.size(0), tensor.size(1)) >= kLeastQuantizedSide;
}

}  // namespace

void nn::quantize_parameters(const Named<Tensor>& parameters, const QuantizeOptions& options) {
  check_quantized_bits(options.bits);
  std::set<const TensorImpl*> settled;
  for (const std::string& skipped : options.skip) {
    bool is_known = false;
    for (const auto& [name, tensor] : parameters) {
      if (name != skipped && !name.starts_with(skipped + ".")) continue;
      settled.insert(&impl(tensor));
      is_known = true;
    }
    SORUS_CHECK_AS(ValueError, is_known, "quantize: skip names '{}', but the model has no such parameter", skipped);
  }
  std::vector<std::pair<Tensor, Tensor>> replacements;
  for (const auto& [name, tensor] : parameters) {
    if (!is_worth_quantizing(tensor) || !settled.insert(&impl(tensor)).second) continue;
    try {
      replacements.emplace_back(tensor, sorus::quantize(tensor, options.bits));
    } catch (const ValueError& error) {
      fail<ValueError>("{} (in '{}')", {error.what(), name});
    }
  }
  for (const auto& [tensor, quantized] : replacements) {
    tensor.set_grad({});
    tensor.requires_grad_(false);
    tensor.set_data(quantized);
  }
}

void quantize(nn::Module& model, const QuantizeOptions& options) {
  nn::quantize_parameters(model.named_parameters(false), options);
}

}  // namespace sorus
