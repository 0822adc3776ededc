#include "backends/cpu/gemm_plan.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/gemm_few_rows.h"
#include "backends/cpu/gemm_pairs.h"
#include "primitives/matmul.h"
#include "sorus/runtime.h"

namespace sorus::cpu {
namespace {

// Costs are in cycles, where a core does one vector multiply-add a cycle. They need only rank the choices.
constexpr double kCopyCycles = 6;        // to copy a vector
constexpr double kTransposeCycles = 10;  // to transpose a vector's worth of elements
constexpr double kGatherCycles = 1.5;    // to move a single element
constexpr double kDotCycles = 5;         // to reduce and store one dot product
constexpr double kFetchCycles = 1.5;     // to wait for a vector of an unpacked `a`
constexpr double kRowCycles = 8;         // to start on a row of tiles
constexpr double kTaskCycles = 400;
constexpr double kForkCycles = 5000;  // for threads to start on a stage, and to wait for the last of them

/// A sum up to this deep takes one pass over `c`. Deeper ones go in blocks that leave room in L2 for more columns.
constexpr int64_t kOnePassDepth = 1024;
constexpr int64_t kBlockDepth = 512;
/// For an `a` that is costly to fetch. That is repeated for each block of columns, which can then be wider.
constexpr int64_t kShallowDepth = 256;
/// Dot products keep a sum in each lane, so they can go further.
constexpr int64_t kDotDepth = 4096;
/// Rows of a streamed `b` that are read side by side. Fewer read faster, but take more passes over `c`.
constexpr int64_t kStreamDepth = 32;

/// An unpacked `b` of up to these sizes stays in L1, and in L2.
constexpr int64_t kTinyBytes = 16 << 10;
constexpr int64_t kCachedBytes = 512 << 10;
/// The most rows for which `b` stays unpacked, when it is cached and when it is not.
constexpr int64_t kCachedRows = 64;
constexpr int64_t kStreamedRows = 32;
/// Rows of `b` that lie a multiple of this apart meet in so few sets of L1 that each strip would fetch them again.
constexpr int64_t kCrowdingBytes = 1024;
/// The fewest rows that repay a copy of those.
constexpr int64_t kSpreadRows = 15;
/// The most rows for `row_sums`.
constexpr int64_t kSummedRows = 6;
constexpr int64_t kNarrowSummedRows = 10;
/// The most lines of a column-major `a` that stay cached whatever their distance.
constexpr int64_t kScatteredLines = 64;

/// The largest operand that is packed whole. A larger one would leave the last cache before it is read.
constexpr int64_t kSharedBytes = 8 << 20;
/// With no more columns than one block has, each row of `a` is packed once anyway.
constexpr int64_t kUnsharedColumns = 256;
/// Threads read a shared `b` from each other's caches, which the estimates leave out.
constexpr double kSharingHandicap = 1.05;

/// Whole tiles of dot products.
constexpr int64_t kDotColumnUnit = 24;
constexpr int64_t kCyclesPerThread = 5000;
constexpr int64_t kTasksPerThread = 8;
/// The most rows whose sums a thread keeps in its buffer from pass to pass.
constexpr int64_t kStagedRows = 512;

/// The share of L2 for a block of `b`. The rest is for `a` and `c` as they pass through.
int64_t block_bytes() {
  static const int64_t bytes = [] {
    int64_t cache = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return cache > 0 ? std::clamp<int64_t>(cache / 2, 128 << 10, 1 << 20) : 256 << 10;
  }();
  return bytes;
}

/// The length of a piece when `total` is cut into equal ones of at most about `most`.
int64_t even_piece(int64_t total, int64_t most, int64_t unit = 16) {
  return std::min(total, round_up(ceil_div(total, ceil_div(total, most)), unit));
}

int64_t block_start(int64_t block, int64_t blocks, int64_t total, int64_t unit) {
  if (block == blocks) return total;
  return block == 0 ? 0 : std::min(total, ceil_div(total, unit) * block / blocks * unit);
}

int64_t largest_block(int64_t blocks, int64_t total, int64_t unit) {
  return std::min(total, ceil_div(ceil_div(total, unit), blocks) * unit);
}

class Planner {
 public:
  Planner(const GemmProblem& problem, const GemmTile& tile, bool swapped, bool by_dots)
      : tile_(tile), plan_{.problem = swapped ? problem.transposed() : problem, .swapped = swapped} {
    choose_method(by_dots);
    cut_depth();
    const GemmProblem& p = plan_.problem;
    plan_.staged = !is_block(p.c) || p.scaled || (p.has_addend && !is_block(p.addend.matrix));
    // Smaller operands are likely to be in L2 already.
    const int64_t packed_elements = p.depth * (p.columns + (plan_.pack_a ? p.rows : 0));
    plan_.looks_ahead = (plan_.method == GemmMethod::Packed || p.is_b_packed) &&
                        packed_elements * element_size(tile_.dtype) > 2 * block_bytes();
  }

