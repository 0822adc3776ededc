#include "backends/cpu/attention_tiles.h"

#include <cmath>

#include "backends/cpu/gemm_plan.h"
#include "primitives/attention.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

/// The mask as a tensor of the scores' shape. If there is none, that of a single number.
Layout broadcast_mask(const Signature& signature, int64_t keys) {
  const Layout mask = signature.inputs[3].present ? signature.inputs[3] : Layout();
  Shape sizes = signature.inputs[0].sizes;
  sizes.back() = keys;
  return {mask.dtype, sizes, broadcast_strides(mask, sizes)};
}

/// With two dimensions where the heads were: those that have a key of their own, and the `group` that shares each.
Layout split_heads(Layout layout, int64_t group) {
  if (layout.dim() == 2) return layout;
  const int64_t heads = layout.dim() - 3;
  layout.sizes.insert(layout.sizes.end() - 2, group);
  layout.strides.insert(layout.strides.end() - 2, layout.strides[heads]);
  layout.sizes[heads] /= group;
  layout.strides[heads] *= group;
  return layout;
}

}  // namespace

Block<const float> HeadMatrices::gather(const char* source, int64_t rows, int64_t columns, float* buffer) const {
  const Block<float> dense = {buffer, round_up(columns, 16)};
  if (stack_.matrix.row_stride <= dense.stride) return access_.view(source, rows, columns, dense);
  access_.read(source, rows, columns, dense);
  return dense;
}

void HeadMatrices::read_transposed(const char* source, QueryColumns target) const {
  by_query_.read(source, target.rows, target.queries, {target.data, kQueryTile});
}

void HeadMatrices::write_transposed(QueryColumns source, char* target, float* spare) const {
  const Block<float> rows = access_.is_block()
                                ? Block<float>{reinterpret_cast<float*>(target), stack_.matrix.row_stride}
                                : Block<float>{spare, source.rows};
  gemm_kernels<float>().transpose(source.rows, source.queries, {source.data, kQueryTile}, rows);
  if (!access_.is_block()) access_.write(rows, source.queries, source.rows, target);
}

AttentionShape::AttentionShape(const Signature& signature, bool groups_as_queries) {
  const Layout& query = signature.inputs[0];
  const Layout& key = signature.inputs[1];
  const int64_t dims = query.dim();
  group = dims > 2 ? query.sizes[dims - 3] / key.sizes[dims - 3] : 1;
  queries = query.sizes[dims - 2];
  keys = key.sizes[dims - 2];
  features = query.sizes.back();
  value_features = signature.inputs[2].sizes.back();
  is_causal = signature.attributes.as<prim::AttentionAttributes>().is_causal;
  folds_group = groups_as_queries && group > 1 && queries == 1 && !is_causal;
  leading = IntList(key.sizes).drop_last(2);
  if (dims > 2) leading.push_back(folds_group ? 1 : group);
  if (folds_group) queries = group;
  heads = checked_numel("attention", leading);
}

HeadMatrices AttentionShape::per_query(const Layout& layout) const {
  Layout split = split_heads(layout, group);
  if (folds_group) {
    std::swap(split.sizes[split.dim() - 3], split.sizes[split.dim() - 2]);
    std::swap(split.strides[split.dim() - 3], split.strides[split.dim() - 2]);
  }
  return HeadMatrices(MatrixStack::of(split, leading));
}

HeadMatrices AttentionShape::per_key(const Layout& layout) const {
  return HeadMatrices(MatrixStack::of(split_heads(layout, 1), leading));
}

double AttentionShape::pairs() const {
  const auto seen = static_cast<double>(is_causal ? std::min(keys, queries) : keys);
  return seen * queries - (is_causal ? seen * (seen - 1) / 2 : 0);
}

