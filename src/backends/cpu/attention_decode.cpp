// Each query has a row of scores, and keys and values stream by once. A long cache is cut into parts, by its length
// alone, so that a few heads can keep many threads busy.
#include "backends/cpu/attention_decode.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/attention_tiles.h"
#include "core/check.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kPartKeys = 4 * kKeyTile;

class FewQueryAttention final : public AttentionKernel {
 public:
  explicit FewQueryAttention(const Signature& signature)
      : AttentionKernel(signature, true),
        result_(shape_.per_query(signature.outputs[0])),
        dots_(key_.rows().dots()),
        seen_(shape_.is_causal ? std::min(shape_.keys, shape_.queries) : shape_.keys),
        parts_(std::max<int64_t>(ceil_div(seen_, kPartKeys), 1)),
        score_stride_(round_up(std::min(seen_, kPartKeys), 16)),
        partial_size_(round_up(shape_.queries * (shape_.value_features + 2), 16)) {
    const int64_t width = std::max(shape_.features, shape_.value_features);
    BufferLayout buffers;
    rows_ = buffers.add(shape_.queries * width);
    scores_ = buffers.add(shape_.queries * score_stride_);
    converted_ = buffers.add(kKeyTile * width);
    // Fetching a key takes as long as a few queries take to use it.
    split_workspace(buffers, shape_.heads * parts_,
                    4.0 * shape_.heads * (shape_.queries + 1) * seen_ * (shape_.features + shape_.value_features));
    partials_ = needs_.workspace_bytes / int64_t{sizeof(float)};
    if (parts_ > 1)
      needs_.workspace_bytes += checked_mul("attention", shape_.heads * parts_, partial_size_ * int64_t{sizeof(float)});
  }