  double cycles() const {
    const GemmProblem& p = plan_.problem;
    return compute_cycles(p.rows, p.columns) + pack_b_cycles(p.columns);
  }

  GemmPlan finish() {
    const GemmProblem& p = plan_.problem;
    // It deepens the blocks, so this choice must not look at the threads.
    if (plan_.pack_a && is_scattered_ && p.columns > kUnsharedColumns && p.depth >= kShallowDepth &&
        can_share(p.rows * p.depth)) {
      share_a();
    }
    const double alone = cut_output();
    if (plan_.row_blocks > 1 && can_share(p.depth * p.columns)) {
      Planner sharing = *this;
      sharing.share_b();
      const double packing = pack_b_cycles(p.columns) / plan_.threads + kForkCycles;
      if ((packing + sharing.cut_output()) * kSharingHandicap < alone) return std::move(sharing.plan_);
    }
    return std::move(plan_);
  }

 private:
  bool can_share(int64_t elements) const {
    return plan_.problem.may_share && plan_.problem.batches == 1 && plan_.parts == 1 &&
           plan_.method == GemmMethod::Packed && !plan_.in_pairs && elements > 0 &&
           elements * element_size(tile_.dtype) <= kSharedBytes;
  }

  /// Otherwise each block of columns transposes `a` anew.
  void share_a() {
    GemmProblem& p = plan_.problem;
    plan_.shared_a = std::exchange(p.a.matrix, {tile_.dtype, PackedRows{p.rows, p.depth}.stride(), 1});
    plan_.pack_a = is_scattered_ = false;
    cut_depth();
  }

  /// Otherwise each block of rows packs `b` anew. The blocks along the depth stay, and with them the results.
  void share_b() {
    plan_.shared_b = plan_.problem.b.matrix;
    plan_.problem.is_b_packed = true;
    plan_.method = GemmMethod::Prepacked;
  }

  bool sums_rows() const { return plan_.method == GemmMethod::RowSums; }
  bool streams() const {
    return plan_.method == GemmMethod::Streamed || plan_.method == GemmMethod::Spread || sums_rows();
  }
  bool is_block(const MatrixLayout& matrix) const { return matrix.dtype == tile_.dtype && matrix.column_stride == 1; }

  double read_cycles(const MatrixLayout& matrix, int64_t rows, int64_t columns) const {
    const auto vectors = static_cast<double>(ceil_div(columns, tile_.lanes));
    if (matrix.column_stride == 1) return kCopyCycles * rows * vectors;
    if (matrix.row_stride == 1) return kTransposeCycles * round_up(rows, tile_.lanes) * vectors;
    return kGatherCycles * rows * columns;
  }

  /// Fetching a row of `a` and starting on its tiles, which each block of columns does anew.
  double row_cycles(int64_t rows) const {
    const GemmProblem& p = plan_.problem;
    if (plan_.pack_a) return kRowCycles * rows + read_cycles(p.a.matrix, rows, p.depth);
    return rows * (kRowCycles + kFetchCycles * p.depth / (is_scattered_ ? tile_.rows : tile_.lanes));
  }

  double pack_b_cycles(int64_t columns) const {
    const MatrixLayout& b = plan_.problem.b.matrix;
    if (plan_.method == GemmMethod::Packed) return read_cycles(b, plan_.problem.depth, columns);
    if (plan_.method != GemmMethod::Dots || b.row_stride == 1) return 0;
    return read_cycles(b.transposed(), columns, plan_.problem.depth);
  }

