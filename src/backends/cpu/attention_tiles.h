// What the attention kernels share. Scores are computed transposed, as keys @ queries.T, one tile at a time. Only the
// queries then need transposing, and keys and values are the operands that `multiply` takes with any strides.
#pragma once

#include "backends/cpu/attention_simd.h"
#include "backends/cpu/gemm_pack.h"
#include "core/function_ref.h"
#include "primitives/primitive.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// The keys that are worked on together.
inline constexpr int64_t kKeyTile = 128;

/// A tensor of the attention primitives as one matrix for each query head.
class HeadMatrices {
 public:
  explicit HeadMatrices(MatrixStack stack)
      : stack_(std::move(stack)), access_(stack_.matrix), by_query_(stack_.matrix.transposed()) {}

  /// In bytes.
  int64_t offset(int64_t head, int64_t row, int64_t column = 0) const {
    return stack_.offset(head) + stack_.matrix.offset(row, column);
  }
  const MatrixAccess<float>& rows() const { return access_; }
  /// Like `MatrixAccess::view`, but rows that lie far apart are gathered too: they would crowd into few cache sets.
  Block<const float> gather(const char* source, int64_t rows, int64_t columns, float* buffer) const;
  /// Between this tensor's rows and a buffer's columns. `spare` has room for the block.
  void read_transposed(const char* source, QueryColumns target) const;
  void write_transposed(QueryColumns source, char* target, float* spare) const;

 private:
  MatrixStack stack_;
  MatrixAccess<float> access_;
  MatrixAccess<float> by_query_;
};

/// The sizes of an attention call. Its leading dimensions end in the key's heads and the query heads that share each.
struct AttentionShape {
  /// With `groups_as_queries`, the single queries of the heads that share a key become the queries of one head.
  explicit AttentionShape(const Signature& signature, bool groups_as_queries = false);

  HeadMatrices per_query(const Layout& layout) const;
  HeadMatrices per_key(const Layout& layout) const;
  /// The queries of a head against the keys that they may see.
  double pairs() const;

  Shape leading;
  int64_t heads;
  int64_t group;
  int64_t queries;
  int64_t keys;
  int64_t features;
  int64_t value_features;
  bool is_causal;
  bool folds_group;
};

/// Keys against queries of one head. The queries are columns `skipped` and above of their tile.
struct ScoreTile {
  int64_t head;
  int64_t first_key;
  int64_t keys;
  int64_t first_query;
  int64_t queries;
  int64_t skipped = 0;
};

/// The part of a kernel that reads the four inputs that both primitives have.
class AttentionKernel : public Kernel {
 protected:
  AttentionKernel(const Signature& signature, bool groups_as_queries = false);

  /// Visits the parts of `tile` that causality does not hide, in the order of their keys.
  void for_each_visible(const ScoreTile& tile, FunctionRef<void(const ScoreTile& part)> visit) const;
  /// Whether the mask hides the whole tile. It reads only until it finds a key that is seen.
  bool is_masked(const Launch& launch, const ScoreTile& tile) const;
  /// Reads a tile's queries into the columns of `target`, and scales them.
  void read_queries(const Launch& launch, int64_t head, int64_t first, QueryColumns target) const;
  /// Fills `scores`, masks included. `keys` and `queries` start at the tile's first.
  void compute_scores(const Launch& launch, const ScoreTile& tile, Block<const float> keys, const float* queries,
                      float* scores) const;
  void split_workspace(const BufferLayout& buffers, int64_t tasks, double multiply_adds);
  void run_tasks(const Launch& launch, FunctionRef<void(int64_t task, float* share)> run) const;

  const GemmKernels<float>& gemm_;
  const AttentionSteps& steps_;
  AttentionShape shape_;
  HeadMatrices query_;
  HeadMatrices key_;
  HeadMatrices value_;
  HeadMatrices mask_;
  bool has_mask_;
  bool is_bool_mask_;

 private:
  int64_t tasks_ = 0;
  int64_t share_size_ = 0;
  int threads_ = 1;
};

}  // namespace sorus::cpu
