#include "backends/cpu/gemm_shared.h"

#include "primitives/matmul.h"
#include "runtime/parallel.h"

namespace sorus::cpu {

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, int64_t block_depth)
    : depth(depth), columns(columns), width(round_up(columns, prim::kPackedColumnUnit)), block_depth(block_depth) {}

template <class T>
void PackedMatrix::fill(const MatrixAccess<T>& access, const char* source, T* target) const {
  constexpr int64_t kUnit = prim::kPackedColumnUnit;
  const int64_t panel = gemm_kernels<T>().panel_columns;
  const int64_t blocks = ceil_div(depth, block_depth), piece = kUnit * ceil_div(256, block_depth);
  parallel_tasks(blocks * ceil_div(width, piece), INT32_MAX, [&](int64_t task, int) {
    const int64_t row = task % blocks * block_depth, rows = std::min(block_depth, depth - row);
    const int64_t first = task / blocks * piece, last = std::min(columns, first + piece);
    if (last == columns && columns < width) std::fill_n(target + offset(row, width - kUnit), rows * kUnit, T{0});
    access.read_panels(source + access.layout().offset(row, first), rows, last - first,
                       {target + offset(row, first), panel});
  });
}

template <class T>
void PackedRows::fill(const MatrixAccess<T>& access, const char* source, T* target) const {
  constexpr int64_t kRows = 96, kDepth = 256;
  const int64_t blocks = ceil_div(depth, kDepth);
  parallel_tasks(blocks * ceil_div(rows, kRows), INT32_MAX, [&](int64_t task, int) {
    const int64_t row = task / blocks * kRows, start = task % blocks * kDepth;
    access.read(source + access.layout().offset(row, start), std::min(kRows, rows - row),
                std::min(kDepth, depth - start), {target + row * stride() + start, stride()});
  });
}

template void PackedMatrix::fill(const MatrixAccess<float>&, const char*, float*) const;
template void PackedMatrix::fill(const MatrixAccess<double>&, const char*, double*) const;
template void PackedRows::fill(const MatrixAccess<float>&, const char*, float*) const;
template void PackedRows::fill(const MatrixAccess<double>&, const char*, double*) const;

}  // namespace sorus::cpu
