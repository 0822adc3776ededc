#include "primitives/attention.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/cpu/attention_decode.h"
#include "backends/cpu/attention_tiles.h"
#include "backends/cpu/registry.h"
#include "sorus/runtime.h"

namespace sorus::cpu {
namespace {

/// A task takes a few tiles of queries through all the keys, with a running softmax.
class TiledAttention final : public AttentionKernel {
 public:
  explicit TiledAttention(const Signature& signature)
      : AttentionKernel(signature, true), result_(shape_.per_query(signature.outputs[0])) {
    if (signature.outputs[1].present) statistics_.emplace(shape_.per_query(signature.outputs[1]));
    // More tiles in a task share the cost of fetching the keys, as long as there are tasks enough.
    const int64_t tiles = ceil_div(shape_.queries, kQueryTile);
    const int64_t task_tiles =
        std::clamp<int64_t>(shape_.heads * tiles / (4 * get_num_threads()), 1, std::min<int64_t>(tiles, 4));
    task_queries_ = task_tiles * kQueryTile;
    head_tasks_ = ceil_div(tiles, task_tiles);

    BufferLayout buffers;
    queries_ = buffers.add(task_queries_ * shape_.features);
    mixed_ = buffers.add(task_queries_ * shape_.value_features);
    maxima_ = buffers.add(task_queries_);
    sums_ = buffers.add(task_queries_);
    scores_ = buffers.add(kKeyTile * kQueryTile);
    keys_ = buffers.add(kKeyTile * round_up(shape_.features, 16));
    values_ = buffers.add(kKeyTile * round_up(shape_.value_features, 16));
    split_workspace(buffers, shape_.heads * head_tasks_,
                    shape_.heads * shape_.pairs() * (shape_.features + shape_.value_features));
  }

  void launch(const Launch& launch) const override {
    run_tasks(launch, [&](int64_t task, float* share) {
      // The last queries come first, because under a causal mask they take longest.
      const int64_t first = (head_tasks_ - 1 - task % head_tasks_) * task_queries_;
      attend(launch, task / head_tasks_, first, std::min(task_queries_, shape_.queries - first), share);
    });
  }

 private:
  /// The running state of one tile of queries.
  struct Running {
    float* queries;
    float* mixed;
    float* maxima;
    float* sums;
  };

  Running running(float* share, int64_t offset, int64_t skipped = 0) const {
    return {share + queries_ + offset * shape_.features + skipped,
            share + mixed_ + offset * shape_.value_features + skipped, share + maxima_ + offset + skipped,
            share + sums_ + offset + skipped};
  }

  void attend(const Launch& launch, int64_t head, int64_t first, int64_t count, float* share) const {
    std::fill_n(share + maxima_, task_queries_, -INFINITY);
    std::fill_n(share + sums_, task_queries_, 0.0F);
    for (int64_t offset = 0; offset < count; offset += kQueryTile) {
      read_queries(launch, head, first + offset,
                   {running(share, offset).queries, shape_.features, std::min(kQueryTile, count - offset)});
    }
    const int64_t seen = shape_.is_causal ? std::min(shape_.keys, first + count) : shape_.keys;
    for (int64_t key = 0; key < seen; key += kKeyTile) {
      const int64_t length = std::min(kKeyTile, seen - key);
      Block<const float> keys, values;
      for (int64_t offset = 0; offset < count; offset += kQueryTile) {
        const ScoreTile tile = {head, key, length, first + offset, std::min(kQueryTile, count - offset)};
        if (is_masked(launch, tile)) {
          if (key == 0) std::fill_n(running(share, offset).mixed, shape_.value_features * kQueryTile, 0.0F);
          continue;
        }
        if (values.data == nullptr) {
          keys = key_.gather(launch.input(1) + key_.offset(head, key), length, shape_.features, share + keys_);
          values =
              value_.gather(launch.input(2) + value_.offset(head, key), length, shape_.value_features, share + values_);
        }
        for_each_visible(tile, [&](const ScoreTile& part) {
          const Running state = running(share, offset, part.skipped);
          compute_scores(launch, part, keys.at(part.first_key - key, 0), state.queries, share + scores_);
          mix(part, values.at(part.first_key - key, 0), share + scores_, state);
        });
      }
    }
    for (int64_t offset = 0; offset < count; offset += kQueryTile) {
      finish(launch, head, first + offset, std::min(kQueryTile, count - offset), running(share, offset),
             share + values_);
    }
  }

  void mix(const ScoreTile& tile, Block<const float> values, float* scores, const Running& state) const {
    const bool is_first = tile.first_key == 0;
    steps_.exponentiate({scores, tile.keys, tile.queries}, state.maxima, state.sums, state.mixed,
                        is_first ? 0 : shape_.value_features);
    gemm_.multiply({.rows = shape_.value_features,
                    .columns = tile.queries,
                    .depth = tile.keys,
                    .a = {values.data, 1, values.stride},
                    .b = {scores, kQueryTile},
                    .c = {state.mixed, kQueryTile},
                    .addend = {is_first ? nullptr : state.mixed, kQueryTile}});
  }

  void finish(const Launch& launch, int64_t head, int64_t first, int64_t count, const Running& state,
              float* spare) const {
    float* factors = state.sums;
    for (int64_t i = 0; i < count; ++i) factors[i] = factors[i] == 0 ? 0 : 1 / factors[i];
    const QueryColumns mixed = {state.mixed, shape_.value_features, count};
    steps_.scale_queries(mixed, factors);
    result_.write_transposed(mixed, launch.output(0) + result_.offset(head, first), spare);
    if (!statistics_) return;
    auto* pairs = reinterpret_cast<float*>(launch.output(1) + statistics_->offset(head, first));
    for (int64_t i = 0; i < count; ++i) {
      pairs[2 * i] = state.maxima[i] == -INFINITY ? 0 : state.maxima[i];
      pairs[2 * i + 1] = factors[i];
    }
  }

  HeadMatrices result_;
  std::optional<HeadMatrices> statistics_;
  int64_t task_queries_;
  int64_t head_tasks_;
  // Offsets in a thread's share of the workspace.
  int64_t queries_;
  int64_t mixed_;
  int64_t maxima_;
  int64_t sums_;
  int64_t scores_;
  int64_t keys_;
  int64_t values_;
};

KernelPtr prepare_attention(const Signature& signature) {
  // Backward repeats the tiled kernel's sums, so only that one's statistics fit them exactly.
  if (!signature.outputs[1].present && AttentionShape(signature, true).queries <= gemm_kernels<float>().lanes / 2) {
    return prepare_few_query_attention(signature);
  }
  return std::make_unique<TiledAttention>(signature);
}

const Registration kAttention(prim::attention, prepare_attention);

}  // namespace
}  // namespace sorus::cpu
