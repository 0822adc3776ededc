#include "nn/quantize.h"

#include <algorithm>
#include <set>

#include "core/check.h"
#include "ops/quantization.h"
#include "sorus/autograd.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// A smaller matrix saves little beside its statistics.
constexpr int64_t kLeastQuantizedSide = 64;

/// As a mask has, whose numbers must stay exact.
bool has_two_values(const Tensor& matrix) {
  const NoGrad no_grad;
  const auto has_only_extremes = [](const Tensor& x) {
    return all(logical_or(eq(x, amin(x)), eq(x, amax(x)))).item<bool>();
  };
  return has_only_extremes(select(matrix, 0, 0)) && has_only_extremes(matrix) &&
         lt(amin(matrix), amax(matrix)).item<bool>();
}

bool is_worth_quantizing(const Tensor& tensor, int64_t bits) {
  if (bits == 16 && element_size(tensor.dtype()) == 2) return false;
  return tensor.dim() == 2 && tensor.is_floating_point() && tensor.dtype() != DType::Float64 &&
         std::min(tensor.size(0), tensor.size(1)) >= kLeastQuantizedSide &&
         (tensor.is_meta() || !has_two_values(tensor));
}

}  // namespace

void nn::quantize_parameters(const Named<Tensor>& parameters, TensorList exempt, const QuantizeOptions& options) {
  check_quantizing(options.bits);
  std::set<const TensorImpl*> settled;
  for (const Tensor& tensor : exempt) settled.insert(&impl(tensor));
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
    if (!settled.insert(&impl(tensor)).second || !is_worth_quantizing(tensor, options.bits)) continue;
    try {
      replacements.emplace_back(tensor, sorus::quantize(tensor, options.bits));
    } catch (const ValueError& error) {
      fail<ValueError>("{} (in '{}')", {error.what(), name});
    }
  }
  for (const auto& [tensor, quantized] : replacements) {
    tensor.set_grad({});
    tensor.requires_grad_(false);
    replace_values(tensor, quantized);
  }
}

void quantize(nn::Module& model, const QuantizeOptions& options) {
  std::vector<Tensor> exempt;
  for (const auto& [name, module] : model.named_modules())
    std::ranges::copy(module.get().never_quantized(), std::back_inserter(exempt));
  nn::quantize_parameters(model.named_parameters(false), exempt, options);
}

}  // namespace sorus
