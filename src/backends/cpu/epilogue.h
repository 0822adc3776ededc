#pragma once

#include <vector>

#include "backends/cpu/pointwise_loop.h"
#include "primitives/epilogue.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// Runs a `prim::Epilogue`. A kernel writes its own result to output `first_output()`, and calls `apply` once on each
/// part of it, from any thread, as soon as that part is complete.
class EpilogueLoop {
 public:
  EpilogueLoop() = default;
  /// Empty if the call has no epilogue.
  explicit EpilogueLoop(const Signature& signature);

  bool empty() const { return steps_.empty(); }
  size_t first_output() const { return first_output_; }

  /// Another array that the steps go through, laid out as the result is, or null. It is worth fetching ahead.
  const float* companion(const Launch& launch) const;

  /// On `count` consecutive elements, `first` elements from the start of the result in memory.
  void apply(const Launch& launch, int64_t first, int64_t count) const;
  /// On `rows` such runs, `row_stride` elements apart.
  void apply(const Launch& launch, int64_t first, int64_t count, int64_t rows, int64_t row_stride) const;

 private:
  struct Step {
    PointwiseLoop loop;
    size_t arity;
    std::array<prim::Epilogue::Source, prim::kMaxArity> sources;
    size_t output;
  };

  /// Runs of the result that stay in L1. There are several only if `has_even_rows`.
  struct Part {
    int64_t first;
    int64_t count;
    int64_t rows = 1;
    int64_t row_stride = 0;
  };

  /// Whether elements of the result that lie this far apart have theirs a fixed distance apart in every input.
  bool has_even_rows(int64_t row_stride) const;
  void run(const Launch& launch, const Step& step, const float* value, const Part& part) const;
  void run_steps(const Launch& launch, const Part& part) const;

  std::vector<Step> steps_;

  std::vector<Layout> inputs_;
  size_t first_output_ = 0;
};

}  // namespace sorus::cpu
