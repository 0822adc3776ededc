#include "sorus/nn/transformer.h"

#include <cmath>
#include <limits>

#include "core/check.h"
#include "core/function_ref.h"
#include "core/layout.h"
#include "nn/parameters.h"
#include "sorus/nn/init.h"
#include "sorus/ops/attention.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/random.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/softmax.h"
#include "sorus/ops/view.h"

namespace sorus::nn {
namespace {

constexpr double kForbidden = -std::numeric_limits<double>::infinity();

int64_t checked_heads(int64_t embed_dim, int64_t num_heads) {
  SORUS_CHECK_AS(ValueError, embed_dim > 0 && num_heads > 0 && embed_dim % num_heads == 0,
                 "MultiheadAttention: {} features cannot be divided among {} heads", embed_dim, num_heads);
  return num_heads;
}

bool has_one_size(int64_t embed_dim, const MultiheadAttentionOptions& options) {
  return options.kdim.value_or(embed_dim) == embed_dim && options.vdim.value_or(embed_dim) == embed_dim;
}

Tensor projection_if(bool wanted, int64_t rows, int64_t columns) {
  return wanted ? init::xavier_uniform_(empty_parameter({rows, columns})) : Tensor();
}

/// Attention would broadcast a batch of one.
void check_sequences(const Tensor& query, const Tensor& other, bool batch_first) {
  const int64_t batch_dim = batch_first ? 0 : 1;
  SORUS_CHECK(other.dim() == query.dim() &&
                  (query.dim() == 2 || (query.dim() == 3 && other.size(batch_dim) == query.size(batch_dim))),
              "MultiheadAttention: expected sequences with 2 or 3 dimensions and one batch size, but got {} and {}",
              query.sizes(), other.sizes());
}

/// What to add to the scores of `query` and `key`, both [batch, heads, length, features]; undefined if nothing.
Tensor additive_mask(const AttentionMasks& masks, const Tensor& query, const Tensor& key) {
  const int64_t batch = query.size(0);
  const int64_t heads = query.size(1);
  const int64_t queries = query.size(2);
  const int64_t keys = key.size(2);
  Tensor total;
  const auto include = [&](const Tensor& mask) {
    SORUS_CHECK_AS(TypeError, mask.dtype() == DType::Bool || mask.is_floating_point(),
                   "MultiheadAttention: a mask must be bool or floating-point, but got {}", mask.dtype());
    const Tensor term = mask.is_floating_point() ? to(mask, query.dtype())
                                                 : masked_fill(new_zeros(query, mask.sizes()), mask, kForbidden);
    total = total.defined() ? total + term : term;
  };
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    const Shape full = {batch * heads, queries, keys};
    SORUS_CHECK(mask.sizes() == IntList(full) || mask.sizes() == IntList(full).last(2),
                "MultiheadAttention: expected an attn_mask of {} or {}, but got {}", IntList(full).last(2), full,
                mask.sizes());
    include(mask.dim() == 2 ? mask : unflatten(mask, 0, {batch, heads}));
  }
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    SORUS_CHECK(mask.sizes() == IntList({batch, keys}) || (batch == 1 && mask.sizes() == IntList(keys)),
                "MultiheadAttention: expected a key_padding_mask of [{}, {}], but got {}", batch, keys, mask.sizes());
    include(reshape(mask, {batch, 1, 1, keys}));
  }
  if (masks.is_causal) include(triu(new_full(query, {queries, keys}, kForbidden), 1));
  return total;
}

