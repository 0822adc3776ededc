#pragma once

#include <optional>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

struct AttentionOptions {
  /// Broadcast to [..., queries, keys]. A bool mask is true where a query may attend; a float mask is added.
  Tensor attn_mask = {};
  double dropout_p = 0;
  /// Query i attends to keys 0 to i.
  bool is_causal = false;
  /// The default is 1 / sqrt(features).
  std::optional<double> scale = {};
  /// Lets consecutive groups of query heads (dimension -3) share one head of keys and values.
  bool enable_gqa = false;
};

/// `softmax(query @ key.mT * scale + mask) @ value`. A query that may attend to nothing gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace sorus
#pragma GCC visibility pop
