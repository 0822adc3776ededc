// The inner loops of reductions.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "primitives/reduce.h"

namespace sorus::cpu {

/// A matrix whose rows are contiguous.
template <class T>
struct FoldBlock {
  const T* data;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
  const T* centers = nullptr;  ///< One for each total. Only float64's `SquareSum` takes them.
};

/// Both loops fold a block into totals that the caller has started. Neither guards against the rounding of a long sum.
template <class T>
struct FoldLoops {
  using Loop = void (*)(const FoldBlock<T>& block, T* totals);
  T identity;
  Loop each_row;
  Loop each_column;
};

/// `T` is float, double or int64_t.
template <class T>
FoldLoops<T> fold_loops(prim::Fold fold);
template <>
FoldLoops<float> fold_loops(prim::Fold fold);

/// The dtype in which the extremes of `dtype` are found. float32 holds every narrower type, and has vector loops.
constexpr DType comparison_dtype(DType dtype) {
  if (dtype == DType::Int32) return DType::Int64;
  return element_size(dtype) < 8 ? DType::Float32 : dtype;
}

/// Calls `visit.template operator()<T>()` with the element type of float32, float64 or int64.
template <class Visitor>
decltype(auto) visit_compute_dtype(DType dtype, const Visitor& visit) {
  if (dtype == DType::Float32) return visit.template operator()<float>();
  return dtype == DType::Float64 ? visit.template operator()<double>() : visit.template operator()<int64_t>();
}

template <prim::Fold kFold, class T>
constexpr T fold_identity() {
  using Limits = std::numeric_limits<T>;
  if (kFold == prim::Fold::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (kFold == prim::Fold::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kFold == prim::Fold::Prod ? 1 : 0;
}

/// Joins two totals. Integers wrap.
template <prim::Fold kFold, class T>
constexpr T fold_pair(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (kFold == prim::Fold::Max) return b > a || b != b ? b : a;
  if (kFold == prim::Fold::Min) return b < a || b != b ? b : a;
  return static_cast<T>(kFold == prim::Fold::Prod ? Wrapping(a) * Wrapping(b) : Wrapping(a) + Wrapping(b));
}

/// Calls `visit.template operator()<kFold>()`.
template <class Visitor>
decltype(auto) visit_fold(prim::Fold fold, const Visitor& visit) {
  switch (fold) {
    case prim::Fold::Sum: return visit.template operator()<prim::Fold::Sum>();
    case prim::Fold::Prod: return visit.template operator()<prim::Fold::Prod>();
    case prim::Fold::Max: return visit.template operator()<prim::Fold::Max>();
    case prim::Fold::Min: return visit.template operator()<prim::Fold::Min>();
    case prim::Fold::SquareSum: break;
  }
  return visit.template operator()<prim::Fold::SquareSum>();
}

}  // namespace sorus::cpu
