#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct AttentionAttributes {
  bool is_causal;
  bool keeps_statistics;
};

/// Inputs: query [..., heads, L, E], key [..., shared, S, E] and value [..., shared, S, V], none empty, of one dtype
/// that is computed in float32; and an optional mask, bool or floating-point, that broadcasts to [..., heads, L, S].
/// `shared` divides `heads`; matrices have neither. Scalar: the scale.
/// Outputs: the result [..., heads, L, V] and, if they are kept, the float32 statistics [..., heads, L, 2] of each
/// softmax: what was subtracted from its scores, and the factor that normalised their exponentials.
extern const Primitive attention;

/// Inputs: those of `attention`, its two outputs, and the result's gradient. Scalar: the scale.
/// Outputs: the gradients of query, key and value. If the caller gives them, they may have any strides.
extern const Primitive attention_backward;

/// Contiguous, except that a 4-d result of the query's shape follows the order of its strides.
Layout attention_result(const Layout& query, int64_t value_features);

}  // namespace sorus::prim
