// Finding the extreme of a lane, and positions in sorted rows.
#include "backends/cpu/convert.h"
#include "backends/cpu/folds.h"
#include "backends/cpu/lanes.h"
#include "backends/cpu/registry.h"
#include "primitives/sort.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

/// Vector loops find the tile that holds the extreme, and only that tile is searched element by element.
template <class T>
KernelPtr make_extreme(const Signature& signature) {
  constexpr int64_t kTile = 256;
  const auto attributes = signature.attributes.as<prim::ExtremeAttributes>();
  const DType dtype = signature.inputs[0].dtype;
  const bool largest = attributes.largest != 0;
  const FoldLoops<T> loops = fold_loops<T>(largest ? prim::Fold::Max : prim::Fold::Min);
  const Converter load = converter(dtype, dtype_of<T>());
  const Lanes lanes(signature, attributes.dim, 0.5);

  return make_kernel({}, [=](const Launch& launch) {
    lanes.for_each(launch, [&](const Lanes::Lane* operands, int) {
      const Lanes::Lane& input = operands[0];
      T packed[kTile];
      const auto read_tile = [&](int64_t start) -> FoldBlock<T> {
        const int64_t count = std::min(kTile, lanes.length() - start);
        if (dtype == dtype_of<T>() && input.stride == 1) return {reinterpret_cast<T*>(input.at(start)), 1, 0, count};
        load(input.at(start), input.stride, packed, 1, count);
        return {packed, 1, 0, count};
      };

      T best = loops.identity;
      int64_t best_start = 0;
      FoldBlock<T> tile = {};
      for (int64_t start = 0; start < lanes.length() && best == best; start += kTile) {
        T so_far = best;
        tile = read_tile(start);
        loops.each_row(tile, &so_far);
        if (so_far != best) best_start = start;
        best = so_far;
      }
      if (lanes.length() > kTile) tile = read_tile(best_start);
      int64_t i = 0;
      while (i + 1 < tile.columns && tile.data[i] != best && tile.data[i] == tile.data[i]) ++i;
      operands[1].copy(0, input, best_start + i);
      operands[2].set_index(0, best_start + i);
    });
  });
}

KernelPtr prepare_extreme(const Signature& signature) {
  return visit_compute_dtype(comparison_dtype(signature.inputs[0].dtype),
                             [&]<class T>() { return make_extreme<T>(signature); });
}

/// The comparisons are negated so that a NaN goes after every number.
template <class T>
int64_t position(const T* row, int64_t length, T value, bool right) {
  int64_t low = 0;
  for (int64_t high = length; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    const bool after = right ? !(row[middle] > value) : !(row[middle] >= value);
    low = after ? middle + 1 : low;
    high = after ? high : middle;
  }
  return low;
}

KernelPtr prepare_search_sorted(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::SearchAttributes>();
  const Layout& sequence = signature.inputs[0];
  const int64_t length = sequence.sizes.back(), count = signature.inputs[1].numel();
  const int64_t per_row = sequence.dim() == 1 ? count : signature.inputs[1].sizes.back();
  return visit_compute_dtype(sequence.dtype, [&]<class T>() {
    return make_kernel({}, [=](const Launch& launch) {
      parallel_for(count, 512, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const T* row = launch.input<T>(0) + i / per_row * length;
          const int64_t found = position(row, length, launch.input<T>(1)[i], attributes.right);
          if (attributes.dtype == DType::Int32) {
            launch.output<int32_t>(0)[i] = static_cast<int32_t>(found);
          } else {
            launch.output<int64_t>(0)[i] = found;
          }
        }
      });
    });
  });
}

const Registration kExtreme(prim::extreme, prepare_extreme);
const Registration kSearchSorted(prim::search_sorted, prepare_search_sorted);

}  // namespace
}  // namespace sorus::cpu
