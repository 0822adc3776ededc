// Runs a `GemmPlan`. Tasks never wait for one another: shared operands are packed before they start, and each packs
// whatever else it needs into its thread's own cache.
#include "backends/cpu/gemm.h"

#include <optional>

#include "backends/cpu/gemm_pairs.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using Region = GemmPlan::Region;
using Pass = GemmPlan::Pass;

constexpr int64_t kBandRows = GemmPlan::kBandRows;

template <class T>
class Gemm final : public Kernel {
 public:
  Gemm(const GemmProblem& problem, EpilogueLoop epilogue)
      : kernels_(gemm_kernels<T>()),
        plan_(plan_gemm(problem, {dtype_of<T>(), kernels_.lanes, kernels_.strip_rows, kernels_.panel_columns})),
        c_by_columns_(plan_.problem.c.column_stride != 1),
        a_(plan_.problem.a.matrix),
        b_(oriented(plan_.problem.b.matrix, by_dots())),
        addend_(oriented(plan_.problem.addend.matrix, c_by_columns_)),
        c_(oriented(plan_.problem.c, c_by_columns_)),
        multiply_(choose_kernel()),
        packed_(plan_.problem.depth, plan_.problem.columns, plan_.block_depth),
        epilogue_(std::move(epilogue)) {
    lay_out_workspace();
    needs_.flops = 2.0 * problem.batches * problem.rows * problem.columns * problem.depth;
    // Tiny matrices are handed out many at a time.
    const double short_run = 1e6 / (needs_.flops / plan_.tasks() + 1000);
    tasks_per_turn_ = std::max<int64_t>(1, std::min<double>(short_run, plan_.tasks() / (32.0 * plan_.threads)));
  }

  void launch(const Launch& launch) const override {
    const GemmProblem& p = plan_.problem;
    char* c = launch.output(epilogue_.first_output());
    Operands operands = {.launch = launch,
                         .a = launch.input(plan_.swapped ? 1 : 0),
                         .b = launch.input(plan_.swapped ? 0 : 1),
                         .addend = p.accumulates ? c : launch.input(2),
                         .c = c,
                         .alpha = static_cast<T>(p.scaled ? launch.scalars[0].to_double() : 1),
                         .beta = static_cast<T>(p.scaled ? launch.scalars[1].to_double() : 1),
                         .workspace = static_cast<T*>(launch.workspace)};
    pack_shared(operands);
    if (keeps_packed_) {
      for (int worker = 0; worker < plan_.threads; ++worker) packed_tag(share(operands, worker)) = {};
    }
    const int64_t tasks = plan_.tasks();
    if (tasks == 1) {
      run_task(operands, 0, share(operands, 0));
    } else {
      const int64_t run = tasks_per_turn_;
      parallel_tasks(ceil_div(tasks, run), plan_.threads, [&](int64_t index, int worker) {
        for (int64_t task = index * run; task < std::min(tasks, (index + 1) * run); ++task) {
          run_task(operands, task, share(operands, worker));
        }
      });
    }
    if (plan_.parts > 1) add_parts(operands);
  }

 private:
  struct Operands {
    const Launch& launch;
    const char* a;
    const char* b;
    const char* addend;
    char* c;
    T alpha;
    T beta;
    T* workspace;
  };

  /// Which block of `b` a thread's buffer holds.
  struct PackedTag {
    const char* source = nullptr;
    int64_t depth = 0;
    int64_t columns = 0;

    bool operator==(const PackedTag&) const = default;
  };

  static MatrixLayout oriented(const MatrixLayout& matrix, bool transposed) {
    return transposed ? matrix.transposed() : matrix;
  }

  bool by_dots() const { return plan_.method == GemmMethod::Dots; }
  bool by_row_sums() const { return plan_.method == GemmMethod::RowSums; }
  int64_t results() const { return plan_.problem.rows * plan_.problem.columns; }
  T* share(const Operands& operands, int worker) const { return operands.workspace + worker * share_size_; }
  static PackedTag& packed_tag(T* share) { return *reinterpret_cast<PackedTag*>(share); }

