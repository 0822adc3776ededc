// A reduction is a matrix of results by the terms of each. A task takes a tile of neighbouring results and, where
// there are too few tiles to share out, one chunk of their terms. It folds the terms as a tree, which keeps the
// rounding error of a long sum small. All cuts follow from the layout, so the thread count changes no bit.
#include "primitives/reduce.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/convert.h"
#include "backends/cpu/folds.h"
#include "backends/cpu/registry.h"
#include "backends/cpu/strided_loop.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using prim::Fold;

constexpr int64_t kTileBytes = 16 << 10;  ///< Half of a small L1 cache.
constexpr int64_t kTaskElements = 1 << 16;
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kBranches = 16;  ///< The children of a node of the tree.

/// The walk over the reduced dimensions, or over the others. Its operands are the input and the output.
StridedLoop walk(const Layout& input, uint64_t reduced_dims, bool reduced) {
  Shape sizes, strides;
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (((reduced_dims >> d & 1U) != 0) != reduced) continue;
    sizes.push_back(input.sizes[d]);
    strides.push_back(input.strides[d]);
  }
  return StridedLoop(sizes, {strides, reduced ? strides : contiguous_strides(sizes)});
}

/// Whether the inner loop should run across results, not along the terms of one. It follows memory, unless that makes
/// it too short to pay for a call.
bool runs_across_results(const StridedLoop& results, const StridedLoop& terms) {
  constexpr int64_t kShort = 8;
  const int64_t across = results.sizes()[0], along = terms.sizes()[0];
  if (across < kShort || along < kShort) return across > along;
  return terms.stride(0) == 0 || (results.stride(0) != 0 && results.stride(0) < terms.stride(0));
}

template <class T>
class Reduce final : public Kernel {
 public:
  Reduce(const Layout& input, const prim::ReduceAttributes& attributes)
      : results_(walk(input, attributes.dims, false)),
        terms_(walk(input, attributes.dims, true)),
        loops_(fold_loops<T>(attributes.fold)),
        join_(fold_loops<T>(attributes.fold == Fold::SquareSum ? Fold::Sum : attributes.fold).each_column),
        load_(converter(input.dtype, dtype_of<T>())),
        store_(converter(dtype_of<T>(), attributes.dtype)),
        input_bytes_(element_size(input.dtype)),
        output_bytes_(element_size(attributes.dtype)),
        root_(attributes.root),
        across_(runs_across_results(results_, terms_)) {
    const int64_t terms = std::max<int64_t>(terms_.numel(), 1), run = results_.sizes()[0];
    direct_ = input.dtype == dtype_of<T>() && (across_ ? results_ : terms_).stride(0) == 1;
    leaf_ = across_ ? 64 : std::min(kTile, 32 * terms_.sizes()[0]);
    // Strided terms are read again for the next results, so a tile must take in all that share their cache lines.
    const int64_t widest = across_ ? kTile : std::clamp<int64_t>(kTaskElements / terms, direct_ ? 1 : 16, kTile);
    width_ = std::min(widest, round_up(ceil_div(run, ceil_div(run, widest)), 16));
    tiles_per_run_ = ceil_div(run, width_);
    tiles_ = results_.numel() / run * tiles_per_run_;

    const int64_t tile_elements = std::min(width_, run) * terms;
    const int64_t chunks = std::clamp<int64_t>(tile_elements / kTaskElements, 1, ceil_div(kEnoughTasks, tiles_));
    chunk_ = round_up(ceil_div(terms, chunks), 16);
    chunks_ = ceil_div(terms, chunk_);
    grain_ = std::max<int64_t>(1, kTaskElements / tile_elements);
    if (chunks_ > 1) needs_.workspace_bytes = chunks_ * tiles_ * width_ * int64_t{sizeof(T)};
  }

