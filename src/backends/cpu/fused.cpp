// The driver of a fused kernel: it runs the code for one block over all blocks, and shares them among the threads.
#include <cstring>
#include <optional>

#include "backends/cpu/fused_code.h"
#include "backends/cpu/fused_totals.h"
#include "backends/cpu/registry.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using prim::FusedProgram;

/// Tiles on the stack are still in the cache from the launch before. Long rows may need the workspace instead.
constexpr int64_t kStackBytes = 64 << 10;
/// The work that takes a few microseconds, in the unit of `element_work`.
constexpr int64_t kTaskWork = 1 << 16;
constexpr int64_t kEnoughTasks = 64;

/// The most chunks that repay a set of totals each, which one thread joins. The first few bring the most.
int64_t most_chunks(int64_t terms) { return std::max(std::clamp<int64_t>(terms / 4, 1, 4), terms / 64); }

/// The work for one element, where a cheap formula or a pass over an operand counts one.
int64_t element_work(const FusedProgram& program) {
  auto work = std::ssize(program.results);
  for (const FusedProgram::Step& step : program.steps) {
    if (step.kind != FusedProgram::Kind::Apply) {
      work += step.kind != FusedProgram::Kind::Scalar;
      continue;
    }
    const prim::Cost cost = prim::info(step.pointwise.formula).cost;
    const int64_t weight = cost == prim::Cost::Cheap ? 1 : cost == prim::Cost::Costly ? 6 : 64;
    work += step.pointwise.common == DType::Float32 ? weight : 2 * weight;
  }
  return work;
}

class FusedKernel final : public Kernel {
 public:
  FusedKernel(const FusedProgram& program, const Signature& signature)
      : tiling_(program, signature), direct_(lower(program, signature, tiling_)) {
    if (!direct_.hazards.empty()) careful_ = lower(program, signature, tiling_, direct_.hazards);
    for (const FusedCode::Reduction& reduction : direct_.reductions) {
      totals_.emplace_back(reduction.step, tiling_);
      stores_.push_back(converter(DType::Float32, reduction.step.dtype));
      if (!totals_.back().is_whole()) lasting_.push_back(totals_.size() - 1);
    }
    if (!lasting_.empty()) {
      width_ = totals_[lasting_[0]].width();
      level_floats_ = round_up(totals_[lasting_[0]].floats(), 16);
    }
    plan_tasks(tiling_.rows() * tiling_.columns() * element_work(program));

    const int64_t bytes_per_total = std::ssize(totals_) * int64_t{sizeof(float)};
    levels_offset_ = std::max(direct_.scratch_bytes, careful_ ? careful_->scratch_bytes : 0);
    scratch_bytes_ = levels_offset_ + level_floats_ * bytes_per_total;
    if (chunks_ > 1) parts_bytes_ = round_up(tiling_.bands() * chunks_ * width_ * bytes_per_total, 64);
    if (scratch_bytes_ > kStackBytes) workers_ = static_cast<int>(std::min<int64_t>(tasks_, get_num_threads()));
    needs_.workspace_bytes = parts_bytes_ + (scratch_bytes_ > kStackBytes ? workers_ * scratch_bytes_ : 0);
  }

  void launch(const Launch& launch) const override {
    const FusedCode& code = meets_hazard(launch) ? *careful_ : direct_;
    if (tasks_ == 1) return run_task(launch, code, 0, 0);
    parallel_tasks(tasks_, workers_, [&](int64_t task, int worker) { run_task(launch, code, task, worker); });
    for (int64_t band = 0; chunks_ > 1 && band < tiling_.bands(); ++band) join_chunks(launch, band);
  }

 private:
  using Addresses = std::array<char*, FusedCode::kAddresses>;

