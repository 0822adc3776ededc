// What a fused kernel does with one block: calls of precompiled loops, on operands and on tiles of scratch memory.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/fused_tiling.h"
#include "backends/cpu/pointwise_loop.h"

namespace sorus::cpu {

struct FusedCode {
  /// Indices into a launch's table of addresses, after those of the operands.
  static constexpr int32_t kScratch = prim::FusedProgram::kMaxOperands;
  static constexpr int32_t kScalars = kScratch + 1;
  static constexpr int32_t kAddresses = kScalars + 1;
  static constexpr int64_t kScalarBytes = 8;

  /// Where the block's elements of a value are. A stride is zero along a side on which the value does not vary.
  struct Place {
    int32_t address = kScratch;
    int32_t offset = 0;  ///< In bytes.
    BlockStrides strides = {};
  };

  enum class Kind : uint8_t { Loop, Copy, Fold };

  /// It covers the sides of the block along which its target varies.
  struct Instruction {
    Kind kind;
    /// For a loop: every place is one run, as long as the block is as wide as a tile.
    bool is_flat = false;
    uint8_t arity = 1;
    PointwiseLoop loop = {};
    /// Into `copies`, or for a fold into `reductions`.
    int32_t index = 0;
    Place target = {};
    std::array<Place, prim::kMaxArity> sources = {};
  };

  struct Reduction {
    prim::FusedProgram::Step step;
    /// Totals that outlast the block go straight to these outputs.
    std::vector<size_t> outputs = {};
  };

  struct ScalarSlot {
    int32_t index;
    DType dtype;
  };

  /// An input that is still read after an output has been written, and on which that output could lie.
  struct Hazard {
    uint8_t input;
    uint8_t output;
  };

  std::vector<Instruction> instructions;
  std::vector<BlockCopy> copies;
  std::vector<Reduction> reductions;
  std::vector<ScalarSlot> scalars;
  std::vector<Hazard> hazards;
  int64_t scratch_bytes = 0;
};

/// The outputs that `avoided` names are written only after all inputs have been read.
FusedCode lower(const prim::FusedProgram& program, const Signature& signature, const FusedTiling& tiling,
                ListView<FusedCode::Hazard> avoided = {});

}  // namespace sorus::cpu