  typename GemmKernels<T>::Product choose_kernel() const {
    if (by_dots()) return b_.dots();
    if (by_row_sums()) return b_.row_sums();
    if constexpr (std::is_same_v<T, float>) {
      if (plan_.in_pairs) return pair_kernels().multiply;
    }
    if (plan_.method == GemmMethod::Spread) return kernels_.spread;
    return plan_.method == GemmMethod::Streamed ? kernels_.stream : kernels_.multiply;
  }

  void lay_out_workspace() {
    const GemmProblem& p = plan_.problem;
    const bool packs_b =
        plan_.method == GemmMethod::Packed ||
        (by_dots() ? b_.layout().column_stride != 1 : !b_.is_block() && !by_row_sums() && !p.is_b_packed);
    const int64_t band = std::min(kBandRows, p.rows);
    const int64_t width = round_up(plan_.most_columns(), by_dots() ? 1 : kernels_.panel_columns);
    keeps_packed_ = plan_.method == GemmMethod::Packed && plan_.one_pass() && plan_.tasks() > plan_.threads;
    depth_stride_ = padded_stride(plan_.packed_depth(plan_.block_depth));
    width_stride_ = padded_stride(width);

    BufferLayout buffers;
    if (keeps_packed_) buffers.add(sizeof(PackedTag) / sizeof(T));
    if (packs_b)
      packed_b_ =
          buffers.add(by_dots() ? width * depth_stride_ : plan_.packed_depth(plan_.block_depth) * width_stride_);
    if (plan_.pack_a) packed_a_ = buffers.add(band * depth_stride_);
    if (plan_.staged && plan_.parts == 1)
      stage_ = buffers.add((plan_.one_pass() ? band : plan_.most_rows()) * width_stride_);
    if (plan_.staged && c_by_columns_) transposed_ = buffers.add(band * width);
    if (p.has_addend && !addend_.is_block()) packed_addend_ = buffers.add(band * width);
    share_size_ = buffers.size();

    BufferLayout whole;
    whole.add(share_size_ * plan_.threads);
    if (plan_.parts > 1) whole.add(p.batches * plan_.parts * round_up(results(), 16));
    if (plan_.shared_a) shared_a_ = whole.add(PackedRows{p.rows, p.depth}.size());
    if (plan_.shared_b) shared_b_ = whole.add(packed_.size());
    needs_.workspace_bytes = whole.size() * int64_t{sizeof(T)};
  }

  /// Puts the packed forms in the places of the operands.
  void pack_shared(Operands& operands) const {
    const auto pack = [&](const auto& form, const MatrixLayout& given, const char*& operand, int64_t offset) {
      form.fill(MatrixAccess<T>(given), operand, operands.workspace + offset);
      operand = reinterpret_cast<const char*>(operands.workspace + offset);
    };
    const GemmProblem& p = plan_.problem;
    if (plan_.shared_a) pack(PackedRows{p.rows, p.depth}, *plan_.shared_a, operands.a, shared_a_);
    if (plan_.shared_b) pack(packed_, *plan_.shared_b, operands.b, shared_b_);
  }

  Block<T> partial_sums(const Operands& operands, int64_t batch, int64_t part) const {
    return {share(operands, plan_.threads) + (batch * plan_.parts + part) * round_up(results(), 16),
            plan_.problem.columns};
  }

  char* result_at(const Operands& operands, const Region& region) const {
    const MatrixLayout& c = plan_.problem.c;
    return operands.c + region.batch * results() * element_size(c.dtype) + c.offset(region.row, region.column);
  }