  /// A task takes whole bands or, where there are too few to share out, a chunk of one. The cuts follow from the shape
  /// alone.
  void plan_tasks(int64_t block_work) {
    const int64_t bands = tiling_.bands(), band = tiling_.blocks_per_band();
    const int64_t wanted = std::max<int64_t>(1, bands * band / ceil_div(kTaskWork, block_work));
    const int64_t terms = band * tiling_.rows() * tiling_.columns() / width_;
    chunk_ = ceil_div(band, std::min({ceil_div(wanted, bands), most_chunks(terms), ceil_div(kEnoughTasks, bands)}));
    chunks_ = ceil_div(band, chunk_);
    grain_ = ceil_div(bands, wanted);
    tasks_ = chunks_ * ceil_div(bands, grain_);
  }

  static void copy_operands(const Launch& launch, Addresses& addresses) {
    size_t operand = 0;
    for (void* input : launch.inputs) addresses[operand++] = static_cast<char*>(input);
    for (void* output : launch.outputs) addresses[operand++] = static_cast<char*>(output);
  }

  bool meets_hazard(const Launch& launch) const {
    return std::ranges::any_of(direct_.hazards, [&](FusedCode::Hazard hazard) {
      return launch.inputs[hazard.input] == launch.outputs[hazard.output - launch.inputs.size()];
    });
  }

  static void write_scalars(const Launch& launch, const FusedCode& code, char* slots) {
    for (const auto [index, dtype] : code.scalars) {
      const Scalar value = launch.scalars[index];
      if (dtype == DType::Float32) {
        const float real =
            value.is_floating_point() ? static_cast<float>(value.to_double()) : static_cast<float>(value.to_int());
        std::memcpy(slots, &real, sizeof(real));
      } else {
        store_element(slots, dtype, value);
      }
      slots += FusedCode::kScalarBytes;
    }
  }

  void run_task(const Launch& launch, const FusedCode& code, int64_t task, int worker) const {
    alignas(64) char stack[kStackBytes];
    alignas(8) char scalars[FusedProgram::kMaxScalars * FusedCode::kScalarBytes];
    write_scalars(launch, code, scalars);
    Addresses addresses;
    copy_operands(launch, addresses);
    addresses[FusedCode::kScalars] = scalars;
    addresses[FusedCode::kScratch] =
        scratch_bytes_ <= kStackBytes ? stack
                                      : static_cast<char*>(launch.workspace) + parts_bytes_ + worker * scratch_bytes_;

    // Chunks come first, so that each thread has the same rows as in the kernels before and after.
    const int64_t chunk = chunks_ > 1 ? task / tiling_.bands() : 0;
    const int64_t first = (task - chunk * tiling_.bands()) * grain_, end = std::min(tiling_.bands(), first + grain_);
    const int64_t blocks = std::min(chunk_, tiling_.blocks_per_band() - chunk * chunk_);
    FusedTiling::Cursor cursor(tiling_, first * tiling_.blocks_per_band() + chunk * chunk_, addresses.data());
    for (int64_t band = first; band < end; ++band) {
      if (band != first) cursor.advance();
      if (lasting_.empty()) {
        run_block(launch, code, addresses, cursor.rows(), cursor.columns());
        continue;
      }
      fold_blocks(launch, code, addresses, cursor, blocks);
      for (const size_t index : lasting_) {
        if (chunks_ == 1) {
          store_totals(launch, index, levels(addresses, index), addresses, cursor);
        } else {
          std::copy_n(levels(addresses, index), width_, parts(launch, band, index) + chunk * width_);
        }
      }
    }
  }

