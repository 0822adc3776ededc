#include "onnx/ops/attention.h"

#include <cmath>

#include "onnx/ops/common.h"
#include "sorus/ops/attention.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/softmax.h"

namespace sorus::onnx {
namespace {

Tensor for_each_query_head(const Tensor& x, const Tensor& query) {
  return x.size(1) == query.size(1) ? x : repeat_interleave(x, query.size(1) / x.size(1), 1);
}

Tensor both(const Tensor& mask, const Tensor& other) { return mask.defined() ? logical_and(mask, other) : other; }

std::optional<double> scale_of(const NodeInfo& node) {
  return node.has_attribute("scale") ? std::optional(node.float_attribute("scale")) : std::nullopt;
}

/// Keys beyond the end of a mask are not attended to. Opset 23 broadcasts a mask of one key instead.
void apply_mask(Attention& attention, Tensor mask, int64_t opset) {
  const bool is_bool = mask.dtype() == DType::Bool;
  if (!is_bool && !mask.is_floating_point()) mask = to(mask, DType::Float32);
  if (mask.dim() > 0 && mask.size(-1) < attention.num_keys() && (opset > 23 || mask.size(-1) != 1)) {
    mask = pad_axis(mask, -1, 0, attention.num_keys() - mask.size(-1), is_bool ? 0 : -INFINITY);
  }
  is_bool ? attention.allow_only(mask) : attention.add_bias(mask);
}

void attention_op(Context& c) {
  Tensor query = real_input(c, 0), key = real_input(c, 1), value = real_input(c, 2);
  const bool is_packed = query.dim() == 3;
  if (is_packed) {
    query = split_heads(query, extent_attribute(c, "q_num_heads"));
    key = split_heads(key, extent_attribute(c, "kv_num_heads"));
    value = split_heads(value, extent_attribute(c, "kv_num_heads"));
  }
  for (const Tensor* x : {&query, &key, &value}) expect_rank("each of Q, K and V", *x, 4);
  SORUS_EXPECT(c.int_attribute("q_num_heads", query.size(1)) == query.size(1) &&
                   c.int_attribute("kv_num_heads", key.size(1)) == key.size(1),
               "the numbers of heads do not fit the shapes {} and {}", query.sizes(), key.sizes());
  SORUS_EXPECT(c.has_input(4) == c.has_input(5) && !(c.has_input(4) && c.has_input(6)),
               "past_key and past_value go together, and not with nonpad_kv_seqlen");
  Operand offset = 0;
  if (c.has_input(4)) {
    expect_rank("past_key", c.tensor(4), 4);
    offset = c.tensor(4).size(2);
    key = cat({c.tensor(4), key}, 2);
    value = cat({c.tensor(5), value}, 2);
  }
  Attention attention(query, key, value, scale_of(c), c.float_attribute("softcap", 0));
  if (c.has_input(3)) apply_mask(attention, c.tensor(3), c.opset());
  if (c.has_input(6)) {
    const Tensor& lengths = index_input(c, 6);
    expect_shape("nonpad_kv_seqlen", lengths, {query.size(0)});
    attention.allow_only(lt(positions(key.size(2), key), along(lengths, 0, 4)));
    offset = lengths - query.size(2);
  }
  const int64_t left = c.int_attribute("left_window_size", -1), right = c.int_attribute("right_window_size", -1);
  SORUS_EXPECT(left >= -1 && right >= -1, "the window sizes must be at least -1, but are {} and {}", left, right);
  attention.limit_reach(offset, left, flag(c, "is_causal") ? 0 : right);

  const int64_t mode = c.int_attribute("qk_matmul_output_mode", 0);
  SORUS_EXPECT(mode >= 0 && mode <= 3, "'qk_matmul_output_mode' must be 0 to 3, but is {}", mode);
  const DType precision = real_attribute(c, "softmax_precision", DType::Float32);
  const auto [y, stage] = c.wants_output(3) || precision == DType::Float64
                              ? attention.result_with(static_cast<Attention::Stage>(mode), precision)
                              : std::pair(attention.result(), Tensor());
  c.output(is_packed ? merge_heads(y) : y);
  c.output(key);
  c.output(value);
  c.output(stage);
}

void flex_attention(Context& c) {
  const Tensor &query = real_input(c, 0), &key = real_input(c, 1), &value = real_input(c, 2);
  const Attention attention(query, key, value, scale_of(c));
  const DType precision = real_attribute(c, "softmax_precision", compute_dtype(query.dtype()));
  if (!c.has_attribute("score_mod") && !c.has_attribute("prob_mod") && precision != DType::Float64) {
    return c.output(attention.result());
  }
  const auto modified = [&](std::string_view graph, const Tensor& x) {
    if (!c.has_attribute(graph)) return x;
    const std::vector<Value> results = c.call(graph, {x});
    SORUS_EXPECT(results.size() == 1, "'{}' must have one output", graph);
    expect_shape(graph, results[0].tensor(), x.sizes());
    return results[0].tensor();
  };
  const Tensor scores = matmul(query, adjoint(for_each_query_head(key, query)));
  const double scale = scale_of(c).value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  const Tensor weights = modified("prob_mod", softmax(modified("score_mod", to(scores, precision) * scale), -1));
  c.output(matmul(to(weights, value.dtype()), for_each_query_head(value, query)));
}

void rotary_embedding(Context& c) {
  const Tensor& x = real_input(c, 0);
  const Tensor heads = x.dim() == 3 ? split_heads(x, extent_attribute(c, "num_heads")) : x;
  expect_rank("the input", heads, 4);
  const int64_t given = c.int_attribute("rotary_embedding_dim", 0), pairs = (given == 0 ? heads.size(3) : given) / 2;
  SORUS_EXPECT(given % 2 == 0, "'rotary_embedding_dim' must be even, but is {}", given);
  const auto angles = [&](size_t index) {
    const Tensor rows = c.has_input(3) ? embedding(index_input(c, 3), c.tensor(index)) : c.tensor(index);
    SORUS_EXPECT(rows.dim() == 3 && rows.size(2) == pairs, "each step needs {} angles, but they have shape {}", pairs,
                 rows.sizes());
    return rows;
  };
  const Tensor y = rotated(heads, angles(1), angles(2), flag(c, "interleaved"));
  c.output(x.dim() == 3 ? merge_heads(y) : y);
}

const Registration kRows({
    {"Attention",
     23,
     {3, 7},
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size "
     "right_window_size",
     attention_op},
    {"RotaryEmbedding",
     23,
     {3, 4},
     "interleaved num_heads rotary_embedding_dim",
     rotary_embedding,
     {.statistics = inputs({1, 2})}},
    {"FlexAttention",
     1,
     {3},
     "scale softmax_precision score_mod prob_mod",
     flex_attention,
     {.domain = "ai.onnx.preview"}},
});

}  // namespace

Tensor split_heads(const Tensor& x, int64_t heads) {
  SORUS_EXPECT(x.dim() == 3 && heads > 0 && x.size(2) % heads == 0, "shape {} does not hold {} heads for each step",
               x.sizes(), heads);
  return transpose(unflatten(x, 2, {heads, x.size(2) / heads}), 1, 2);
}

Tensor merge_heads(const Tensor& x) { return flatten(transpose(x, 1, 2), 2); }

Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const int64_t pairs = cosines.size(-1);
  const Shape most = {heads.size(0), heads.size(2), pairs};
  SORUS_EXPECT(cosines.dim() == 3 && sines.sizes() == cosines.sizes() && pairs <= heads.size(3) / 2 &&
                   is_broadcastable_to(cosines.sizes(), most),
               "angles of shapes {} and {} do not fit heads of shape {}", cosines.sizes(), sines.sizes(),
               heads.sizes());
  const Tensor wide = widened(heads), by_cos = unsqueeze(cosines, 1), by_sin = unsqueeze(sines, 1);
  const Tensor a = interleaved ? slice(wide, 3, 0, 2 * pairs, 2) : narrow(wide, 3, 0, pairs);
  const Tensor b = interleaved ? slice(wide, 3, 1, 2 * pairs, 2) : narrow(wide, 3, pairs, pairs);
  std::vector<Tensor> parts = {a * by_cos - b * by_sin, a * by_sin + b * by_cos};
  if (interleaved) parts = {flatten(stack(parts, 4), 3)};
  if (2 * pairs < heads.size(3)) parts.push_back(slice(wide, 3, 2 * pairs));
  return to(parts.size() == 1 ? parts[0] : cat(parts, 3), heads.dtype());
}