AttentionKernel::AttentionKernel(const Signature& signature, bool groups_as_queries)
    : gemm_(gemm_kernels<float>()),
      steps_(attention_steps()),
      shape_(signature, groups_as_queries),
      query_(shape_.per_query(signature.inputs[0])),
      key_(shape_.per_key(signature.inputs[1])),
      value_(shape_.per_key(signature.inputs[2])),
      mask_(shape_.per_query(broadcast_mask(signature, shape_.keys))),
      has_mask_(signature.inputs[3].present),
      is_bool_mask_(has_mask_ && signature.inputs[3].dtype == DType::Bool) {}

void AttentionKernel::for_each_visible(const ScoreTile& tile, FunctionRef<void(const ScoreTile& part)> visit) const {
  if (!shape_.is_causal) return visit(tile);
  // The first half of the queries sees none of the keys from the middle of the diagonal on.
  constexpr int64_t kHalf = kQueryTile / 2;
  const int64_t end = std::min(tile.first_key + tile.keys, tile.first_query + tile.queries);
  const int64_t middle = std::max(tile.first_key, std::min(tile.first_query + kHalf, end));
  if (tile.first_key < middle) {
    visit({tile.head, tile.first_key, middle - tile.first_key, tile.first_query, tile.queries});
  }
  if (middle < end) visit({tile.head, middle, end - middle, tile.first_query + kHalf, tile.queries - kHalf, kHalf});
}

bool AttentionKernel::is_masked(const Launch& launch, const ScoreTile& tile) const {
  if (!has_mask_) return false;
  const float hidden = is_bool_mask_ ? 0 : -INFINITY;
  // Later queries usually see more.
  for (int64_t query = mask_.rows().layout().row_stride == 0 ? 0 : tile.queries - 1; query >= 0; --query) {
    float row[kKeyTile];
    mask_.rows().read(launch.input(3) + mask_.offset(tile.head, tile.first_query + query, tile.first_key), 1, tile.keys,
                      {row, kKeyTile});
    int seen = 0;
    for (int64_t key = 0; key < tile.keys; ++key) seen += row[key] != hidden;
    if (seen > 0) return false;
  }
  return true;
}

void AttentionKernel::read_queries(const Launch& launch, int64_t head, int64_t first, QueryColumns target) const {
  query_.read_transposed(launch.input(0) + query_.offset(head, first), target);
  const Block<float> block = {target.data, kQueryTile};
  gemm_.combine(target.rows, target.queries, static_cast<float>(launch.scalars[0].to_double()), block, 0, {}, block);
}

void AttentionKernel::compute_scores(const Launch& launch, const ScoreTile& tile, Block<const float> keys,
                                     const float* queries, float* scores) const {
  const QueryColumns columns = {scores, tile.keys, tile.queries};
  if (has_mask_) {
    mask_.read_transposed(launch.input(3) + mask_.offset(tile.head, tile.first_query, tile.first_key), columns);
    if (is_bool_mask_) steps_.mask_to_bias(scores, tile.keys * kQueryTile);
  }
  gemm_.multiply({.rows = tile.keys,
                  .columns = tile.queries,
                  .depth = shape_.features,
                  .a = {keys.data, keys.stride, 1},
                  .b = {queries, kQueryTile},
                  .c = {scores, kQueryTile},
                  .addend = {has_mask_ ? scores : nullptr, kQueryTile}});
  if (shape_.is_causal) steps_.hide_future(columns, tile.first_key - tile.first_query);
}

void AttentionKernel::split_workspace(const BufferLayout& buffers, int64_t tasks, double multiply_adds) {
  tasks_ = tasks;
  share_size_ = buffers.size();
  threads_ = static_cast<int>(std::min<int64_t>(tasks, threads_for_cycles(multiply_adds / gemm_.lanes)));
  needs_ = {.workspace_bytes = checked_mul("attention", share_size_, threads_ * int64_t{sizeof(float)}),
            .flops = 2 * multiply_adds};
}

void AttentionKernel::run_tasks(const Launch& launch, FunctionRef<void(int64_t task, float* share)> run) const {
  parallel_tasks(tasks_, threads_, [&](int64_t task, int worker) {
    run(task, static_cast<float*>(launch.workspace) + worker * share_size_);
  });
}

}  // namespace sorus::cpu
