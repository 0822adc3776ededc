#include "sorus/ops/attention.h"

#include <cmath>

#include "autograd/tape.h"
#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "ops/autocast.h"
#include "ops/schema/row.h"
#include "primitives/attention.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/random.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/softmax.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

constexpr const char* kOp = "scaled_dot_product_attention";

/// The query has the result's leading dimensions. So have the key and the value, but for their heads.
struct Operands {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
};

Tensor with_leading(const Tensor& tensor, IntList leading) {
  if (tensor.sizes().drop_last(2) == leading) return tensor;
  Shape sizes = leading;
  sizes.append(tensor.sizes().last(2));
  return expand(tensor, sizes);
}

/// Gives each query head its own copy of the head that it shares.
Tensor repeat_heads(const Tensor& tensor, const Tensor& query) {
  if (query.dim() == 2 || tensor.size(-3) == query.size(-3)) return tensor;
  return repeat_interleave(tensor, query.size(-3) / tensor.size(-3), -3);
}

void check_operands(const Operands& x) {
  SORUS_CHECK(x.query.is_floating_point() && x.key.dtype() == x.query.dtype() && x.value.dtype() == x.query.dtype(),
              "{}: query, key and value must have one floating-point dtype, but are {}, {} and {}", kOp,
              x.query.dtype(), x.key.dtype(), x.value.dtype());
  SORUS_CHECK(
      x.query.dim() >= 2 && x.key.dim() >= 2 && x.value.dim() >= 2 && x.query.size(-1) == x.key.size(-1) &&
          x.key.size(-2) == x.value.size(-2),
      "{}: query, key and value must have shapes [..., L, E], [..., S, E] and [..., S, V], but have {}, {} and {}", kOp,
      x.query.sizes(), x.key.sizes(), x.value.sizes());
  if (!x.mask.defined()) return;
  const DType dtype = x.mask.dtype();
  SORUS_CHECK(dtype == DType::Bool || dtype == DType::Float32 || dtype == x.query.dtype(),
              "{}: the mask must be bool, float32 or of the query's dtype {}, but is {}", kOp, x.query.dtype(), dtype);
}

/// Returns the heads that the key and the value then have.
int64_t share_heads(Operands& x) {
  SORUS_CHECK_AS(IndexError, x.query.dim() > 2 && x.key.dim() > 2 && x.value.dim() > 2,
                 "{}: enable_gqa needs a dimension of heads, but the shapes are {}, {} and {}", kOp, x.query.sizes(),
                 x.key.sizes(), x.value.sizes());
  const int64_t heads = x.query.size(-3);
  for (const int64_t shared : {x.key.size(-3), x.value.size(-3)}) {
    SORUS_CHECK(shared == heads || (shared > 0 && heads % shared == 0),
                "{}: the {} heads of the key or the value must divide the query's {}", kOp, shared, heads);
  }
  if (x.key.size(-3) != x.value.size(-3)) {
    x.key = repeat_heads(x.key, x.query);
    x.value = repeat_heads(x.value, x.query);
  }
  return x.key.size(-3);
}

/// Returns whether any operand was broadcast.
bool broadcast_operands(Operands& x, bool enable_gqa) {
  const int64_t shared = enable_gqa ? share_heads(x) : 0;
  Shape leading = x.query.sizes().drop_last(2);
  bool differ = false;
  for (const Tensor* tensor : {&x.key, &x.value}) {
    Shape sizes = tensor->sizes().drop_last(2);
    if (enable_gqa) sizes.back() = leading.back();
    if (sizes == leading) continue;
    leading = broadcast_sizes(kOp, leading, sizes);
    differ = true;
  }
  x.query = with_leading(x.query, leading);
  if (enable_gqa) leading.back() = shared;
  x.key = with_leading(x.key, leading);
  x.value = with_leading(x.value, leading);
  if (x.mask.defined()) {
    Shape scores = x.query.sizes();
    scores.back() = x.key.size(-2);
    SORUS_CHECK(is_broadcastable_to(x.mask.sizes(), scores),
                "{}: a mask of shape {} cannot be broadcast to the scores' shape {}", kOp, x.mask.sizes(), scores);
  }
  return differ;
}

