#pragma once

#include "sorus/ops/indexing.h"

#pragma GCC visibility push(default)
namespace sorus {

enum class BagMode : uint8_t { Sum, Mean, Max };

struct EmbeddingBagOptions {
  BagMode mode = BagMode::Mean;
  /// Here, entries equal to `padding_idx` are also left out of their bags.
  EmbeddingLookupOptions lookup = {};
  /// A factor for each index; for `Sum` only.
  Tensor per_sample_weights = {};
  /// `offsets` ends with the end of the last bag.
  bool include_last_offset = false;
};

/// Reduces the rows of `weight` in each bag. The bags are the rows of a 2-d `input`, or start at the `offsets` of a 1-d
/// one. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets = {},
                     const EmbeddingBagOptions& options = {});

}  // namespace sorus
#pragma GCC visibility pop