  double compute_cycles(int64_t rows, int64_t columns) const {
    const GemmProblem& p = plan_.problem;
    double cycles = row_cycles(rows);
    if (plan_.staged) cycles += read_cycles(p.c, rows, columns);
    if (plan_.method == GemmMethod::Dots) {
      // Two operands are loaded for the sums of a tile, where `multiply` loads one.
      return cycles + (1.1 * rows + 1) * columns * (ceil_div(p.depth, tile_.lanes) + kDotCycles);
    }
    // Four sums are needed to cover the latency of a multiply-add, and a step has one cycle of overhead.
    const int64_t vectors = ceil_div(columns, tile_.lanes);
    const double step = std::max(4.0, (rows + 1.0) * vectors);
    return cycles + step * (vectors == 1 ? 1.15 : 1) * plan_.packed_depth(p.depth);
  }

  void choose_method(bool by_dots) {
    const GemmProblem& p = plan_.problem;
    const MatrixLayout& a = p.a.matrix;
    if (by_dots) {
      plan_.method = GemmMethod::Dots;
      plan_.pack_a = !is_block(a);
      return;
    }
    const int64_t bytes = p.depth * p.b.matrix.row_stride * element_size(tile_.dtype);
    const bool is_small = bytes <= kCachedBytes;
    const bool is_tiny = bytes <= kTinyBytes && p.b.matrix.row_stride % tile_.lanes == 0;
    if (p.is_b_packed) {
      plan_.method = GemmMethod::Prepacked;
    } else if (p.b.matrix.column_stride == 1 &&
               (p.b.matrix.is_narrow() ? p.rows <= kNarrowSummedRows : !is_small && p.rows <= kSummedRows) &&
               p.columns >= prim::kBlockCodes && tile_.dtype == DType::Float32) {
      plan_.method = GemmMethod::RowSums;
    } else if (is_block(p.b.matrix) && !is_small && p.rows <= kStreamedRows && p.columns > tile_.columns) {
      const bool is_crowded = p.b.matrix.offset(1, 0) % kCrowdingBytes == 0;
      plan_.method = is_crowded && p.rows >= kSpreadRows ? GemmMethod::Spread : GemmMethod::Streamed;
    } else {
      const bool in_place = is_block(p.b.matrix) && (is_tiny || p.rows <= (is_small ? kCachedRows : kStreamedRows));
      plan_.method = in_place ? GemmMethod::InPlace : GemmMethod::Packed;
    }
    plan_.in_pairs = plan_.method == GemmMethod::Packed && multiplies_in_pairs(a, p.b.matrix);
    is_scattered_ = a.column_stride * element_size(tile_.dtype) > 256 && p.depth > kScatteredLines && !streams();
    // The widest tiles take long enough over a step to hide the wait for a line from L2.
    const bool hides_wait = tile_.columns * element_size(tile_.dtype) >= 256;
    plan_.pack_a = a.dtype != tile_.dtype || (is_scattered_ && !hides_wait);
  }

  void cut_depth() {
    const GemmProblem& p = plan_.problem;
    constexpr int64_t kFewResults = 128 * 128;
    constexpr int64_t kMostParts = 64;
    const int64_t results = p.rows * p.columns;
    const int64_t least_depth = std::max(least_part_depth(), (int64_t{1} << 16) / results);
    const int64_t parts = results * p.batches <= kFewResults ? std::min(p.depth / least_depth, kMostParts) : 1;
    // An even number suits the usual thread counts.
    const int64_t depth = std::max<int64_t>(p.depth, 1);
    const bool has_blocks = p.a.matrix.bits != 0 || (p.b.matrix.bits != 0 && p.b.matrix.row_stride == 1);
    const int64_t unit = has_blocks ? prim::kBlockCodes : 16;
    plan_.part_depth = parts < 2 ? depth : round_up(ceil_div(depth, parts / 2 * 2), unit);
    if (p.is_b_packed) {
      plan_.block_depth = prepacked_block_depth(depth);
      plan_.part_depth = std::min(depth, round_up(plan_.part_depth, plan_.block_depth));
    } else {
      plan_.block_depth = even_piece(plan_.part_depth, depth_limit(), unit);
    }
    plan_.parts = ceil_div(depth, plan_.part_depth);
  }

