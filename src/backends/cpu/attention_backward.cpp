#include <algorithm>

#include "backends/cpu/attention_tiles.h"
#include "backends/cpu/registry.h"
#include "primitives/attention.h"

namespace sorus::cpu {
namespace {

/// A task owns one head of keys and values, whose gradients it gathers over all the queries that see them. It finds
/// the weights again, tile by tile, from the statistics.
class AttentionBackward final : public AttentionKernel {
 public:
  explicit AttentionBackward(const Signature& signature)
      : AttentionKernel(signature),
        result_(shape_.per_query(signature.inputs[4])),
        statistics_(shape_.per_query(signature.inputs[5])),
        result_grad_(shape_.per_query(signature.inputs[6])),
        query_grad_(shape_.per_query(signature.outputs[0])),
        key_grad_(shape_.per_key(signature.outputs[1])),
        value_grad_(shape_.per_key(signature.outputs[2])),
        key_stride_(round_up(shape_.features, 16)),
        value_stride_(round_up(shape_.value_features, 16)) {
    BufferLayout buffers;
    const int64_t all_keys = checked_mul("attention", shape_.keys, key_stride_);
    const int64_t all_values = checked_mul("attention", shape_.keys, value_stride_);
    at_ = {.keys = buffers.add(all_keys),
           .values = buffers.add(all_values),
           .key_grads = buffers.add(all_keys),
           .value_grads = buffers.add(all_values),
           .query_rows = buffers.add(kQueryTile * key_stride_),
           .query_columns = buffers.add(kQueryTile * key_stride_),
           .query_grads = buffers.add(kQueryTile * key_stride_),
           .grad_rows = buffers.add(kQueryTile * value_stride_),
           .grad_columns = buffers.add(kQueryTile * value_stride_),
           .statistics = buffers.add(3 * kQueryTile),
           .weights = buffers.add(kKeyTile * kQueryTile),
           .score_grads = buffers.add(kKeyTile * kQueryTile)};
    split_workspace(buffers, shape_.heads / shape_.group,
                    shape_.heads * shape_.pairs() * (3 * shape_.features + 2 * shape_.value_features));
  }

  void launch(const Launch& launch) const override {
    run_tasks(launch, [&](int64_t task, float* share) { differentiate_group(launch, task * shape_.group, share); });
  }

 private:
  /// Offsets in a thread's share of the workspace.
  struct Buffers {
    int64_t keys;
    int64_t values;
    int64_t key_grads;
    int64_t value_grads;
    int64_t query_rows;
    int64_t query_columns;
    int64_t query_grads;
    int64_t grad_rows;
    int64_t grad_columns;
    /// Three rows: the two statistics, and each result's dot product with its gradient.
    int64_t statistics;
    int64_t weights;
    int64_t score_grads;
  };

  /// The rows that the products read.
  struct Rows {
    Block<const float> keys;
    Block<const float> values;
    Block<const float> queries;
    Block<const float> grads;
  };

  void differentiate_group(const Launch& launch, int64_t first_head, float* share) const {
    const int64_t keys = shape_.keys;
    const auto scale = static_cast<float>(launch.scalars[0].to_double());
    Rows rows = {
        .keys = key_.gather(launch.input(1) + key_.offset(first_head, 0), keys, shape_.features, share + at_.keys),
        .values = value_.gather(launch.input(2) + value_.offset(first_head, 0), keys, shape_.value_features,
                                share + at_.values)};
    const Block<float> key_grads = {share + at_.key_grads, key_stride_};
    const Block<float> value_grads = {share + at_.value_grads, value_stride_};
    std::fill_n(key_grads.data, keys * key_stride_, 0.0F);
    std::fill_n(value_grads.data, keys * value_stride_, 0.0F);

    for (int64_t head = first_head; head < first_head + shape_.group; ++head) {
      for (int64_t first = 0; first < shape_.queries; first += kQueryTile) {
        const int64_t count = std::min(kQueryTile, shape_.queries - first);
        read_tile(launch, head, first, count, rows, share);
        for (int64_t key = 0; key < keys; key += kKeyTile) {
          const ScoreTile tile = {head, key, std::min(kKeyTile, keys - key), first, count};
          if (!is_masked(launch, tile)) {
            for_each_visible(tile, [&](const ScoreTile& part) { differentiate_tile(launch, part, rows, share); });
          } else if (key == 0) {
            std::fill_n(share + at_.query_grads, shape_.features * kQueryTile, 0.0F);
          }
        }
        const Block<float> query_grads = {share + at_.query_grads, kQueryTile};
        gemm_.combine(shape_.features, count, scale, query_grads, 0, {}, query_grads);
        query_grad_.write_transposed({query_grads.data, shape_.features, count},
                                     launch.output(0) + query_grad_.offset(head, first), share + at_.query_rows);
      }
    }
    gemm_.combine(keys, shape_.features, scale, key_grads, 0, {}, key_grads);
    key_grad_.rows().write(key_grads, keys, shape_.features, launch.output(1) + key_grad_.offset(first_head, 0));
    value_grad_.rows().write(value_grads, keys, shape_.value_features,
                             launch.output(2) + value_grad_.offset(first_head, 0));
  }