  void launch(const Launch& launch) const override {
    run_tasks(launch, [&](int64_t task, float* share) { attend(launch, task / parts_, task % parts_, share); });
    if (parts_ == 1) return;
    parallel_for(shape_.heads, ceil_div(1 << 14, parts_ * partial_size_), [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) merge(launch, head);
    });
  }

 private:
  /// What one part gives: a result and a total for each query.
  struct Partial {
    Block<float> mixed;
    RowTotal* totals;
  };

  Partial partial(const Launch& launch, int64_t head, int64_t part) const {
    float* first = static_cast<float*>(launch.workspace) + partials_ + (head * parts_ + part) * partial_size_;
    return {{first, shape_.value_features},
            reinterpret_cast<RowTotal*>(first + shape_.queries * shape_.value_features)};
  }

  /// Leaves out the masked keys at the end, such as the unused part of a cache.
  ScoreTile keys_seen(const Launch& launch, int64_t head, int64_t part) const {
    const int64_t begin = part * kPartKeys;
    int64_t end = std::min(seen_, begin + kPartKeys);
    for (const int64_t unit : {kKeyTile, int64_t{16}}) {
      while (end > begin) {
        const int64_t first = (end - 1) / unit * unit;
        if (!is_masked(launch, {head, first, end - first, 0, shape_.queries})) break;
        end = first;
      }
    }
    return {head, begin, end - begin, 0, shape_.queries};
  }

  void attend(const Launch& launch, int64_t head, int64_t part, float* share) const {
    const ScoreTile tile = keys_seen(launch, head, part);
    const Block<float> scores = {share + scores_, score_stride_};
    const Partial result = parts_ > 1 ? partial(launch, head, part) : Partial{{share + rows_, shape_.value_features}};
    score(launch, tile, scores, share);
    for (int64_t query = 0; query < shape_.queries; ++query) {
      float* row = scores.at(query, 0).data;
      if (shape_.is_causal) std::fill(row + std::min(query + 1, tile.keys), row + tile.keys, -INFINITY);
      const RowTotal total = steps_.softmax_row(row, tile.keys);
      if (result.totals) result.totals[query] = total;
    }
    mix(launch, tile, scores, result.mixed, share);
    if (parts_ == 1) write(launch, head, result.mixed);
  }

  void score(const Launch& launch, const ScoreTile& tile, Block<float> scores, float* share) const {
    const int64_t features = shape_.features;
    const Block<float> queries = {share + rows_, features};
    gemm_.combine(shape_.queries, features, static_cast<float>(launch.scalars[0].to_double()),
                  query_.rows().view(launch.input(0) + query_.offset(tile.head, 0), shape_.queries, features, queries),
                  0, {}, queries);
    if (has_mask_) {
      mask_.rows().read(launch.input(3) + mask_.offset(tile.head, 0, tile.first_key), shape_.queries, tile.keys,
                        scores);
      if (is_bool_mask_) steps_.mask_to_bias(scores.data, shape_.queries * scores.stride);
    }
    for (int64_t key = 0; key < tile.keys; key += kKeyTile) {
      const int64_t length = std::min(kKeyTile, tile.keys - key);
      const char* keys = launch.input(1) + key_.offset(tile.head, tile.first_key + key);
      dots_({.rows = shape_.queries,
             .columns = length,
             .depth = features,
             .a = {queries.data, features, 1},
             .b = key_.rows().view_as_stored(keys, length, features, {share + converted_, features}),
             .c = scores.at(0, key),
             .addend = has_mask_ ? scores.at(0, key) : Block<float>()});
    }
  }

  void mix(const Launch& launch, const ScoreTile& tile, Block<const float> weights, Block<float> mixed,
           float* share) const {
    const int64_t features = shape_.value_features;
    // One query's sums are too few for `multiply` to hide their latency.
    if (shape_.queries == 1 && value_.rows().layout().column_stride == 1 && features % prim::kBlockCodes == 0) {
      const char* values = launch.input(2) + value_.offset(tile.head, tile.first_key);
      return value_.rows().row_sums()({.rows = 1,
                                       .columns = features,
                                       .depth = tile.keys,
                                       .a = {weights.data, 0, 1},
                                       .b = value_.rows().view_as_stored(values, tile.keys, features, {}),
                                       .c = mixed});
    }
    std::fill_n(mixed.data, shape_.queries * features, 0.0F);
    for (int64_t key = 0; key < tile.keys; key += kKeyTile) {
      const int64_t length = std::min(kKeyTile, tile.keys - key);
      const char* values = launch.input(2) + value_.offset(tile.head, tile.first_key + key);
      gemm_.multiply({.rows = shape_.queries,
                      .columns = features,
                      .depth = length,
                      .a = {weights.data + key, weights.stride, 1},
                      .b = value_.rows().view(values, length, features, {share + converted_, features}),
                      .c = mixed,
                      .addend = mixed});
    }
  }

  /// The mean of the parts' results, weighted by their totals. It gathers in the first.
  void merge(const Launch& launch, int64_t head) const {
    const Block<float> merged = partial(launch, head, 0).mixed;
    for (int64_t query = 0; query < shape_.queries; ++query) {
      const auto total_of = [&](int64_t part) { return partial(launch, head, part).totals[query]; };
      float shift = -INFINITY;
      for (int64_t part = 0; part < parts_; ++part) {
        if (total_of(part).sum != 0) shift = std::max(shift, total_of(part).shift);
      }
      const auto weight_of = [&](int64_t part) {
        const RowTotal total = total_of(part);
        return total.sum == 0 ? 0 : total.sum * std::exp(total.shift - shift);
      };
      double sum = 0;
      for (int64_t part = 0; part < parts_; ++part) sum += weight_of(part);
      const Block<float> row = merged.at(query, 0);
      for (int64_t part = 0; part < parts_ && sum != 0; ++part) {
        gemm_.combine(1, shape_.value_features, static_cast<float>(weight_of(part) / sum),
                      partial(launch, head, part).mixed.at(query, 0), 1, part > 0 ? row : Block<float>(), row);
      }
    }
    write(launch, head, merged);
  }

  void write(const Launch& launch, int64_t head, Block<const float> mixed) const {
    result_.rows().write(mixed, shape_.queries, shape_.value_features, launch.output(0) + result_.offset(head, 0));
  }

  HeadMatrices result_;
  GemmKernels<float>::Product dots_;
  int64_t seen_;
  int64_t parts_;
  int64_t score_stride_;
  int64_t partial_size_;
  // Offsets in a thread's share of the workspace.
  int64_t rows_;
  int64_t scores_;
  int64_t converted_;
  /// The offset in the workspace of what follows all the shares.
  int64_t partials_;
};

}  // namespace

KernelPtr prepare_few_query_attention(const Signature& signature) {
  return std::make_unique<FewQueryAttention>(signature);
}

}  // namespace sorus::cpu
