// The steps of attention that lie between its matrix products.
#pragma once

#include <cstdint>

namespace sorus::cpu {

/// The queries that are worked on together.
inline constexpr int64_t kQueryTile = 64;

/// A buffer with one column for each query and rows of `kQueryTile`. A lane then follows one query, so a softmax needs
/// no sum across lanes. The steps may read and write unused columns, up to a whole vector.
struct QueryColumns {
  float* data;
  int64_t rows;
  int64_t queries;
};

/// The sum of the exponentials of a row's scores, less `shift`.
struct RowTotal {
  float shift;
  float sum;
};

struct AttentionSteps {
  /// Turns a bool mask that was read as zeros and ones into what it adds to the scores.
  void (*mask_to_bias)(float* values, int64_t count);
  /// Sets the score of key k for query q to minus infinity where k + `lead` > q.
  void (*hide_future)(QueryColumns scores, int64_t lead);
  /// One step of a running softmax. It raises `maxima`, turns the scores into their exponentials, adds those to `sums`,
  /// and rescales the `features` rows of `mixed` that have been gathered so far.
  void (*exponentiate)(QueryColumns scores, float* maxima, float* sums, float* mixed, int64_t features);
  void (*scale_queries)(QueryColumns values, const float* factors);
  /// Turns scores into weights, and the weights' gradients into those of the scores. `deltas` are the weighted means
  /// of the former.
  void (*differentiate)(QueryColumns scores, float* grads, const float* shifts, const float* factors,
                        const float* deltas);
  /// The softmax of one query's scores, which are all zero if they were all minus infinity.
  RowTotal (*softmax_row)(float* scores, int64_t keys);
};

const AttentionSteps& attention_steps();

}  // namespace sorus::cpu