  const char* addend_at(const Operands& operands, const Region& region) const {
    const MatrixStack& addend = plan_.problem.addend;
    if (!operands.addend) return nullptr;
    return operands.addend + addend.offset(region.batch) + addend.matrix.offset(region.row, region.column);
  }

  void run_task(const Operands& operands, int64_t task, T* share) const {
    Pass pass = plan_.first_pass(task);
    for (; !pass.is_last(); pass = plan_.deeper(pass)) run_pass(operands, pass, plan_.deeper(pass), share);
    // A thread mostly goes on to the next task. Even an empty sum takes this pass, to write its results.
    run_pass(operands, pass, plan_.looks_ahead && task + 1 < plan_.tasks() ? plan_.first_pass(task + 1) : Pass{},
             share);
  }

  void run_pass(const Operands& operands, const Pass& pass, const Pass& next, T* share) const {
    const GemmProblem& p = plan_.problem;
    const Region& region = pass.region;
    const bool finishes = plan_.staged && plan_.parts == 1;
    Block<T> sums = {share + stage_, width_stride_};
    Block<const T> addend;
    if (plan_.parts > 1) {
      sums = partial_sums(operands, region.batch, pass.part).at(region.row, region.column);
    } else if (!plan_.staged) {
      sums = {reinterpret_cast<T*>(result_at(operands, region)), p.c.row_stride};
      addend = {reinterpret_cast<const T*>(addend_at(operands, region)), p.addend.matrix.row_stride};
    }
    if (pass.start > pass.part * plan_.part_depth) addend = sums;
    // Sums that are complete after one pass leave band by band, so one band's buffer serves them all.
    const bool reuses_band = finishes && plan_.one_pass();
    const int64_t band_rows = finishes || plan_.pack_a || !epilogue_.empty() ? kBandRows : region.rows;

    BlockProduct<T> product = {.columns = region.columns, .depth = plan_.packed_depth(pass.depth)};
    fetch_b(b_at(operands, pass), pass.depth, product, share);
    std::optional<Upcoming> upcoming;
    if (plan_.looks_ahead) product.upcoming = &upcoming.emplace(Upcoming{.b = b_lookahead(operands, pass, next)});
    const bool ends_rows = plan_.parts == 1 && pass.is_last() && !c_by_columns_;
    const float* companion = ends_rows && !plan_.pack_a ? epilogue_.companion(operands.launch) : nullptr;
    if (companion && !upcoming) product.upcoming = &upcoming.emplace();
    for (int64_t band = 0; band < region.rows; band += band_rows) {
      product.rows = std::min(band_rows, region.rows - band);
      fetch_a(a_at(operands, pass, band), pass.depth, product, share);
      if (plan_.looks_ahead && plan_.pack_a) {
        const bool is_last = band + band_rows >= region.rows;
        upcoming->band =
            a_lookahead(operands, is_last ? next : pass, is_last ? 0 : band + band_rows, turns(pass, product.rows));
      } else if (companion) {
        const int64_t offset = result_at(operands, region.band(band, product.rows)) - operands.c;
        upcoming->band = {reinterpret_cast<const char*>(companion) + offset, product.rows,
                          region.columns * int64_t{sizeof(float)}, p.c.offset(1, 0), turns(pass, product.rows)};
      }
      product.c = sums.at(reuses_band ? 0 : band, 0);
      product.addend = addend.at(band, 0);
      multiply_(product);
      if (plan_.parts > 1 || !pass.is_last()) continue;
      if (finishes) finish(operands, region.band(band, product.rows), product.c, share);
      apply_epilogue(operands, region.band(band, product.rows));
    }
  }

  const char* a_at(const Operands& operands, const Pass& pass, int64_t band) const {
    const MatrixStack& a = plan_.problem.a;
    return operands.a + a.offset(pass.region.batch) + a.matrix.offset(pass.region.row + band, pass.start);
  }