Attention::Attention(Tensor query, Tensor key, Tensor value, std::optional<double> scale, double softcap)
    : query_(std::move(query)), key_(std::move(key)), value_(std::move(value)), softcap_(softcap) {
  SORUS_EXPECT(query_.dim() == 4 && key_.dim() == 4 && value_.dim() == 4 && key_.size(0) == query_.size(0) &&
                   key_.size(1) > 0 && query_.size(1) % key_.size(1) == 0 && key_.size(3) == query_.size(3) &&
                   key_.sizes().first(3) == value_.sizes().first(3),
               "queries, keys and values of shapes {}, {} and {} do not fit together", query_.sizes(), key_.sizes(),
               value_.sizes());
  scale_ = scale.value_or(1 / std::sqrt(static_cast<double>(query_.size(3))));
}

void Attention::allow_only(const Tensor& mask) {
  const Shape scores = {query_.size(0), query_.size(1), num_queries(), num_keys()};
  SORUS_EXPECT(is_broadcastable_to(mask.sizes(), scores), "a mask of shape {} does not broadcast to {}", mask.sizes(),
               scores);
  allowed_ = both(allowed_, mask);
}

void Attention::add_bias(const Tensor& bias) {
  const Shape scores = {query_.size(0), query_.size(1), num_queries(), num_keys()};
  SORUS_EXPECT(is_broadcastable_to(bias.sizes(), scores), "a mask of shape {} does not broadcast to {}", bias.sizes(),
               scores);
  bias_ = plus(bias.dtype() == query_.dtype() ? bias : to(bias, compute_dtype(query_.dtype())), bias_);
}