Tensor decomposed(const Operands& x, double scale, bool is_causal, double dropout_p) {
  const DType wide = compute_dtype(x.query.dtype());
  Tensor scores = matmul(to(x.query, wide) * scale, adjoint(repeat_heads(to(x.key, wide), x.query)));
  if (x.mask.defined()) {
    scores = x.mask.dtype() == DType::Bool ? where(x.mask, scores, -INFINITY) : scores + to(x.mask, wide);
  }
  if (is_causal) {
    scores = masked_fill(scores, triu(new_ones(scores, scores.sizes().last(2), {.dtype = DType::Bool}), 1), -INFINITY);
  }
  const Tensor sees_nothing = all(isneginf(scores), -1, true);
  const Tensor weights = masked_fill(softmax(masked_fill(scores, sees_nothing, 0), -1), sees_nothing, 0);
  return to(matmul(dropout(weights, dropout_p), repeat_heads(to(x.value, wide), x.query)), x.query.dtype());
}

void fused_gradient(Backward& back, double scale, bool is_causal) {
  const Operands x = {back.saved(0), back.saved(1), back.saved(2), back.saved(3)};
  if (Backward::higher_order()) {
    return back.through({x.query, x.key, x.value}, [&](TensorList inputs) {
      return decomposed({inputs[0], inputs[1], inputs[2], x.mask}, scale, is_causal, 0);
    });
  }
  Outputs grads = run({.primitive = prim::attention_backward,
                       .attributes = prim::AttentionAttributes{is_causal, true},
                       .inputs = {x.query, x.key, x.value, x.mask, back.saved(4), back.saved(5), back.grad()},
                       .scalars = {scale}});
  for (size_t i = 0; i < grads.size(); ++i) {
    if (back.needs(i)) back.set(i, std::move(grads[i]));
  }
}

Tensor fused(const Operands& x, double scale, bool is_causal) {
  const bool records = needs_grad({x.query, x.key, x.value});
  const Outputs outputs = run({.primitive = prim::attention,
                               .attributes = prim::AttentionAttributes{is_causal, records},
                               .inputs = {x.query, x.key, x.value, x.mask},
                               .scalars = {scale}});
  if (records) {
    record("ScaledDotProductAttentionBackward", {x.query, x.key, x.value}, {outputs[0]},
           {x.query, x.key, x.value, x.mask, outputs[0], outputs[1]},
           [scale, is_causal](Backward& back) { fused_gradient(back, scale, is_causal); });
  }
  return outputs[0];
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  Operands x = {autocast_narrow(query), autocast_narrow(key), autocast_narrow(value), options.attn_mask};
  // The kernel reads a float32 mask as it is, where narrowing it could turn a large number into an infinity.
  if (x.mask.defined() && x.mask.dtype() != DType::Float32) x.mask = autocast_narrow(x.mask);
  const Autocast off(std::nullopt);
  check_operands(x);
  SORUS_CHECK(options.dropout_p >= 0 && options.dropout_p <= 1, "{}: dropout_p must be from 0 to 1, but is {}", kOp,
              options.dropout_p);
  const bool was_broadcast = broadcast_operands(x, options.enable_gqa);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(x.query.size(-1))));

  if (options.dropout_p > 0 || needs_grad({x.mask}) || x.query.numel() == 0 || x.value.numel() == 0) {
    return decomposed(x, scale, options.is_causal, options.dropout_p);
  }
  Tensor result;
  if (x.query.dtype() == DType::Float64) {
    result = allocate(prim::attention_result(layout_of(x.query), x.value.size(-1)), x.query.device());
    copy_(result, decomposed(x, scale, options.is_causal, 0));
  } else {
    result = fused(x, scale, options.is_causal);
  }
  return was_broadcast ? contiguous(result) : result;
}

namespace {

const schema::Rows kRows = {
    {"nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, "
     "scale=None, enable_gqa=False)",
     kFunction,
     +[](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attn_mask, double dropout_p,
         bool is_causal, std::optional<double> scale, bool enable_gqa) {
       return scaled_dot_product_attention(query, key, value, {attn_mask, dropout_p, is_causal, scale, enable_gqa});
     }},
};

}  // namespace
}  // namespace sorus
