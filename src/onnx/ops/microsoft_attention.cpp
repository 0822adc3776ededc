// The attention operators that ONNX Runtime's optimizers write.
#include <algorithm>

#include "onnx/ops/attention.h"
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

/// Zero stands for the default.
std::optional<double> scale_of(const NodeInfo& node) {
  const double scale = node.float_attribute("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// A vector holds where each sample's keys end, and perhaps then where they start. Otherwise a zero marks padding.
Tensor real_keys(const Tensor& mask, int64_t batch, int64_t keys) {
  SORUS_CHECK_AS(
      NotImplementedError,
      mask.dim() == 2 || mask.dim() == 3 || (mask.dim() == 1 && (mask.numel() == batch || mask.numel() == 2 * batch)),
      "a mask of shape {} is not supported", mask.sizes());
  if (mask.dim() > 1) return unsqueeze(gt(mask.dim() == 2 ? unsqueeze(mask, 1) : mask, 0), 1);
  const Tensor key = positions(keys, mask), before_end = lt(key, along(narrow(mask, 0, 0, batch), 0, 4));
  return mask.numel() == batch ? before_end : logical_and(before_end, ge(key, along(slice(mask, 0, batch), 0, 4)));
}

/// The key and the value start with `past` steps. In both operators, input 5 is a bias.
Tensor attend(const Context& c, const Tensor& query, const Tensor& key, const Tensor& value, int64_t past,
              size_t mask_input) {
  Attention attention(query, key, value, scale_of(c));
  if (c.has_input(mask_input)) {
    const Tensor real = real_keys(index_input(c, mask_input), query.size(0), key.size(2));
    attention.add_bias(masked_fill(new_zeros(widened(query), real.sizes()), logical_not(real),
                                   c.float_attribute("mask_filter_value", -10000)));
  }
  if (c.has_input(5)) attention.add_bias(real_input(c, 5));
  if (flag(c, "unidirectional")) attention.limit_reach(past, -1, 0);
  return merge_heads(attention.result());
}

void check_projecting(const NodeInfo& node) {
  refuse_attributes(node, {"do_rotary", "past_present_share_buffer"});
  refuse_inputs_from(node, 6);
}

void projecting_attention(Context& c) {
  expect_rank("the weights", c.tensor(1), 2);
  const Tensor projected = linear(real_input(c, 0), t(c.tensor(1)), c.optional_tensor(2));
  std::vector<int64_t> sizes = c.ints_attribute("qkv_hidden_sizes");
  if (sizes.empty()) sizes.assign(3, projected.size(-1) / 3);
  SORUS_EXPECT(sizes.size() == 3, "'qkv_hidden_sizes' must have three values, but is {}", sizes);
  std::vector<Tensor> qkv = split_with_sizes(projected, sizes, -1);
  for (Tensor& x : qkv) x = split_heads(x, extent_attribute(c, "num_heads"));
  const Tensor past = c.optional_tensor(4);
  expect_rank("the past", past, 5);
  for (int64_t i = 0; i < 2 && past.defined(); ++i) qkv[i + 1] = cat({select(past, 0, i), qkv[i + 1]}, 2);
  c.output(attend(c, qkv[0], qkv[1], qkv[2], past.defined() ? past.size(3) : 0, 3));
  if (c.wants_output(1)) c.output(stack({qkv[1], qkv[2]}));
}

void check_multi_head(const NodeInfo& node) {
  refuse_inputs_from(node, 8);
  SORUS_CHECK_AS(NotImplementedError, !node.wants_output(3), "the output 'qk' is not supported");
}

void multi_head_attention(Context& c) {
  SORUS_CHECK_AS(NotImplementedError, c.has_input(1) && c.has_input(2),
                 "packed queries, keys and values are not supported");
  SORUS_EXPECT(c.has_input(6) == c.has_input(7), "past_key and past_value go together");
  Tensor qkv[3];
  int64_t start = 0;
  for (size_t i = 0; i < 3; ++i) {
    qkv[i] = real_input(c, i);
    if (i > 0 && qkv[i].dim() == 4) continue;  // From a cache, so it has its heads and its bias.
    expect_rank("each of the query, the key and the value", qkv[i], 3);
    const int64_t width = qkv[i].size(2);
    if (c.has_input(3)) qkv[i] = qkv[i] + narrow(c.tensor(3), 0, start, width);
    qkv[i] = split_heads(qkv[i], extent_attribute(c, "num_heads"));
    start += width;
  }
  for (size_t i = 1; i < 3 && c.has_input(6); ++i) qkv[i] = cat({c.tensor(5 + i), qkv[i]}, 2);
  c.output(attend(c, qkv[0], qkv[1], qkv[2], c.has_input(6) ? c.tensor(6).size(2) : 0, 4));
  c.output(qkv[1]);
  c.output(qkv[2]);
}

void check_group_query(const NodeInfo& node) {
  refuse_attributes(node, {"qk_output", "sliding_window_cache"});
  refuse_inputs_from(node, 11);
  SORUS_CHECK_AS(NotImplementedError, node.int_attribute("smooth_softmax", 0) != 1, "smooth_softmax is not supported");
  SORUS_CHECK_AS(NotImplementedError, flag(node, "causal", true), "causal=0 is not supported");
}

/// Each sample's new steps follow its own past, which may be shorter than the cache.
void group_query_attention(Context& c) {
  const int64_t query_heads = extent_attribute(c, "num_heads"), shared_heads = extent_attribute(c, "kv_num_heads");
  std::vector<Tensor> qkv =
      c.has_input(1) ? std::vector{split_heads(real_input(c, 0), query_heads), split_heads(c.tensor(1), shared_heads),
                                   split_heads(c.tensor(2), shared_heads)}
                     : split_with_sizes(split_heads(real_input(c, 0), query_heads + 2 * shared_heads),
                                        {query_heads, shared_heads, shared_heads}, 1);
  const int64_t batch = qkv[0].size(0), steps = qkv[0].size(2), total = int_input(c, 6);
  const Tensor lengths = reshape(to(index_input(c, 5), DType::Int64), {batch}) + 1;
  const Tensor past = steps == total ? zeros_like(lengths) : lengths - steps;  // Only a first prompt may be padded.
  const Tensor places = unsqueeze(past, 1) + positions(steps, past);
  for (size_t i = 0; i < 2 && flag(c, "do_rotary"); ++i) {
    const Tensor ids = c.has_input(9) ? index_input(c, 9) : places;
    qkv[i] = rotated(qkv[i], embedding(ids, c.tensor(7)), embedding(ids, c.tensor(8)), flag(c, "rotary_interleaved"));
  }
  for (size_t i = 1; i < 3; ++i) {
    const Tensor old = c.has_input(2 + i) ? c.tensor(2 + i) : narrow(qkv[i], 2, 0, 0);
    expect_rank("the past", old, 4);
    expect_shape("the past", old, {batch, shared_heads, old.size(2), qkv[i].size(3)});
    const Tensor cache = pad_axis(old, 2, 0, std::max(total, old.size(2)) - old.size(2));
    const Tensor kept = masked_fill(cache, ge(along(positions(cache.size(2), past), 2, 4), along(past, 0, 4)), 0);
    qkv[i] = scatter(kept, 2, expand_as(reshape(places, {batch, 1, steps, 1}), qkv[i]), qkv[i]);
  }
  Attention attention(qkv[0], narrow(qkv[1], 2, 0, total), narrow(qkv[2], 2, 0, total), scale_of(c),
                      c.float_attribute("softcap", 0));
  const int64_t window = c.int_attribute("local_window_size", -1);
  SORUS_EXPECT(window == -1 || window > 0, "'local_window_size' must be positive or -1, but is {}", window);
  attention.limit_reach(steps == total ? Operand(0) : past, window - (window > 0), 0);
  if (c.has_input(10)) attention.add_bias(real_input(c, 10));
  c.output(merge_heads(attention.result()));
  c.output(qkv[1]);
  c.output(qkv[2]);
}

void check_rotary(const NodeInfo& node) {
  refuse_attributes(node, {"is_packed_batching"});
  SORUS_CHECK_AS(NotImplementedError, node.float_attribute("scale", 1) == 1, "the attribute 'scale' is not supported");
}

void rotary_embedding(Context& c) {
  const Tensor &x = real_input(c, 0), &cosines = c.tensor(2);
  expect_rank("cos_cache", cosines, 2);
  const int64_t given = c.int_attribute("rotary_embedding_dim", 0), pairs = cosines.size(1);
  SORUS_CHECK_AS(NotImplementedError, pairs > 0 && (given == 0 || (given % 2 == 0 && given / 2 == pairs)),
                 "cos_cache of shape {} must have one angle for each pair of {} features", cosines.sizes(), given);
  const int64_t count = c.int_attribute("num_heads", 0);
  const Tensor heads = x.dim() == 3 ? split_heads(x, count > 0 ? count : x.size(2) / pairs / 2) : x;
  expect_rank("the input", heads, 4);
  SORUS_EXPECT((count == 0 || count == heads.size(1)) && (given != 0 || heads.size(3) / 2 == pairs),
               "the attributes and cos_cache do not fit heads of shape {}", heads.sizes());
  Tensor ids = index_input(c, 1);
  if (ids.dim() < 2) ids = unsqueeze(scalar_input(c, 1) + positions(heads.size(2), x), 0);
  const Tensor y = rotated(heads, embedding(ids, cosines), embedding(ids, c.tensor(3)), flag(c, "interleaved"));
  c.output(x.dim() == 3 ? merge_heads(y) : y);
}

const Registration kRows({
    {"Attention",
     1,
     {2, 7},
     "num_heads scale unidirectional mask_filter_value qkv_hidden_sizes do_rotary rotary_embedding_dim "
     "past_present_share_buffer",
     projecting_attention,
     {.check = check_projecting, .domain = kMicrosoft}},
    {"MultiHeadAttention",
     1,
     {1, 10},
     "num_heads scale unidirectional mask_filter_value",
     multi_head_attention,
     {.check = check_multi_head, .domain = kMicrosoft}},
    {"GroupQueryAttention",
     1,
     {1, 17},
     "num_heads kv_num_heads scale softcap causal local_window_size do_rotary rotary_interleaved smooth_softmax "
     "qk_output sliding_window_cache",
     group_query_attention,
     {.settings = inputs({6}), .statistics = inputs({7, 8}), .check = check_group_query, .domain = kMicrosoft}},
    {"RotaryEmbedding",
     1,
     {4},
     "interleaved num_heads rotary_embedding_dim scale is_packed_batching",
     rotary_embedding,
     {.statistics = inputs({2, 3}), .check = check_rotary, .domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