  void read_tile(const Launch& launch, int64_t head, int64_t first, int64_t count, Rows& rows, float* share) const {
    const int64_t width = shape_.value_features;
    rows.queries =
        query_.gather(launch.input(0) + query_.offset(head, first), count, shape_.features, share + at_.query_rows);
    read_queries(launch, head, first, {share + at_.query_columns, shape_.features, count});
    rows.grads =
        result_grad_.gather(launch.input(6) + result_grad_.offset(head, first), count, width, share + at_.grad_rows);

    float* statistics = share + at_.statistics;
    statistics_.read_transposed(launch.input(5) + statistics_.offset(head, first), {statistics, 2, count});
    const Block<const float> results =
        result_.gather(launch.input(4) + result_.offset(head, first), count, width, share + at_.grad_columns);
    for (int64_t i = 0; i < count; ++i) {
      gemm_.dots({.rows = 1,
                  .columns = 1,
                  .depth = width,
                  .a = {results.at(i, 0).data, 0, 1},
                  .b = rows.grads.at(i, 0),
                  .c = {statistics + 2 * kQueryTile + i}});
    }
    gemm_.transpose(count, width, rows.grads, {share + at_.grad_columns, kQueryTile});
  }

  void differentiate_tile(const Launch& launch, const ScoreTile& tile, const Rows& rows, float* share) const {
    const Block<const float> keys = rows.keys.at(tile.first_key, 0);
    const Block<const float> values = rows.values.at(tile.first_key, 0);
    float* weights = share + at_.weights;
    float* score_grads = share + at_.score_grads;
    compute_scores(launch, tile, keys, share + at_.query_columns + tile.skipped, weights);
    gemm_.multiply({.rows = tile.keys,
                    .columns = tile.queries,
                    .depth = shape_.value_features,
                    .a = {values.data, values.stride, 1},
                    .b = {share + at_.grad_columns + tile.skipped, kQueryTile},
                    .c = {score_grads, kQueryTile}});
    const float* statistics = share + at_.statistics + tile.skipped;
    steps_.differentiate({weights, tile.keys, tile.queries}, score_grads, statistics, statistics + kQueryTile,
                         statistics + 2 * kQueryTile);

    const auto add_to_keys = [&](const float* factors, Block<const float> per_query, int64_t width, Block<float> sums) {
      gemm_.multiply({.rows = tile.keys,
                      .columns = width,
                      .depth = tile.queries,
                      .a = {factors, kQueryTile, 1},
                      .b = per_query.at(tile.skipped, 0),
                      .c = sums.at(tile.first_key, 0),
                      .addend = sums.at(tile.first_key, 0)});
    };
    add_to_keys(weights, rows.grads, shape_.value_features, {share + at_.value_grads, value_stride_});
    add_to_keys(score_grads, rows.queries, shape_.features, {share + at_.key_grads, key_stride_});
    float* query_grads = share + at_.query_grads + tile.skipped;
    gemm_.multiply({.rows = shape_.features,
                    .columns = tile.queries,
                    .depth = tile.keys,
                    .a = {keys.data, 1, keys.stride},
                    .b = {score_grads, kQueryTile},
                    .c = {query_grads, kQueryTile},
                    .addend = {tile.first_key > 0 ? query_grads : nullptr, kQueryTile}});
  }

  HeadMatrices result_;
  HeadMatrices statistics_;
  HeadMatrices result_grad_;
  HeadMatrices query_grad_;
  HeadMatrices key_grad_;
  HeadMatrices value_grad_;
  int64_t key_stride_;
  int64_t value_stride_;
  Buffers at_;
};

KernelPtr prepare_attention_backward(const Signature& signature) {
  return std::make_unique<AttentionBackward>(signature);
}

const Registration kAttentionBackward(prim::attention_backward, prepare_attention_backward);

}  // namespace
}  // namespace sorus::cpu