  const char* b_at(const Operands& operands, const Pass& pass) const {
    const MatrixStack& b = plan_.problem.b;
    if (plan_.problem.is_b_packed) return operands.b + packed_.offset(pass.start, pass.region.column) * sizeof(T);
    return operands.b + b.offset(pass.region.batch) + b.matrix.offset(pass.start, pass.region.column);
  }

  /// How many turns a `Lookahead` gets during this many rows of a pass.
  int64_t turns(const Pass& pass, int64_t rows) const {
    return ceil_div(rows, kernels_.strip_rows) * (pass.region.columns / kernels_.panel_columns) *
           ceil_div(plan_.packed_depth(pass.depth), 64 / sizeof(T));
  }

  Lookahead a_lookahead(const Operands& operands, const Pass& pass, int64_t band, int64_t turns) const {
    return a_.lookahead(a_at(operands, pass, band), std::min(kBandRows, pass.region.rows - band), pass.depth, turns);
  }

  Lookahead b_lookahead(const Operands& operands, const Pass& pass, const Pass& next) const {
    const char* source = b_at(operands, next);
    if (source == b_at(operands, pass)) return {};
    const int64_t count = turns(pass, pass.region.rows);
    if (!plan_.problem.is_b_packed) return b_.lookahead(source, next.depth, next.region.columns, count);
    return {source, 1, next.depth * next.region.columns * int64_t{sizeof(T)}, 0, count};
  }

  void fetch_a(const char* source, int64_t depth, BlockProduct<T>& product, T* share) const {
    const MatrixLayout& a = plan_.problem.a.matrix;
    T* packed = share + packed_a_;
    if (!plan_.pack_a) {
      product.a = {reinterpret_cast<const T*>(source), a.row_stride, a.column_stride};
      return;
    }
    product.a = {packed, depth_stride_, 1};
    if constexpr (std::is_same_v<T, float>) {
      if (plan_.in_pairs) return read_pairs(a.transposed(), source, depth, product.rows, {packed, depth_stride_}, true);
    }
    a_.read(source, product.rows, depth, {packed, depth_stride_});
  }

  void fetch_b(const char* source, int64_t depth, BlockProduct<T>& product, T* share) const {
    T* packed = share + packed_b_;
    if (by_row_sums()) {
      product.b = b_.view_as_stored(source, product.depth, product.columns, {});
      return;
    }
    if (plan_.method == GemmMethod::InPlace || plan_.method == GemmMethod::Streamed ||
        plan_.method == GemmMethod::Spread) {
      product.b = b_.view(source, product.depth, product.columns, {packed, width_stride_});
      return;
    }
    if (plan_.method == GemmMethod::Prepacked) {
      product.b = {reinterpret_cast<const T*>(source), kernels_.panel_columns};
      product.panel_stride = product.depth * kernels_.panel_columns;
      return;
    }
    if (by_dots()) {
      product.b = b_.view_as_stored(source, product.columns, product.depth, {packed, depth_stride_});
      return;
    }
    const PackedTag tag = {source, depth, product.columns};
    const Block<T> panels = {packed, std::min(kernels_.panel_columns, round_up(product.columns, kernels_.lanes))};
    if (!keeps_packed_ || std::exchange(packed_tag(share), tag) != tag) pack_b(source, depth, product.columns, panels);
    product.b = panels;
    product.panel_stride = product.depth * kernels_.panel_columns;
  }

