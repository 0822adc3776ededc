// What the attention operators share.
#pragma once

#include <optional>

#include "sorus/tensor.h"

namespace sorus::onnx {

/// From [batch, steps, heads * size] to [batch, heads, steps, size], and back.
Tensor split_heads(const Tensor& x, int64_t heads);
Tensor merge_heads(const Tensor& x);

/// Turns pairs of the first features of each head by angles, whose `cosines` and `sines` are [batch or 1, steps,
/// pairs].
Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool interleaved);

class Attention {
 public:
  /// A stage on the way from the scores to the weights.
  enum class Stage : uint8_t { Product, Capped, Masked, Weights };

  /// All are [batch, heads, steps, size]. The key and the value may have fewer heads.
  Attention(Tensor query, Tensor key, Tensor value, std::optional<double> scale, double softcap = 0);

  int64_t num_queries() const { return query_.size(2); }
  int64_t num_keys() const { return key_.size(2); }

  // These broadcast to [batch, heads, queries, keys].
  void allow_only(const Tensor& mask);
  void add_bias(const Tensor& bias);
  /// Query i is at the position of key `offset + i`, and sees `left` keys before that and `right` after it. A negative
  /// number sets no limit. A tensor has an offset for each sample.
  void limit_reach(const Operand& offset, int64_t left, int64_t right);

  /// A query that sees nothing gives zeros.
  Tensor result() const;
  /// The result and a stage, by separate ops, in `precision` or wider.
  std::pair<Tensor, Tensor> result_with(Stage stage, DType precision = DType::Float32) const;

 private:
  Tensor reach_mask(const Operand& offset, int64_t left, int64_t right) const;
  /// With the causal mask.
  Tensor all_allowed() const;

  Tensor query_;
  Tensor key_;
  Tensor value_;
  double scale_;
  double softcap_;
  Tensor allowed_;
  Tensor bias_;
  bool is_causal_ = false;
};

}  // namespace sorus::onnx
