#pragma once

#include <cstdint>

#include "backends/cpu/random_simd.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// The generator's state in the launch of a random primitive.
inline Generator::State random_state(const Launch& launch) {
  const auto state = launch.scalars.last(2);
  return {static_cast<uint64_t>(state[0].to_int()), static_cast<uint64_t>(state[1].to_int())};
}

/// Reads the random bits of one call in order, 64 at a time.
class RandomStream {
 public:
  /// `first` counts draws of 64 bits.
  RandomStream(const RandomLoops& loops, Generator::State state, uint64_t first)
      : loops_(loops), state_(state), block_(first / 2) {
    refill();
    position_ = 2 * static_cast<int64_t>(first % 2);
  }

  uint64_t bits() {
    if (position_ == kWords) refill();
    position_ += 2;
    return words_[position_ - 2] | (uint64_t{words_[position_ - 1]} << 32);
  }
  /// Uniform on [0, 1).
  double uniform() { return static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53; }
  /// Uniform on (0, 1), so that its logarithm is finite and negative.
  double open_uniform() { return (static_cast<double>(static_cast<int64_t>(bits() >> 12)) + 0.5) * 0x1p-52; }
  /// Uniform on the integers from 0 to `highest`. Two draws make the bias at most 2^-64 without any retry.
  uint64_t up_to(uint64_t highest) {
    const auto range = static_cast<unsigned __int128>(highest) + 1;
    const unsigned __int128 carry = (bits() * range) >> 64;
    return static_cast<uint64_t>((bits() * range + carry) >> 64);
  }

 private:
  static constexpr int64_t kWords = kRandomPadding;

  void refill() {
    loops_.words(state_, block_, kWords, words_);
    block_ += kWords / 4;
    position_ = 0;
  }

  const RandomLoops& loops_;
  Generator::State state_;
  uint64_t block_;
  int64_t position_ = 0;
  uint32_t words_[kWords];
};

}  // namespace sorus::cpu
