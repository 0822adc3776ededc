// How a product is cut up. What decides the order of a sum (method, parts, depth of a block) follows from the layouts
// alone; only the division of the output among tasks looks at the thread count and the caches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "backends/cpu/gemm_pack.h"
#include "backends/cpu/gemm_shared.h"

namespace sorus::cpu {

/// `c = alpha * a @ b + beta * addend` for each of `batches` matrices; `c` is dense.
struct GemmProblem {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  MatrixStack a;
  MatrixStack b;
  MatrixStack addend;
  MatrixLayout c;
  bool has_addend;
  /// False if alpha and beta are 1.
  bool scaled;
  /// Whether the addend is `c` itself.
  bool accumulates = false;
  /// Whether `b` is a `PackedMatrix`, whatever its layout says.
  bool is_b_packed = false;
  /// Whether the workspace may hold whole operands, packed once for all tasks.
  bool may_share = false;

  /// The same numbers as the transposed product of the transposed operands.
  GemmProblem transposed() const;
};

enum class GemmMethod : uint8_t {
  Packed,     ///< `multiply`, on blocks of `b` that are packed into L2.
  Prepacked,  ///< `multiply`, on the blocks of a `PackedMatrix`.
  InPlace,    ///< `multiply`, on a `b` that is small or is used by too few rows to repay packing.
  Streamed,   ///< `stream`: few rows against a row-major `b` that is too large for the cache.
  Spread,     ///< `spread`: such a product where the rows of `b` would crowd into a few sets of L1.
  RowSums,    ///< `row_sums`: very few rows against such a `b`, or against a narrow one.
  Dots,       ///< `dots`: few rows against a column-major `b`.
};

struct GemmPlan {
  /// Rows are handled in bands of this many: a multiple of the usual strip's rows and of every vector's lanes.
  static constexpr int64_t kBandRows = 48;

  /// Part of one matrix of the result.
  struct Region {
    int64_t batch;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;

    Region band(int64_t first, int64_t count) const { return {batch, row + first, count, column, columns}; }
  };

  /// A block of the depth, for the region of a task, whose part of the sum goes on until `end`.
  struct Pass {
    Region region;
    int64_t part;
    int64_t start;
    int64_t depth;
    int64_t end;

    bool is_last() const { return start + depth == end; }
  };

  /// As the tasks see it: in the orientation in which it is computed, and with the packed forms of shared operands.
  GemmProblem problem;
  /// Whether that is the transpose of the product asked for, so that `a` and `b` have changed places.
  bool swapped;
  /// The layouts, as given, of operands that all threads pack together before the tasks start: `a` as `PackedRows`, and
  /// `b` as a `PackedMatrix`.
  std::optional<MatrixLayout> shared_a, shared_b;
  GemmMethod method;
  bool pack_a;
  /// Whether both operands are packed as pairs of bfloat16.
  bool in_pairs;
  /// Whether sums gather in a buffer, because `c` or the addend needs more than `BlockProduct` can do.
  bool staged;
  /// Whether the blocks that are packed, or were, are fetched during the work on the blocks before them.
  bool looks_ahead;

  /// A long sum with few results is split into parts, which are added at the end.
  int64_t parts;
  int64_t part_depth;
  int64_t block_depth;

  /// A task computes one block of one part of one matrix. Blocks are whole numbers of these units.
  int64_t row_unit;
  int64_t column_unit;
  int64_t row_blocks;
  int64_t column_blocks;
  int threads;

  /// The elements that this much of the depth takes once it is packed.
  int64_t packed_depth(int64_t depth) const { return in_pairs ? (depth + 1) / 2 : depth; }
  bool one_pass() const { return block_depth == part_depth; }
  int64_t tasks() const { return problem.batches * parts * row_blocks * column_blocks; }
  Pass first_pass(int64_t task) const;
  /// The pass after this one in its task.
  Pass deeper(Pass pass) const;
  int64_t most_rows() const;
  int64_t most_columns() const;
};

/// What planning needs to know of `GemmKernels`.
struct GemmTile {
  DType dtype;
  int64_t lanes;
  int64_t rows;
  int64_t columns;
};

GemmPlan plan_gemm(const GemmProblem& problem, const GemmTile& tile);

/// Of the `PackedMatrix` that `prim::pack_matrix` gives.
int64_t prepacked_block_depth(int64_t depth);

/// How many threads repay their start for work of this many cycles.
int threads_for_cycles(double cycles);

}  // namespace sorus::cpu
