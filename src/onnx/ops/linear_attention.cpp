#include <cmath>

#include "onnx/ops/attention.h"
#include "onnx/ops/common.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

/// One step at a time, in float32. `chunk_size` is only a hint.
void linear_attention(Context& c) {
  const int64_t query_heads = extent_attribute(c, "q_num_heads"), key_heads = extent_attribute(c, "kv_num_heads");
  const bool repeats = c.int_attribute("v_num_heads", 0) != 0;
  const int64_t heads = repeats ? extent_attribute(c, "v_num_heads") : key_heads;
  SORUS_EXPECT(repeats ? query_heads == key_heads && heads % key_heads == 0 : query_heads % key_heads == 0,
               "{} query heads, {} key heads and {} value heads do not fit together", query_heads, key_heads, heads);
  const size_t rule = position_among(c, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule == 0 || rule == 1, corrects = rule == 0 || rule == 2;
  SORUS_EXPECT(c.has_input(4) == decays && c.has_input(5) == corrects,
               "the gated rules, and only they, take a decay; and the delta rules a beta");

  const auto by_head = [&](size_t index, int64_t count) { return split_heads(widened(real_input(c, index)), count); };
  Tensor query = by_head(0, query_heads), key = by_head(1, key_heads);
  const Tensor value = by_head(2, heads);
  const int64_t batch = query.size(0), steps = query.size(2), key_size = query.size(3), value_size = value.size(3);
  SORUS_EXPECT(key_size > 0 && value_size > 0, "the heads must not be empty");
  expect_shape("the key's heads", key, {batch, key_heads, steps, key_size});
  expect_shape("the value's heads", value, {batch, heads, steps, value_size});
  if (repeats) {
    query = repeat_interleave(query, heads / key_heads, 1);
    key = repeat_interleave(key, heads / key_heads, 1);
  }
  const int64_t group = query.size(1) / heads;
  query = unflatten(query, 1, {heads, group});
  Tensor decay, rate;
  if (decays) {
    decay = exp(by_head(4, heads));
    expect_shape("the decay's heads", decay, {batch, heads, steps, decay.size(3) == 1 ? 1 : key_size});
  }
  if (corrects) {
    rate = by_head(5, c.tensor(5).size(-1) == 1 ? 1 : heads);
    expect_shape("beta's heads", rate, {batch, rate.size(1), steps, 1});
  }
  const Tensor past = c.optional_tensor(3);
  const Shape state_sizes = {batch, heads, key_size, value_size};
  expect_shape("past_state", past, state_sizes);
  Tensor state = past.defined() ? to(past, query.dtype()) : new_zeros(query, state_sizes);

  std::vector<Tensor> outputs, states;
  for (int64_t step = 0; step < steps && batch > 0; ++step) {
    const Tensor k = narrow(key, 2, step, 1);
    Tensor v = narrow(value, 2, step, 1);
    if (decays) state = state * adjoint(narrow(decay, 2, step, 1));
    if (corrects) v = narrow(rate, 2, step, 1) * (v - matmul(k, state));
    state = addcmul(state, adjoint(k), v);
    outputs.push_back(flatten(matmul(select(query, 3, step), state), 1));
    if (c.wants_output(2)) states.push_back(state);
  }
  const double given = c.float_attribute("scale", 0),
               scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(key_size));
  const DType dtype = c.tensor(0).dtype(), state_dtype = past.defined() ? past.dtype() : dtype;
  c.output(to(outputs.empty()
                  ? new_zeros(query, {batch, steps, checked_numel("LinearAttention", {heads, group, value_size})})
                  : stack(outputs, 1) * scale,
              dtype));
  c.output(to(state, state_dtype));
  if (!c.wants_output(2)) return;
  c.output(to(states.empty() ? new_zeros(query, {batch, steps, heads, key_size, value_size}) : stack(states, 1),
              state_dtype));
}

const Registration kRows({
    {"LinearAttention",
     27,
     {3, 6},
     "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule",
     linear_attention},
});

}  // namespace
}  // namespace sorus::onnx