MultiheadAttention make_attention(int64_t d_model, int64_t nhead, const TransformerOptions& options) {
  return {d_model, nhead, {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm make_norm(int64_t d_model, const TransformerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

/// One residual block of an encoder or decoder layer.
template <class TransformerLayer>
Tensor residual(const TransformerLayer& layer, const Tensor& x, LayerNorm& norm,
                FunctionRef<Tensor(const Tensor&)> block) {
  const TransformerOptions& options = layer.options;
  const Tensor sum = x + dropout(block(options.norm_first ? norm(x) : x), options.dropout, layer.is_training());
  return options.norm_first ? sum : norm(sum);
}

template <class TransformerLayer>
Tensor feed_forward_block(const TransformerLayer& layer, const Tensor& x, LayerNorm& norm) {
  return residual(layer, x, norm, [&](const Tensor& y) {
    return layer.linear2(
        dropout(layer.options.activation(layer.linear1(y)), layer.options.dropout, layer.is_training()));
  });
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options)
    : embed_dim(embed_dim),
      num_heads(checked_heads(embed_dim, num_heads)),
      options(options),
      in_proj_weight(register_parameter(
          "in_proj_weight",
          projection_if(has_one_size(embed_dim, options), checked_mul("MultiheadAttention", 3, embed_dim), embed_dim))),
      q_proj_weight(
          register_parameter("q_proj_weight", projection_if(!in_proj_weight.defined(), embed_dim, embed_dim))),
      k_proj_weight(register_parameter(
          "k_proj_weight", projection_if(!in_proj_weight.defined(), embed_dim, options.kdim.value_or(embed_dim)))),
      v_proj_weight(register_parameter(
          "v_proj_weight", projection_if(!in_proj_weight.defined(), embed_dim, options.vdim.value_or(embed_dim)))),
      in_proj_bias(register_parameter("in_proj_bias", options.bias ? constant_parameter(3 * embed_dim, 0) : Tensor())),
      out_proj(add_module("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}))) {
  check_dropout("MultiheadAttention", options.dropout);
  if (options.bias) init::zeros_(out_proj.bias);
}

/// `which` is 0 for queries, 1 for keys and 2 for values.
Tensor MultiheadAttention::project(const Tensor& input, int64_t which) const {
  const auto part = [&](const Tensor& all) {
    return all.defined() ? narrow(all, 0, which * embed_dim, embed_dim) : all;
  };
  const Tensor separate[] = {q_proj_weight, k_proj_weight, v_proj_weight};
  return linear(input, in_proj_weight.defined() ? part(in_proj_weight) : separate[which], part(in_proj_bias));
}

/// To [batch, heads, length, features].
Tensor MultiheadAttention::split_heads(const Tensor& projected) const {
  const Tensor heads = unflatten(projected, -1, {num_heads, embed_dim / num_heads});
  if (projected.dim() == 2) return unsqueeze(transpose(heads, 0, 1), 0);
  return options.batch_first ? transpose(heads, 1, 2) : permute(heads, {1, 2, 0, 3});
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) {
  check_sequences(query, key, options.batch_first);
  check_sequences(query, value, options.batch_first);
  const bool one_product = in_proj_weight.defined() && query.is_same(key) && query.is_same(value);
  std::vector<Tensor> qkv = one_product ? chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1)
                                        : std::vector{project(query, 0), project(key, 1), project(value, 2)};
  for (Tensor& part : qkv) part = split_heads(part);

  const bool only_causal = masks.is_causal && !masks.attn_mask.defined() && !masks.key_padding_mask.defined();
  const Tensor attended =
      scaled_dot_product_attention(qkv[0], qkv[1], qkv[2],
                                   {.attn_mask = only_causal ? Tensor() : additive_mask(masks, qkv[0], qkv[1]),
                                    .dropout_p = is_training() ? options.dropout : 0,
                                    .is_causal = only_causal});
  const Tensor merged = options.batch_first ? transpose(attended, 1, 2) : permute(attended, {2, 0, 1, 3});
  return out_proj(reshape(merged, query.sizes()));
}

Tensor MultiheadAttention::attention_weights(const Tensor& query, const Tensor& key,
                                             const AttentionMasks& masks) const {
  check_sequences(query, key, options.batch_first);
  const Tensor q = split_heads(project(query, 0));
  const Tensor k = split_heads(project(key, 1));
  const Tensor scores = matmul(q, adjoint(k)) / std::sqrt(static_cast<double>(q.size(-1)));
  const Tensor mask = additive_mask(masks, q, k);
  if (!mask.defined()) return softmax(scores, -1);
  // A query that may attend to nothing gets zeros, as in `forward`.
  const Tensor blind = all(isneginf(mask), -1, true);
  return masked_fill(softmax(scores + masked_fill(mask, blind, 0), -1), blind, 0);
}

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options)
    : options(options),
      self_attn(add_module("self_attn", make_attention(d_model, nhead, options))),
      linear1(add_module("linear1", Linear(d_model, options.dim_feedforward, {.bias = options.bias}))),
      linear2(add_module("linear2", Linear(options.dim_feedforward, d_model, {.bias = options.bias}))),
      norm1(add_module("norm1", make_norm(d_model, options))),
      norm2(add_module("norm2", make_norm(d_model, options))) {}

Tensor TransformerEncoderLayer::forward(const Tensor& src, const AttentionMasks& masks) {
  const Tensor x = residual(*this, src, norm1, [&](const Tensor& y) { return self_attn(y, y, y, masks); });
  return feed_forward_block(*this, x, norm2);
}

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options)
    : options(options),
      self_attn(add_module("self_attn", make_attention(d_model, nhead, options))),
      multihead_attn(add_module("multihead_attn", make_attention(d_model, nhead, options))),
      linear1(add_module("linear1", Linear(d_model, options.dim_feedforward, {.bias = options.bias}))),
      linear2(add_module("linear2", Linear(options.dim_feedforward, d_model, {.bias = options.bias}))),
      norm1(add_module("norm1", make_norm(d_model, options))),
      norm2(add_module("norm2", make_norm(d_model, options))),
      norm3(add_module("norm3", make_norm(d_model, options))) {}

Tensor TransformerDecoderLayer::forward(const Tensor& tgt, const Tensor& memory, const AttentionMasks& tgt_masks,
                                        const AttentionMasks& memory_masks) {
  Tensor x = residual(*this, tgt, norm1, [&](const Tensor& y) { return self_attn(y, y, y, tgt_masks); });
  x = residual(*this, x, norm2, [&](const Tensor& y) { return multihead_attn(y, memory, memory, memory_masks); });
  return feed_forward_block(*this, x, norm3);
}

TransformerEncoder::TransformerEncoder(int64_t d_model, int64_t nhead, int64_t num_layers,
                                       const TransformerOptions& options, std::optional<LayerNorm> norm)
    : layers(add_module("layers", ModuleList<TransformerEncoderLayer>(
                                      num_layers, [&] { return TransformerEncoderLayer(d_model, nhead, options); }))),
      norm(norm ? &add_module("norm", std::move(*norm)) : nullptr) {}

Tensor TransformerEncoder::forward(const Tensor& src, const AttentionMasks& masks) {
  Tensor x = src;
  for (TransformerEncoderLayer& layer : layers) x = layer(x, masks);
  return norm ? (*norm)(x) : x;
}

TransformerDecoder::TransformerDecoder(int64_t d_model, int64_t nhead, int64_t num_layers,
                                       const TransformerOptions& options, std::optional<LayerNorm> norm)
    : layers(add_module("layers", ModuleList<TransformerDecoderLayer>(
                                      num_layers, [&] { return TransformerDecoderLayer(d_model, nhead, options); }))),
      norm(norm ? &add_module("norm", std::move(*norm)) : nullptr) {}

Tensor TransformerDecoder::forward(const Tensor& tgt, const Tensor& memory, const AttentionMasks& tgt_masks,
                                   const AttentionMasks& memory_masks) {
  Tensor x = tgt;
  for (TransformerDecoderLayer& layer : layers) x = layer(x, memory, tgt_masks, memory_masks);
  return norm ? (*norm)(x) : x;
}

}  // namespace sorus::nn
