// Random indices: shuffles, and choices by weight.
#include <cmath>
#include <utility>

#include "backends/cpu/convert.h"
#include "backends/cpu/random_stream.h"
#include "backends/cpu/registry.h"
#include "core/check.h"
#include "primitives/random.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

KernelPtr prepare_permutation(const Signature& signature) {
  return make_kernel({}, [&loops = random_loops(), count = signature.outputs[0].sizes[0]](const Launch& launch) {
    RandomStream stream(loops, random_state(launch), 0);
    auto* indices = launch.output<int64_t>(0);
    for (int64_t i = 0; i < count; ++i) {
      indices[i] = i;
      std::swap(indices[i], indices[stream.up_to(i)]);
    }
  });
}

/// Checks a row and scales it so that its largest weight is one, which keeps sums and quotients in range.
void normalize(std::span<double> weights) {
  double largest = 0;
  for (const double weight : weights) {
    SORUS_CHECK(weight >= 0 && std::isfinite(weight), "multinomial: weights must be finite and not negative, got {}",
                weight);
    largest = std::max(largest, weight);
  }
  SORUS_CHECK(largest > 0, "multinomial: all {} weights of a row are zero", weights.size());
  for (double& weight : weights) weight /= largest;
}

void choose_with_replacement(std::span<double> weights, RandomStream& stream, std::span<int64_t> chosen) {
  double total = 0;
  for (double& weight : weights) weight = total += weight;
  // The first sum to reach a point in (0, total] never belongs to a weight of zero.
  for (int64_t& index : chosen) {
    index = std::lower_bound(weights.begin(), weights.end(), stream.open_uniform() * total) - weights.begin();
  }
}

/// Each category arrives after an exponential time with its weight as the rate, and the first to arrive are chosen.
void choose_without_replacement(std::span<double> weights, RandomStream& stream, std::span<int64_t> chosen) {
  for (double& weight : weights) weight /= -std::log(stream.open_uniform());
  const auto earlier = [&](int64_t a, int64_t b) { return weights[a] != weights[b] ? weights[a] > weights[b] : a < b; };
  for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = static_cast<int64_t>(i);
  std::make_heap(chosen.begin(), chosen.end(), earlier);
  for (auto i = static_cast<int64_t>(chosen.size()); i < std::ssize(weights); ++i) {
    if (!earlier(i, chosen.front())) continue;
    std::pop_heap(chosen.begin(), chosen.end(), earlier);
    chosen.back() = i;
    std::push_heap(chosen.begin(), chosen.end(), earlier);
  }
  std::sort_heap(chosen.begin(), chosen.end(), earlier);
}

KernelPtr prepare_multinomial(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::MultinomialAttributes>();
  const Layout& input = signature.inputs[0];
  const int64_t count = attributes.count;
  const int64_t categories = input.sizes.back();
  const int64_t rows = input.dim() == 2 ? input.sizes[0] : 1;
  const int64_t row_bytes = input.strides[0] * element_size(input.dtype);
  const int64_t stride = input.strides.back();
  const bool replacement = attributes.replacement || count == 1;
  const int workers = static_cast<int>(std::min<int64_t>(rows, get_num_threads()));
  const Converter load = converter(input.dtype, DType::Float64);
  const KernelNeeds needs = {.workspace_bytes = checked_mul("multinomial", categories, workers * int64_t{8})};
  return make_kernel(needs, [=, &loops = random_loops()](const Launch& launch) {
    parallel_tasks(rows, workers, [&](int64_t row, int worker) {
      const std::span weights(static_cast<double*>(launch.workspace) + worker * categories, categories);
      load(launch.input(0) + row * row_bytes, stride, weights.data(), 1, categories);
      normalize(weights);
      RandomStream stream(loops, random_state(launch), row * (replacement ? count : categories));
      const auto choose = replacement ? choose_with_replacement : choose_without_replacement;
      choose(weights, stream, std::span(launch.output<int64_t>(0) + row * count, count));
    });
  });
}

const Registration kPermutation(prim::permutation, prepare_permutation);
const Registration kMultinomial(prim::multinomial, prepare_multinomial);

}  // namespace
}  // namespace sorus::cpu
