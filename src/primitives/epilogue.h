// Pointwise steps that a product or a convolution applies to each block of its result while that is in the cache.
#pragma once

#include <array>
#include <optional>

#include "primitives/pointwise.h"

namespace sorus::prim {

/// The program of a call with an epilogue. All of its operands are float32.
///
/// Its inputs and scalars follow the primitive's own. An input has as many elements as the result, and their row-major
/// order is the order of the result in memory; its last stride is zero or one. Output 0 is dense, and takes the value
/// after the last step. Output 1, if there is `kept`, has the same layout.
struct Epilogue final : Program {
  static constexpr size_t kMaxSteps = 6;

  struct Source {
    enum Kind : uint8_t { kValue, kInput, kScalar };

    Kind kind = kValue;  ///< `kValue` is what the step before left, or for the first step the primitive's own result.
    uint32_t index = 0;  ///< Among all the inputs, or all the scalars, of the call.
  };

  struct Step {
    Formula formula;
    std::array<Source, kMaxArity> sources = {};
    /// For observers: the call that it stands for, and the layout of that call's result.
    Origin origin = {};
    Layout seen = Layout::absent();
  };

  /// For observers: the pooling that a `pooled_batch_norm` has taken in. There may then be no steps.
  std::optional<Origin> pooling;
  std::vector<Step> steps;
  /// The value that enters this step is stored too, as a gradient needs it.
  std::optional<size_t> kept;

  std::string describe() const override;
  std::vector<Origin> origins() const override;
  const Origin* origin_of(size_t output) const override;
};

/// Whether the formula can be a step.
constexpr bool suits_epilogue(Formula formula) {
  const FormulaInfo& row = info(formula);
  return takes_floats(row.rule) && !gives_bools(row.rule) && row.cost != Cost::Rare;
}

/// Null if the call has none.
inline const Epilogue* epilogue_of(const Signature& signature) {
  return dynamic_cast<const Epilogue*>(signature.program.get());
}

/// The last part of a primitive's inference, once output 0 is known: checks the epilogue, if there is one.
void infer_epilogue(const char* op, Signature& signature);

}  // namespace sorus::prim
