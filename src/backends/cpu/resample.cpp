#include <optional>

#include "backends/cpu/resample_simd.h"
#include "backends/cpu/widen.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kProductsOfTask = 32768;
/// Beyond this the terms no longer stay in the cache.
constexpr size_t kMaxShuffles = 4096;

template <class T>
void combine_plainly(const prim::SparseMatrix& matrix, ResampleShape shape, const T* source, T* target, int64_t begin,
                     int64_t end) {
  for (int64_t index = begin, outer = begin / matrix.rows(), row = begin % matrix.rows(); index < end; ++index) {
    for (int64_t i = 0; i < shape.inner; ++i) {
      T sum = 0;
      for (int64_t k = matrix.starts[row]; k < matrix.starts[row + 1]; ++k) {
        const auto& entry = matrix.entries[k];
        sum += static_cast<T>(entry.weight) * source[(outer * shape.size + entry.column) * shape.inner + i];
      }
      target[index * shape.inner + i] = sum;
    }
    if (++row == matrix.rows()) {
      row = 0;
      ++outer;
    }
  }
}

/// Each term starts at the lowest column that a lane needs next, and serves every lane whose next column is in reach.
std::optional<Shuffles> plan_shuffles(const prim::SparseMatrix& matrix, int64_t size, int64_t lanes) {
  Shuffles shuffles = {size, matrix.rows()};
  std::vector<int64_t> next = matrix.starts;
  for (int64_t first = 0; first < matrix.rows(); first += lanes) {
    const auto next_column = [&](int64_t row) {
      return row < matrix.rows() && next[row] < matrix.starts[row + 1] ? matrix.entries[next[row]].column : INT64_MAX;
    };
    while (true) {
      int64_t start = INT64_MAX;
      for (int64_t row = first; row < first + lanes; ++row) start = std::min(start, next_column(row));
      if (start == INT64_MAX) break;
      if (shuffles.starts.size() == kMaxShuffles) return std::nullopt;
      shuffles.starts.push_back(start);
      for (int64_t row = first; row < first + lanes; ++row) {
        const int64_t lane = next_column(row) - start;
        shuffles.lanes.push_back(lane < lanes ? static_cast<int32_t>(lane) : 0);
        shuffles.weights.push_back(lane < lanes ? static_cast<float>(matrix.entries[next[row]++].weight) : 0.0F);
      }
    }
    shuffles.ends.push_back(std::ssize(shuffles.starts));
  }
  return shuffles;
}

template <class T>
KernelPtr make_combining(prim::SparseMatrix matrix, ResampleShape shape, int64_t outer,
                         void (*loop)(const prim::SparseMatrix&, ResampleShape, const T*, T*, int64_t, int64_t)) {
  const int64_t runs = outer * matrix.rows();
  const int64_t grain = ceil_div(kProductsOfTask, shape.inner * (std::ssize(matrix.entries) / matrix.rows() + 1));
  return make_kernel({}, [=, matrix = std::move(matrix)](const Launch& launch) {
    parallel_for(runs, grain, [&](int64_t begin, int64_t end) {
      loop(matrix, shape, launch.input<T>(0), launch.output<T>(0), begin, end);
    });
  });
}

KernelPtr prepare_resample(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::ResampleAttributes>();
  const Layout& output = signature.outputs[0];
  prim::SparseMatrix matrix = prim::resample_matrix(attributes, output.dtype);
  const ResampleShape shape = {signature.inputs[0].sizes[attributes.dim], output.strides[attributes.dim]};
  const int64_t outer = output.numel() / (matrix.rows() * shape.inner);
  if (output.dtype == DType::Float64) return make_combining(std::move(matrix), shape, outer, combine_plainly<double>);
  // Unsigned integers wrap as the signed ones are meant to.
  if (output.dtype == DType::Int64) return make_combining(std::move(matrix), shape, outer, combine_plainly<uint64_t>);

  const ResampleLoops& loops = resample_loops();
  if (shape.inner > 1) return make_combining(std::move(matrix), shape, outer, loops.combine);
  std::optional<Shuffles> shuffles = plan_shuffles(matrix, shape.size, loops.lanes);
  if (!shuffles) return make_combining(std::move(matrix), shape, outer, combine_plainly<float>);
  const int64_t grain = ceil_div(kProductsOfTask, std::ssize(shuffles->weights) + matrix.rows());
  return make_kernel({}, [=, loop = loops.shuffle, plan = std::move(*shuffles)](const Launch& launch) {
    parallel_for(outer, grain, [&](int64_t begin, int64_t end) {
      loop(plan, launch.input<float>(0) + begin * plan.size, launch.output<float>(0) + begin * plan.results,
           end - begin);
    });
  });
}

const Registration kResample(prim::resample, widened<prepare_resample>);

}  // namespace
}  // namespace sorus::cpu