  void run_block(const Launch& launch, const FusedCode& code, const Addresses& addresses, int64_t rows,
                 int64_t columns) const {
    const auto at = [&](const FusedCode::Place& place) { return addresses[place.address] + place.offset; };
    for (const FusedCode::Instruction& instruction : code.instructions) {
      tiling_.prefetch(addresses.data(), &instruction - code.instructions.data(), std::ssize(code.instructions));
      const auto& [kind, is_flat, arity, loop, index, target, sources] = instruction;
      const int64_t width = target.strides.column != 0 ? columns : 1, height = target.strides.row != 0 ? rows : 1;
      if (kind == FusedCode::Kind::Loop) {
        const bool is_run = is_flat && (width == tiling_.columns() || target.strides.column == 0);
        LoopInput inputs[prim::kMaxArity];
        for (size_t i = 0; i < arity; ++i) {
          const auto [column, row] = sources[i].strides;
          inputs[i] = {at(sources[i]), is_run ? (column | row) != 0 : column, row};
        }
        loop(inputs, {at(target), target.strides.row}, is_run ? 1 : height, is_run ? width * height : width);
      } else if (kind == FusedCode::Kind::Copy) {
        code.copies[index](at(sources[0]), sources[0].strides, at(target), target.strides, height, width);
      } else {
        const FusedTotals& totals = totals_[index];
        const FoldBlock<float> block = {reinterpret_cast<const float*>(at(sources[0])), rows, sources[0].strides.row,
                                        columns};
        float* sums = totals.is_whole() ? reinterpret_cast<float*>(at(target)) : levels(addresses, index);
        if (totals.is_whole()) totals.clear(sums, rows);
        totals.add(block, sums);
        if (totals.is_whole()) totals.finish(sums, rows, launch.scalars);
      }
    }
  }

  float* levels(const Addresses& addresses, size_t reduction) const {
    return reinterpret_cast<float*>(addresses[FusedCode::kScratch] + levels_offset_) + reduction * level_floats_;
  }

  /// A band's totals, one set for each chunk.
  float* parts(const Launch& launch, int64_t band, size_t reduction) const {
    return static_cast<float*>(launch.workspace) + (band * totals_.size() + reduction) * chunks_ * width_;
  }

  /// Leaves the cursor on the last of the blocks, and their totals in the first levels.
  void fold_blocks(const Launch& launch, const FusedCode& code, const Addresses& addresses, FusedTiling::Cursor& cursor,
                   int64_t blocks) const {
    for (const size_t index : lasting_) totals_[index].clear(levels(addresses, index), level_floats_);
    for (int64_t done = 1;; ++done) {
      run_block(launch, code, addresses, cursor.rows(), cursor.columns());
      if (done == blocks) break;
      for (const size_t index : lasting_) totals_[index].carry(levels(addresses, index), done);
      cursor.advance();
    }
    for (const size_t index : lasting_) totals_[index].gather(levels(addresses, index));
  }

  void store_totals(const Launch& launch, size_t index, float* sums, const Addresses& addresses,
                    const FusedTiling::Cursor& cursor) const {
    const FusedTotals& totals = totals_[index];
    const int64_t count = totals.count(cursor.rows(), cursor.columns());
    totals.finish(sums, count, launch.scalars);
    for (const size_t output : direct_.reductions[index].outputs) {
      stores_[index](sums, 1, addresses[output], totals.stride(tiling_.strides(output)), count);
    }
  }

  void join_chunks(const Launch& launch, int64_t band) const {
    Addresses addresses;
    copy_operands(launch, addresses);
    const FusedTiling::Cursor cursor(tiling_, band * tiling_.blocks_per_band(), addresses.data());
    for (const size_t index : lasting_) {
      totals_[index].join(parts(launch, band, index), chunks_);
      store_totals(launch, index, parts(launch, band, index), addresses, cursor);
    }
  }

  FusedTiling tiling_;
  FusedCode direct_;
  /// For launches in which an output lies on an input that `direct_` would overwrite too early.
  std::optional<FusedCode> careful_;
  std::vector<FusedTotals> totals_;
  std::vector<Converter> stores_;
  /// The reductions whose totals last from block to block, and how many totals each has in a band.
  std::vector<size_t> lasting_;
  int64_t width_ = 1;
  int64_t levels_offset_, level_floats_ = 0, scratch_bytes_, parts_bytes_ = 0;
  int64_t chunk_, chunks_;  ///< The blocks in a chunk, and the chunks in a band.
  int64_t grain_;           ///< The bands in a task.
  int64_t tasks_;
  int workers_ = INT32_MAX;
};

KernelPtr prepare_fused(const Signature& signature) {
  return std::make_unique<FusedKernel>(static_cast<const FusedProgram&>(*signature.program), signature);
}

const Registration kFused(prim::fused, prepare_fused);

}  // namespace
}  // namespace sorus::cpu