  void pack_b(const char* source, int64_t depth, int64_t columns, Block<T> panels) const {
    if (!plan_.in_pairs) return b_.read_panels(source, depth, columns, panels);
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t column = 0; column < columns; column += kernels_.panel_columns) {
        read_pairs(b_.layout(), source + b_.layout().offset(0, column), depth,
                   std::min(kernels_.panel_columns, columns - column), panels.at(0, column * plan_.packed_depth(depth)),
                   false);
      }
    }
  }

  /// Turns a band of complete sums, which it may overwrite, into results.
  void finish(const Operands& operands, const Region& band, Block<T> sums, T* share) const {
    const int64_t rows = c_by_columns_ ? band.columns : band.rows;
    const int64_t columns = c_by_columns_ ? band.rows : band.columns;
    char* result = result_at(operands, band);
    const Block<T> spare = c_by_columns_ ? Block<T>{share + transposed_, columns} : sums;
    const Block<T> target = c_.is_block() ? Block<T>{reinterpret_cast<T*>(result), c_.layout().row_stride} : spare;
    if (c_by_columns_) {
      const Block<T> transposed = plan_.problem.accumulates ? spare : target;
      kernels_.transpose(band.rows, band.columns, sums, transposed);
      sums = transposed;
    }
    if (operands.addend || plan_.problem.scaled || sums.data != target.data) {
      Block<const T> addend;
      if (operands.addend) {
        const bool is_one_row = addend_.layout().row_stride == 0;
        addend = addend_.view(addend_at(operands, band), is_one_row ? 1 : rows, columns,
                              {share + packed_addend_, is_one_row ? 0 : columns});
      }
      kernels_.combine(rows, columns, operands.alpha, sums, operands.beta, addend, target);
    }
    if (!c_.is_block()) c_.write(target, rows, columns, result);
  }

  void apply_epilogue(const Operands& operands, const Region& band) const {
    if (epilogue_.empty()) return;
    epilogue_.apply(operands.launch, (result_at(operands, band) - operands.c) / int64_t{sizeof(T)},
                    c_by_columns_ ? band.rows : band.columns, c_by_columns_ ? band.columns : band.rows,
                    c_.layout().row_stride);
  }

  void add_parts(const Operands& operands) const {
    const GemmProblem& p = plan_.problem;
    const int64_t width = plan_.most_columns();
    for (int64_t batch = 0; batch < p.batches; ++batch) {
      const Block<T> total = partial_sums(operands, batch, 0);
      for (int64_t part = 1; part < plan_.parts; ++part) {
        kernels_.combine(1, results(), 1, total, 1, partial_sums(operands, batch, part), total);
      }
      for (int64_t row = 0; row < p.rows; row += kBandRows) {
        for (int64_t column = 0; column < p.columns; column += width) {
          const Region band = {batch, row, std::min(kBandRows, p.rows - row), column,
                               std::min(width, p.columns - column)};
          finish(operands, band, total.at(row, column), share(operands, 0));
          apply_epilogue(operands, band);
        }
      }
    }
  }

  const GemmKernels<T>& kernels_;
  GemmPlan plan_;
  /// Whether `c` is column-major, so that it and the addend are accessed through their transposes.
  bool c_by_columns_;
  MatrixAccess<T> a_;
  MatrixAccess<T> b_;
  MatrixAccess<T> addend_;
  MatrixAccess<T> c_;
  typename GemmKernels<T>::Product multiply_;
  PackedMatrix packed_;
  EpilogueLoop epilogue_;

  int64_t tasks_per_turn_ = 1;
  bool keeps_packed_ = false;
  int64_t depth_stride_ = 0;
  int64_t width_stride_ = 0;
  // A thread's share of the workspace, and the offsets of the buffers in it.
  int64_t share_size_ = 0;
  int64_t packed_a_ = 0;
  int64_t packed_b_ = 0;
  int64_t packed_addend_ = 0;
  int64_t stage_ = 0;
  int64_t transposed_ = 0;
  // Offsets in the workspace.
  int64_t shared_a_ = 0;
  int64_t shared_b_ = 0;
};

}  // namespace

KernelPtr prepare_gemm(const GemmProblem& problem, EpilogueLoop epilogue) {
  if (problem.c.dtype == DType::Float64) return std::make_unique<Gemm<double>>(problem, std::move(epilogue));
  return std::make_unique<Gemm<float>>(problem, std::move(epilogue));
}

}  // namespace sorus::cpu
