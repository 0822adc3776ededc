#pragma once

#include <cstdint>

#include "sorus/generator.h"

namespace sorus::cpu {

/// The loops below round `count` up to a multiple of this, so their buffers must have room for that.
inline constexpr int64_t kRandomPadding = 64;

struct RandomLoops {
  /// `count` words of Philox4x32-10, from the start of block `first_block`.
  void (*words)(Generator::State state, uint64_t first_block, int64_t count, uint32_t* words);
  /// Uniform on [from, from + width), and never above `limit`.
  void (*uniform)(const uint32_t* words, int64_t count, float from, float width, float limit, float* values);
  /// Two neighbouring elements share their two words.
  void (*normal)(const uint32_t* words, int64_t count, float mean, float deviation, float* values);
  /// 1 where the word is below `threshold`, else 0.
  void (*below)(const uint32_t* words, int64_t count, uint32_t threshold, uint8_t* values);
};

const RandomLoops& random_loops();

}  // namespace sorus::cpu