  /// Parts give each thread a stretch of a row-major `b` to itself, but cut the rows that dot products stream.
  int64_t least_part_depth() const {
    if (plan_.method == GemmMethod::Dots) return kDotDepth;
    return streams() ? std::clamp<int64_t>(64 * plan_.problem.rows, 256, kOnePassDepth) : kOnePassDepth;
  }

  int64_t depth_limit() const {
    if (plan_.method == GemmMethod::Dots) return kDotDepth;
    if (sums_rows()) return kDotDepth;
    if (streams()) return plan_.method == GemmMethod::Spread ? kSpreadDepth : kStreamDepth;
    if (plan_.in_pairs) return 2 * kShallowDepth;
    if (plan_.pack_a || is_scattered_) return kShallowDepth;
    return plan_.part_depth <= kOnePassDepth ? kOnePassDepth : kBlockDepth;
  }

  /// The widest block whose packed `b`, or else whose results, stay in the cache.
  int64_t column_limit() const {
    const GemmProblem& p = plan_.problem;
    if (sums_rows()) return kSummedResults / p.rows;
    const int64_t room = block_bytes() / element_size(tile_.dtype);
    const int64_t by_results = room / (plan_.staged || streams() ? 4 : 1) / std::min(p.rows, GemmPlan::kBandRows);
    if (plan_.method == GemmMethod::Packed) return std::min(room / plan_.packed_depth(plan_.block_depth), by_results);
    // The next block arrives while this one is in use.
    if (p.is_b_packed) return std::min(room / 2 / plan_.block_depth, by_results);
    const bool packs = plan_.method == GemmMethod::Dots && p.b.matrix.row_stride != 1;
    return packs ? room / 16 / plan_.block_depth : by_results;
  }

  /// Blocks of rows are whole bands or strips, and neighbours do not share lines of `c`.
  int64_t row_unit() const {
    const GemmProblem& p = plan_.problem;
    if (plan_.method == GemmMethod::Dots || streams()) return p.rows;
    if (p.c.column_stride != 1) return p.rows > 256 ? GemmPlan::kBandRows : 16;
    if (plan_.pack_a) return p.rows > 256 ? std::lcm(tile_.rows, tile_.lanes) : 16;
    return p.rows > 64 ? tile_.rows : 2;
  }

  /// The cycles until the last thread is done.
  double duration(int64_t row_blocks, int64_t column_blocks) const {
    const GemmProblem& p = plan_.problem;
    const int64_t turns = ceil_div(p.batches * plan_.parts * row_blocks * column_blocks, plan_.threads);
    const int64_t width = largest_block(column_blocks, p.columns, plan_.column_unit);
    const double task = compute_cycles(largest_block(row_blocks, p.rows, plan_.row_unit), width) / plan_.parts;
    // A thread keeps its packed block for its next task, if that is all of `b` that the task needs.
    const int64_t packs = plan_.one_pass() ? ceil_div(turns, row_blocks) : turns;
    // Cores differ in speed, and a thread can help another only by whole tasks.
    const double waiting = plan_.threads > 1 && !streams() ? task / 20 : 0;
    return turns * (task + kTaskCycles) + packs * pack_b_cycles(width) / plan_.parts + waiting;
  }

  /// Returns the duration.
  double cut_output() {
    const GemmProblem& p = plan_.problem;
    plan_.threads = threads_for_cycles(cycles() * p.batches);
    plan_.row_unit = row_unit();
    plan_.column_unit = plan_.method == GemmMethod::Dots ? kDotColumnUnit : tile_.columns;
    if (sums_rows() || (p.b.matrix.bits != 0 && p.b.matrix.column_stride == 1)) {
      plan_.column_unit = std::lcm(plan_.column_unit, prim::kBlockCodes);
    }
    const int64_t row_units = ceil_div(p.rows, plan_.row_unit);
    const int64_t column_units = ceil_div(p.columns, plan_.column_unit);
    const int64_t least_rows = plan_.staged && !plan_.one_pass() ? ceil_div(p.rows, kStagedRows) : 1;
    const int64_t least_columns = ceil_div(column_units, std::max<int64_t>(1, column_limit() / plan_.column_unit));

    double best = INFINITY;
    const int64_t most_turns = plan_.threads == 1 || streams() ? 1 : kTasksPerThread;
    for (int64_t turns = 1; turns <= most_turns; turns *= 2) {
      const int64_t wanted = ceil_div(plan_.threads * turns, p.batches * plan_.parts);
      const int64_t most_columns = std::min(column_units, std::max(least_columns + 1, wanted));
      for (int64_t columns = least_columns; columns <= most_columns; ++columns) {
        const int64_t rows = std::min(row_units, std::max(least_rows, ceil_div(wanted, columns)));
        if (const double time = duration(rows, columns); time < best) {
          best = time;
          plan_.row_blocks = rows;
          plan_.column_blocks = columns;
        }
      }
    }
    plan_.threads = static_cast<int>(std::min<int64_t>(plan_.threads, plan_.tasks()));
    return best;
  }

