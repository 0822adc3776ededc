// Unblocked loops over rows. Threads share the matrices of a stack, or else the rows or columns of a large one.
#include "primitives/factorization.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/registry.h"
#include "core/check.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

/// The multiplications that make a piece of work worth handing to a thread.
constexpr int64_t kPiece = 32768;
/// A loop of fixed length is one that the compiler vectorises.
constexpr int64_t kLanes = 8;

int64_t grain_for(int64_t cost) { return std::max<int64_t>(kPiece / std::max<int64_t>(cost, 1), 1); }

void subtract_multiple(double* __restrict row, const double* __restrict other, double factor, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kLanes; ++lane) row[i + lane] -= factor * other[i + lane];
  }
  for (; i < count; ++i) row[i] -= factor * other[i];
}

double dot(const double* a, const double* b, int64_t count) {
  double sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums, sums + kLanes, 0.0);
}

int32_t factor_cholesky(const double* input, double* out, int64_t n) {
  std::fill_n(out, n * n, 0.0);
  for (int64_t j = 0; j < n; ++j) {
    double* row = out + j * n;
    const double square = input[j * n + j] - dot(row, row, j);
    if (!(square > 0)) return static_cast<int32_t>(j + 1);
    row[j] = std::sqrt(square);
    parallel_for(n - j - 1, grain_for(j), [&](int64_t begin, int64_t end) {
      for (int64_t i = j + 1 + begin; i < j + 1 + end; ++i) {
        out[i * n + j] = (input[i * n + j] - dot(out + i * n, row, j)) / row[j];
      }
    });
  }
  return 0;
}

int32_t factor_lu(double* a, int64_t* rows, double& sign, int64_t n) {
  std::iota(rows, rows + n, 0);
  sign = 1;
  int32_t failure = 0;
  for (int64_t j = 0; j < n; ++j) {
    int64_t best = j;
    for (int64_t i = j + 1; i < n; ++i) {
      if (std::abs(a[i * n + j]) > std::abs(a[best * n + j]) || std::isnan(a[i * n + j])) best = i;
    }
    double* pivot = a + j * n;
    if (best != j) {
      std::swap_ranges(pivot, pivot + n, a + best * n);
      std::swap(rows[j], rows[best]);
      sign = -sign;
    }
    if (pivot[j] == 0) {
      if (failure == 0) failure = static_cast<int32_t>(j + 1);
      continue;
    }
    parallel_for(n - j - 1, grain_for(n - j), [&](int64_t begin, int64_t end) {
      for (int64_t i = j + 1 + begin; i < j + 1 + end; ++i) {
        double* row = a + i * n;
        row[j] /= pivot[j];
        subtract_multiple(row + j + 1, pivot + j + 1, row[j], n - j - 1);
      }
    });
  }
  return failure;
}

/// `factor(launch, matrix, n)` returns the matrix's value of the last output.
template <class Factor>
KernelPtr factoring_kernel(const Signature& signature, const char* failure, Factor factor) {
  const bool must_succeed = signature.attributes.as<prim::FactorAttributes>().must_succeed != 0;
  const int64_t n = signature.inputs[0].sizes.back(), count = signature.outputs.back().numel();
  const double flops = static_cast<double>(signature.inputs[0].numel()) * static_cast<double>(n);
  return make_kernel({.flops = flops}, [=](const Launch& launch) {
    auto* outcomes = static_cast<int32_t*>(launch.outputs.back());
    parallel_for(count, grain_for(n * n * std::min(n, kPiece)), [&](int64_t begin, int64_t end) {
      for (int64_t matrix = begin; matrix < end; ++matrix) outcomes[matrix] = factor(launch, matrix, n);
    });
    for (int64_t matrix = 0; must_succeed && matrix < count; ++matrix) {
      SORUS_CHECK(outcomes[matrix] == 0, failure, matrix, outcomes[matrix]);
    }
  });
}

KernelPtr prepare_cholesky(const Signature& signature) {
  return factoring_kernel(
      signature, "cholesky: matrix {} is not positive-definite, since its leading minor of order {} is not positive",
      [](const Launch& launch, int64_t matrix, int64_t n) {
        return factor_cholesky(launch.input<double>(0) + matrix * n * n, launch.output<double>(0) + matrix * n * n, n);
      });
}

KernelPtr prepare_lu(const Signature& signature) {
  return factoring_kernel(signature, "solve: matrix {} is singular, since its pivot number {} is zero",
                          [](const Launch& launch, int64_t matrix, int64_t n) {
                            double* factors = launch.output<double>(0) + matrix * n * n;
                            std::copy_n(launch.input<double>(0) + matrix * n * n, n * n, factors);
                            return factor_lu(factors, launch.output<int64_t>(1) + matrix * n,
                                             launch.output<double>(2)[matrix], n);
                          });
}

KernelPtr prepare_substitute(const Signature& signature) {
  constexpr int64_t kBand = 64;  // columns that are solved together
  const auto attributes = signature.attributes.as<prim::SubstituteAttributes>();
  const int64_t n = signature.inputs[0].sizes.back(), columns = signature.inputs[1].sizes.back();
  const int64_t bands = ceil_div(columns, kBand), count = signature.inputs[1].numel() / (n * columns);
  const double flops = static_cast<double>(signature.inputs[1].numel()) * static_cast<double>(n);
  return make_kernel({.flops = flops}, [=](const Launch& launch) {
    parallel_for(count * bands, grain_for(n * n * std::min(columns, kBand)), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % bands * kBand, width = std::min(kBand, columns - first);
        const int64_t start = task / bands * n * columns + first;
        const double* a = launch.input<double>(0) + task / bands * n * n;
        double* x = launch.output<double>(0) + start;
        for (int64_t step = 0; step < n; ++step) {
          const int64_t i = attributes.upper ? n - 1 - step : step, known = attributes.upper ? i + 1 : 0;
          double row[kBand];
          std::copy_n(launch.input<double>(1) + start + i * columns, width, row);
          if (columns == 1) {
            row[0] -= dot(a + i * n + known, x + known, step);
          } else {
            for (int64_t k = known; k < known + step; ++k) subtract_multiple(row, x + k * columns, a[i * n + k], width);
          }
          const double diagonal = attributes.unit_diagonal ? 1 : a[i * n + i];
          for (int64_t j = 0; j < width; ++j) x[i * columns + j] = row[j] / diagonal;
        }
      }
    });
  });
}

const Registration kCholesky(prim::cholesky, prepare_cholesky);
const Registration kLu(prim::lu, prepare_lu);
const Registration kSubstitute(prim::substitute, prepare_substitute);

}  // namespace
}  // namespace sorus::cpu