  void launch(const Launch& launch) const override {
    if (chunks_ == 1) {
      return parallel_for(tiles_, grain_, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Tile tile = locate(launch, index);
          alignas(64) T totals[kTile];
          fold_tree(tile, 0, terms_.numel(), totals);
          finish(launch, tile, totals);
        }
      });
    }
    T* const parts = static_cast<T*>(launch.workspace);
    parallel_tasks(chunks_ * tiles_, INT32_MAX, [&](int64_t task, int) {
      const Tile tile = locate(launch, task % tiles_);
      const int64_t begin = task / tiles_ * chunk_;
      alignas(64) T totals[kTile];  // narrow parts share cache lines, so each is written only once
      fold_tree(tile, begin, std::min(terms_.numel(), begin + chunk_), totals);
      std::memcpy(parts + task * width_, totals, tile.width * sizeof(T));
    });
    for (int64_t index = 0; index < tiles_; ++index) {
      const Tile tile = locate(launch, index);
      T* totals = parts + index * width_;
      join_({totals + tiles_ * width_, chunks_ - 1, tiles_ * width_, tile.width}, totals);
      finish(launch, tile, totals);
    }
  }

 private:
  static constexpr int64_t kTile = kTileBytes / sizeof(T);

  struct Tile {
    const char* input;
    const T* centers;
    char* output;
    int64_t width;
  };

  Tile locate(const Launch& launch, int64_t index) const {
    const int64_t run = results_.sizes()[0], start = index % tiles_per_run_ * width_;
    const int64_t first = index / tiles_per_run_ * run + start;
    Tile tile = {};
    results_.for_each_run(first, first + 1, [&](const int64_t* offsets, int64_t) {
      tile = {launch.input(0) + offsets[0] * input_bytes_, launch.input(1) ? launch.input<T>(1) + offsets[1] : nullptr,
              launch.output(0) + offsets[1] * output_bytes_, std::min(width_, run - start)};
    });
    return tile;
  }

  /// Sets `totals` to the fold of terms `begin` to `end`.
  void fold_tree(const Tile& tile, int64_t begin, int64_t end, T* totals) const {
    if (end <= begin + leaf_) return fold_leaf(tile, begin, end, totals);
    const int64_t step = round_up(ceil_div(end - begin, kBranches), leaf_);
    fold_tree(tile, begin, begin + step, totals);
    alignas(64) T part[kTile];
    for (int64_t i = begin + step; i < end; i += step) {
      fold_tree(tile, i, std::min(end, i + step), part);
      join_({part, 1, 0, tile.width}, totals);
    }
  }

  [[gnu::noinline]] void fold_leaf(const Tile& tile, int64_t begin, int64_t end, T* totals) const {
    std::fill_n(totals, tile.width, loops_.identity);
    if (begin == end) return;
    alignas(64) T packed_centers[kTile];
    if (tile.centers) {
      for (int64_t i = 0; i < tile.width; ++i) packed_centers[i] = tile.centers[i * results_.stride(1)];
    }
    const T* centers = tile.centers ? packed_centers : nullptr;
    terms_.for_each_run(begin, end, [&](const int64_t* offsets, int64_t count) {
      const char* data = tile.input + offsets[0] * input_bytes_;
      const int64_t rows = across_ ? count : tile.width, columns = across_ ? tile.width : count;
      const int64_t row_stride = (across_ ? terms_ : results_).stride(0);
      const auto loop = across_ ? loops_.each_column : loops_.each_row;
      if (direct_) return loop({reinterpret_cast<const T*>(data), rows, row_stride, columns, centers}, totals);

      alignas(64) T packed[kTile];
      const int64_t batch = kTile / columns, column_stride = (across_ ? results_ : terms_).stride(0);
      for (int64_t first = 0; first < rows; first += batch) {
        const int64_t taken = std::min(batch, rows - first), shift = across_ ? 0 : first;
        for (int64_t row = 0; row < taken; ++row) {
          load_(data + (first + row) * row_stride * input_bytes_, column_stride, packed + row * columns, 1, columns);
        }
        loop({packed, taken, columns, columns, centers ? centers + shift : nullptr}, totals + shift);
      }
    });
  }

  void finish(const Launch& launch, const Tile& tile, T* totals) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (!launch.scalars.empty()) {
        const auto divisor = static_cast<T>(launch.scalars[0].to_double());
        for (int64_t i = 0; i < tile.width; ++i) totals[i] /= divisor;
      }
      for (int64_t i = 0; root_ && i < tile.width; ++i) totals[i] = std::sqrt(totals[i]);
    }
    store_(totals, 1, tile.output, results_.stride(1), tile.width);
  }

  StridedLoop results_, terms_;
  FoldLoops<T> loops_;
  typename FoldLoops<T>::Loop join_;
  Converter load_, store_;
  int64_t input_bytes_, output_bytes_;
  bool root_, across_;
  bool direct_;   ///< The loops can read the input where it lies.
  int64_t leaf_;  ///< The most terms that are folded one after another.
  int64_t width_, tiles_per_run_, tiles_;
  int64_t chunk_, chunks_;
  int64_t grain_;  ///< Tiles in a task.
};

KernelPtr prepare_reduce(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::ReduceAttributes>();
  const bool compares = attributes.fold == Fold::Max || attributes.fold == Fold::Min;
  const DType dtype = signature.inputs[1].present ? DType::Float64
                      : compares                  ? comparison_dtype(attributes.dtype)
                                                  : compute_dtype(attributes.dtype);
  return visit_compute_dtype(
      dtype, [&]<class T>() -> KernelPtr { return std::make_unique<Reduce<T>>(signature.inputs[0], attributes); });
}

const Registration kReduce(prim::reduce, prepare_reduce);

}  // namespace
}  // namespace sorus::cpu