Tensor Attention::reach_mask(const Operand& offset, int64_t left, int64_t right) const {
  const Tensor own =
      unsqueeze(positions(num_queries(), query_), 1) + (offset.is_tensor() ? along(offset.tensor(), 0, 4) : offset);
  const Tensor ahead = positions(num_keys(), key_) - own;
  if (left < 0) return le(ahead, right);
  return right < 0 ? ge(ahead, -left) : logical_and(le(ahead, right), ge(ahead, -left));
}

void Attention::limit_reach(const Operand& offset, int64_t left, int64_t right) {
  if (left < 0 && right < 0) return;
  if (left < 0 && !offset.is_tensor()) {
    if (right >= num_keys() - 1 - offset.scalar().to_int()) return;  // As when decoding one step.
    if (right == 0 && offset.scalar().to_int() == 0) {
      is_causal_ = true;
      return;
    }
  }
  allow_only(reach_mask(offset, left, right));
}

Tensor Attention::all_allowed() const { return is_causal_ ? both(allowed_, reach_mask(0, -1, 0)) : allowed_; }

Tensor Attention::result() const {
  if (softcap_ > 0) return result_with(Stage::Weights).first;
  const bool only_causal = is_causal_ && !allowed_.defined() && !bias_.defined();
  const Tensor allowed = only_causal ? Tensor() : all_allowed();
  const Tensor mask = !bias_.defined() ? allowed : allowed.defined() ? where(allowed, bias_, -INFINITY) : bias_;
  return scaled_dot_product_attention(
      query_, key_, to(value_, query_.dtype()),
      {.attn_mask = mask, .is_causal = only_causal, .scale = scale_, .enable_gqa = key_.size(1) != query_.size(1)});
}

std::pair<Tensor, Tensor> Attention::result_with(Stage stage, DType precision) const {
  const DType wide = compute_dtype(query_.dtype());
  const Tensor product = matmul(to(query_, wide) * scale_, adjoint(for_each_query_head(to(key_, wide), query_)));
  const Tensor capped = softcap_ > 0 ? tanh(product / softcap_) * softcap_ : product;
  const Tensor allowed = all_allowed();
  const Tensor masked = allowed.defined() ? where(allowed, plus(capped, bias_), -INFINITY) : plus(capped, bias_);
  const Tensor blind = all(isneginf(masked), -1, true);
  const Tensor weights =
      to(masked_fill(softmax(masked_fill(masked, blind, 0), -1, promote_types(wide, precision)), blind, 0), wide);
  const Tensor stages[] = {product, capped, masked, weights};
  return {to(matmul(weights, for_each_query_head(to(value_, wide), query_)), query_.dtype()),
          to(stages[static_cast<size_t>(stage)], query_.dtype())};
}

}  // namespace sorus::onnx