  GemmTile tile_;
  GemmPlan plan_;
  /// Whether each step along `a` touches another line, and more of them than L1 keeps.
  bool is_scattered_ = false;
};

/// The stride of a dimension of size 1 means nothing, so it is set to what suits the kernels best.
void simplify(MatrixLayout& matrix, int64_t rows, int64_t columns) {
  if (matrix.bits != 0) return;
  if (rows == 1) matrix.row_stride = 1;
  if (columns == 1) matrix.column_stride = 1;
}

}  // namespace

GemmProblem GemmProblem::transposed() const {
  GemmProblem result = *this;
  std::swap(result.rows, result.columns);
  std::swap(result.a, result.b);
  for (MatrixLayout* matrix : {&result.a.matrix, &result.b.matrix, &result.addend.matrix, &result.c}) {
    *matrix = matrix->transposed();
  }
  return result;
}

int64_t prepacked_block_depth(int64_t depth) { return even_piece(std::max<int64_t>(depth, 1), kBlockDepth); }

GemmPlan::Pass GemmPlan::first_pass(int64_t task) const {
  const auto take = [&](int64_t count) { return count == 1 ? 0 : std::exchange(task, task / count) % count; };
  const auto first_row = [&](int64_t block) { return block_start(block, row_blocks, problem.rows, row_unit); };
  const auto first_column = [&](int64_t block) {
    return block_start(block, column_blocks, problem.columns, column_unit);
  };
  const int64_t row_block = take(row_blocks);
  const int64_t column_block = take(column_blocks);
  const int64_t part = take(parts);
  const int64_t row = first_row(row_block);
  const int64_t column = first_column(column_block);
  const int64_t start = part * part_depth;
  const int64_t end = std::min(problem.depth, start + part_depth);
  return {{task, row, first_row(row_block + 1) - row, column, first_column(column_block + 1) - column},
          part,
          start,
          std::min(block_depth, end - start),
          end};
}

GemmPlan::Pass GemmPlan::deeper(Pass pass) const {
  pass.start += pass.depth;
  pass.depth = std::min(block_depth, pass.end - pass.start);
  return pass;
}

int64_t GemmPlan::most_rows() const { return largest_block(row_blocks, problem.rows, row_unit); }

int64_t GemmPlan::most_columns() const { return largest_block(column_blocks, problem.columns, column_unit); }

int threads_for_cycles(double cycles) {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, get_num_threads()));
}

GemmPlan plan_gemm(const GemmProblem& given, const GemmTile& tile) {
  GemmProblem problem = given;
  simplify(problem.a.matrix, problem.rows, problem.depth);
  simplify(problem.b.matrix, problem.depth, problem.columns);
  simplify(problem.addend.matrix, problem.rows, problem.columns);
  simplify(problem.c, problem.rows, problem.columns);

  Planner best(problem, tile, false, false);
  // The other methods would cut blocks of codes that run along the columns.
  if (problem.is_b_packed || (problem.b.matrix.bits != 0 && problem.b.matrix.column_stride == 1)) return best.finish();
  const auto consider = [&](bool swapped, bool by_dots) {
    Planner other(problem, tile, swapped, by_dots);
    if (other.cycles() < best.cycles()) best = std::move(other);
  };
  consider(true, false);
  if (problem.rows <= GemmPlan::kBandRows) consider(false, true);
  if (problem.columns <= GemmPlan::kBandRows) consider(true, true);
  return best.finish();
}

}  // namespace sorus::cpu
